"""The task of each `label_kind`, and the metric that ranks its models."""

from transformerbench.data.classes import LabelCounts
from transformerbench.data.reading import LabelKind
from transformerbench.tasks.multi_label import MultiLabel
from transformerbench.tasks.regression import Regression
from transformerbench.tasks.single_label import SingleLabel
from transformerbench.tasks.task import Task

TASKS: dict[LabelKind, type[Task]] = {t.kind: t for t in (SingleLabel, MultiLabel, Regression)}
RANKED_AS = {"rmse": "r2"}


def suits(metric: str, kind: LabelKind) -> bool:
    return RANKED_AS.get(metric, metric) in TASKS[kind].metrics


def metric_for(asked: str, counts: LabelCounts) -> str:
    """A study's metric holds for the datasets that it suits."""
    if suits(asked, counts.kind):
        return RANKED_AS.get(asked, asked)
    return TASKS[counts.kind].default_metric(counts)
