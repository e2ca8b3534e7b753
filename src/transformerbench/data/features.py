"""Which of a table's other columns a model may learn from: numbers, categories and the time."""

from collections.abc import Sequence

from transformerbench.data.giveaways import holds_numbers, time_column, unfit_columns
from transformerbench.data.reading import MOST_FEATURES, LabelKind
from transformerbench.data.survey import Column
from transformerbench.data.times import is_date
from transformerbench.data.values import mostly

FEWEST_ROWS = 10  # that differ from a column's commonest cell


def usable_features(
    others: Sequence[Column], labels: Sequence[Column], kind: LabelKind, time: Column | None = None
) -> list[Column]:
    """`others` are all columns that have no other part to play, and `time` is the dataset's own.

    Another label, a model's output or a copy of the label is left out, since a new row lacks it.
    """
    time, unfit = time or time_column(others), unfit_columns(others, labels, kind)
    plain = (c for c in others if not (c in unfit or c.named_label or c.derived or c is time))
    found = [c for c in plain if _varies(c) and (holds_numbers(c) or _holds_categories(c))]
    if time and mostly(time.values, is_date):
        found.append(time)
    return found[:MOST_FEATURES]


def _varies(column: Column) -> bool:
    empty = len(column.cells) - column.values.total()
    return len(column.cells) - max([empty, *column.values.values()]) >= FEWEST_ROWS


def _holds_categories(column: Column) -> bool:
    """Most rows have a value that recurs."""
    recurring = sum(rows for rows in column.values.values() if rows > 2)
    return not column.is_varied_prose and 2 * recurring > column.values.total()
