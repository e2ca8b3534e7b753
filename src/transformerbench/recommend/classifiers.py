"""An evaluation with its scores, whatever its method, and the baselines that it is compared to."""

from dataclasses import dataclass
from functools import partial
from typing import Self

from transformerbench.classify.evaluation import Baselines, Evaluation, Speed, Tuning
from transformerbench.classify.method import Method
from transformerbench.classify.records import ClassShare
from transformerbench.classify.registry import METHODS, takes_cells
from transformerbench.jobs.manifest import Manifest
from transformerbench.jobs.rows import JobRow, hidden, job_results
from transformerbench.recommend.scores import PooledColumns, PooledScores, pool
from transformerbench.tasks.task import varies


@dataclass(kw_only=True)
class ScoredClassifier(PooledScores, JobRow):
    machine: str
    device: str
    model: str
    labelled_rows: int
    evaluation: Evaluation = hidden()
    curve: list[PooledScores] = hidden([])

    @classmethod
    def scoring(cls, evaluation: Evaluation, job: JobRow, manifest: Manifest) -> Self:
        scores, *curve = (
            pool(folds, evaluation.classes, manifest, job.dataset)
            for folds in (evaluation.folds, *evaluation.curve)
        )
        return cls(
            **vars(scores),
            machine=job.machine if job.device and job.machine else manifest.machine_name,
            device=job.device or "cpu",
            model=evaluation.model,
            dataset=job.dataset,
            labelled_rows=evaluation.labelled_rows,
            evaluation=evaluation,
            curve=curve,
        )

    @property
    def method(self) -> Method:
        return METHODS[self.evaluation.method]

    @property
    def members(self) -> list[tuple[str, str]]:
        """Each as its method and its model. Only a blend has others than itself."""
        members = blend.members if (blend := self.evaluation.blend) else [self.evaluation]
        return [(member.method, member.model) for member in members]

    @property
    def encoders(self) -> list[str]:
        """The pretrained models that it runs."""
        return list(dict.fromkeys(model for m, model in self.members if METHODS[m].pretrained))

    @property
    def takes_cells(self) -> bool:
        return takes_cells(self.evaluation.method, self.evaluation.blend)

    @property
    def is_trained(self) -> bool:
        """Whether a transformer's own weights are, which takes a new training run to save."""
        return bool(self.tuning or self.evaluation.first_fold)

    @property
    def tuning(self) -> Tuning | None:
        return self.evaluation.tuning

    @property
    def speed(self) -> Speed | None:
        return self.evaluation.speed

    @property
    def identity(self) -> tuple[object, ...]:
        """What decides its accuracy, wherever it runs."""
        settings = self.tuning.settings.values() if self.tuning else ()
        return self.model, self.evaluation.method, *settings

    @property
    def is_sound(self) -> bool:
        broken = self.evaluation.collapsed or self.evaluation.diverged
        return varies(self.predicted) and not broken

    @property
    def weakest(self) -> ClassShare | None:
        """The label with the lowest recall."""
        labels = self.task.by_label(self.truth, self.predicted)
        shares = (ClassShare(each.label, each.recall) for each in labels if each.rows)
        return min(shares, key=lambda each: each.share, default=None) if self.learned else None

    @property
    def used_rows(self) -> int:
        """In its folds. With a hold-out split, most of them are never scored."""
        unscored = self.train_rows if self.folds == 1 else 0
        return self.by_fold[0].used_rows or self.held_out_rows + unscored

    @property
    def file_seconds(self) -> float:
        """The time to train on all labelled rows, scaled from a fold's."""
        return self.train_seconds * self.labelled_rows / self.train_rows

    @property
    def devices_billed(self) -> int:
        """How many times the hourly price is due. Processes have a GPU each, but share a CPU."""
        return (self.tuning.processes or 1) if self.tuning and self.device == "cuda" else 1


@dataclass(kw_only=True)
class FailedClassifier(JobRow):
    """It has no score, since one of its folds has none."""


@dataclass(kw_only=True)
class _BaselineColumns(JobRow):
    machine: str | None = hidden()
    device: str | None = hidden()
    model: str | None = hidden()
    floor: str | None = None  # the baseline's name
    texts: dict[int, str] = hidden({})  # how each held-out text starts, by its position


@dataclass(kw_only=True)
class BaselineRow(PooledColumns, _BaselineColumns):
    """A row of floors.csv: a classifier without a transformer, scored on the same folds."""


@dataclass(kw_only=True)
class ScoredBaseline(PooledScores, BaselineRow):
    floor: str


def baselines_and_classifiers(manifest: Manifest) -> list[JobRow]:
    """From the `floors` jobs. A quick method is both, unless it was not timed."""
    rows: list[JobRow] = []
    has_constant = set()
    for entry, shared, job in job_results(manifest, "floors", Baselines):
        dataset = entry.dataset
        if not job:
            kind, metric = manifest.label_kind(dataset), manifest.metric(dataset)
            rows.append(BaselineRow(**vars(shared), label_kind=kind, metric=metric))
            continue
        own, baseline = job.evaluation, partial(ScoredBaseline, **vars(shared), texts=job.texts)
        if dataset not in has_constant:
            has_constant.add(dataset)
            constant = pool(job.constant, own.classes, manifest, dataset)
            rows.append(baseline(**vars(constant), floor=constant.task.baseline))
        scores = pool(own.folds, own.classes, manifest, dataset)
        rows.append(baseline(**vars(scores), floor=own.model))
        if own.speed:
            rows.append(ScoredClassifier.scoring(own, shared, manifest))
    return rows
