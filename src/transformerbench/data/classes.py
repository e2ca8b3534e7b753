"""How many rows of each class fine-tuning gets, and whether that is enough."""

from collections import Counter, defaultdict
from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple

from transformerbench.data.examples import Examples, Text, joined
from transformerbench.data.values import as_float
from transformerbench.errors import Message, UserError

IMBALANCE = 2  # the largest class of a balanced dataset is at most so many times the smallest
MOST_GRADES = 21  # ratings from 0 to 10 in halves
MOST_NUMBERED_CLASSES = 100


class ClassSize(NamedTuple):
    rows: int
    distinct_texts: int


def text_identity(text: Text) -> str:
    """An uncased tokenizer cannot tell case or spacing apart, so neither do the folds."""
    return " ".join(joined(text).casefold().split())


def class_sizes(examples: Examples) -> dict[str, ClassSize]:
    texts: dict[str, Counter[str]] = defaultdict(Counter)
    for text, label in zip(examples.texts, examples.labels, strict=True):
        if label is not None:
            texts[label][text_identity(text)] += 1
    return {label: ClassSize(seen.total(), len(seen)) for label, seen in sorted(texts.items())}


def metric_for(asked: str, class_rows: Collection[int]) -> str:
    """With imbalanced classes, accuracy would reward a model for ignoring the rare ones."""
    if asked != "auto":
        return asked
    return "f1" if max(class_rows) > IMBALANCE * min(class_rows) else "accuracy"


def class_weights(labels: Sequence[int], classes: int, power: float = 1) -> list[float]:
    """Inverse to each class's size at a `power` of 1. The mean over the rows is 1."""
    counts = Counter(labels)
    total = sum(count ** (1 - power) for count in counts.values())
    return [len(labels) / total * max(counts[i], 1) ** -power for i in range(classes)]


def quotas(sizes: Mapping[str, ClassSize], max_rows: int | None) -> dict[str, int]:
    """Share `max_rows` among the classes in proportion, by largest remainder."""
    total = sum(size.rows for size in sizes.values())
    wanted = min(max_rows or total, total)
    shares = {label: divmod(size.rows * wanted, total) for label, size in sizes.items()}
    spare = wanted - sum(whole for whole, _ in shares.values())
    rounded_up = set(sorted(shares, key=lambda label: -shares[label][1])[:spare])
    return {label: whole + (label in rounded_up) for label, (whole, _) in shares.items()}


def label_trouble(rows: Mapping[str, int]) -> Message | None:
    """What a column with these counts of labels holds instead of classes, if anything."""
    if len(rows) < 2:
        found: Message = f"only {next(iter(rows))!r}" if rows else "nothing"
        return f"holds {found}, but a classifier needs two classes or more."
    numbers = [number for number in map(as_float, rows) if number is not None]
    scattered = 2 * len(rows) > sum(rows.values())
    if any(not (2 * number).is_integer() for number in numbers):
        continuous = len(rows) > MOST_GRADES or (scattered and len(rows) > 3)
    else:
        thin = sum(count < 3 for count in rows.values()) > len(rows) / 4
        continuous = thin and len(rows) > (MOST_GRADES if scattered else MOST_NUMBERED_CLASSES)
    if continuous and len(numbers) >= 0.9 * len(rows):
        return (
            f"holds continuous numbers ({len(rows):,} values from {min(numbers):g} to "
            f"{max(numbers):g}), but fine-tuning here classifies and does no regression. Group "
            "them into a few classes, or name another column."
        )
    return None


def check_classes(sizes: Mapping[str, ClassSize], folds: int, max_rows: int | None) -> None:
    if trouble := label_trouble({label: size.rows for label, size in sizes.items()}):
        raise UserError(f"its label column {trouble}")
    small = [label for label, size in sizes.items() if size.distinct_texts < folds]
    if small:
        raise UserError(
            f"{len(small)} of its {len(sizes)} classes, such as {small[0]!r}, have fewer distinct "
            f"texts than the {folds} folds. Check that `label` names a column of categories, "
            "merge rare classes, or lower `folds`."
        )
    for label, quota in quotas(sizes, max_rows).items():
        if quota < folds:
            raise UserError(
                f"a sample of {max_rows} rows holds {quota} of class {label!r}, fewer than the "
                f"{folds} folds. Raise `max_rows`."
            )
