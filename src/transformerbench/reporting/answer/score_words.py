"""A row's scores within a sentence."""

from transformerbench.classify.leads import Lead
from transformerbench.classify.metrics import ScoreColumns
from transformerbench.recommend.scores import PooledScores, RankedColumns
from transformerbench.tasks.task import Task
from transformerbench.wording import figure, listing, percent, signed


def shown_score(value: float | None, metric: str) -> str:
    if metric == "accuracy":
        return percent(value)
    is_tiny = metric != "rmse" and value is not None and 0 < abs(value) < 1e-3
    return f"{value:z.3f}" if is_tiny else figure(value)


def one_score(task: Task, metric: str, row: ScoreColumns) -> str:
    name, value = task.score_name(metric), shown_score(row.scores[metric], metric)
    return f"{value} {name}" if metric == "accuracy" else f"{name} {value}"


def score_words(row: PooledScores) -> str:
    """The one that ranks it."""
    if (row.label_kind, row.metric) == ("class", "accuracy"):
        return percent(row.accuracy)
    return one_score(row.task, "rmse" if row.score is None else row.metric, row)


def all_scores(task: Task, row: RankedColumns) -> str:
    """The one that ranks it comes first, with its interval."""
    first, *others = dict.fromkeys([row.metric, *task.shown])
    words = one_score(task, first, row)
    if row.score_low is not None:
        words += f" ({shown_score(row.score_low, first)} to {shown_score(row.score_high, first)})"
    return listing([words, *(one_score(task, metric, row) for metric in others)])


def gain_words(row: PooledScores, found: Lead) -> str:
    lead, low, high = found[:3]
    points = f"{signed(100 * lead)} points ({signed(100 * low)} to {signed(100 * high)})"
    return f"{points} of {row.task.score_name(row.metric)}"
