"""How many rows of each class a classifier gets, and whether that is enough."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple, TypeVar

from transformerbench.data.examples import Text, joined, parts
from transformerbench.data.label_numbers import as_number
from transformerbench.data.reading import LabelKind
from transformerbench.data.spellings import as_key
from transformerbench.errors import Message, UserError

Key = TypeVar("Key")

MOST_GRADES = 21  # ratings from 0 to 10 in halves
MOST_NUMBERED_CLASSES = 100
RARE_TEXTS = 5  # a class with fewer cannot be in each of the usual folds
RARE_SHARE = 0.2  # of the rows; with more in rare classes, the column holds no categories
TOP_UP_SHARE = 0.1  # of a sample, that may go to classes that are too small for their share
ROWS_FOR_HOLDOUT, CLASS_ROWS_FOR_HOLDOUT = 5000, 50  # that are held out
MOST_CELLS_FOR_FOLDS = 4_000_000  # rows times classes
LISTED = 12


class ClassSize(NamedTuple):
    rows: int
    distinct_texts: int


class LabelCounts(NamedTuple):
    """What planning knows of a dataset's labels."""

    kind: LabelKind
    rows: int  # that have a label
    distinct: int  # classes, lists of labels, or numbers
    classes: dict[str, ClassSize]


def text_identity(text: Text) -> str:
    """An uncased tokenizer cannot tell case or spacing apart, so neither do the folds."""
    return " ".join(joined(text).casefold().split())


def unordered_identity(text: Text) -> str:
    """The same for a pair and its mirror image, each of which gives the other's label away."""
    return "\n".join(sorted(map(text_identity, parts(text))))


def class_sizes(texts: Iterable[Text], classes: Iterable[Iterable[str]]) -> dict[str, ClassSize]:
    """`classes` has those of each text."""
    seen: dict[str, Counter[str]] = defaultdict(Counter)
    for text, names in zip(texts, classes, strict=True):
        for name in names:
            seen[name][text_identity(text)] += 1
    return {name: ClassSize(own.total(), len(own)) for name, own in sorted(seen.items())}


def class_weights(labels: Sequence[int], classes: int, power: float = 1) -> list[float]:
    """Inverse to each class's size at a `power` of 1. The mean over the rows is 1."""
    counts = Counter(labels)
    total = sum(count ** (1 - power) for count in counts.values())
    return [len(labels) / total * max(counts[i], 1) ** -power for i in range(classes)]


def quotas(rows: Mapping[Key, int], max_rows: int | None, folds: int = 0) -> dict[Key, int]:
    """Share `max_rows` among the classes in proportion, by largest remainder.

    If that takes only a few rows from the largest classes, a small one gets a row for each fold.
    """
    total = sum(rows.values())
    wanted = min(max_rows or total, total)
    shares = {label: divmod(count * wanted, total) for label, count in rows.items()}
    spare = wanted - sum(whole for whole, _ in shares.values())
    rounded_up = set(sorted(shares, key=lambda label: -shares[label][1])[:spare])
    found = {label: whole + (label in rounded_up) for label, (whole, _) in shares.items()}
    lacking = [label for label in rows for _ in range(min(folds, rows[label]) - found[label])]
    for label in lacking if len(lacking) <= TOP_UP_SHARE * wanted else []:
        found[max(found, key=found.__getitem__)] -= 1
        found[label] += 1
    return found


def rare_classes(sizes: Mapping[str, ClassSize], least: int = RARE_TEXTS) -> list[str]:
    """Those with under `least` texts, provided that they are exceptions and two others remain."""
    rare = [label for label, size in sizes.items() if size.distinct_texts < least]
    share = sum(sizes[label].rows for label in rare) / max(sum(s.rows for s in sizes.values()), 1)
    return rare if share <= RARE_SHARE and len(sizes) - len(rare) >= 2 else []


def usual_classes(sizes: Mapping[str, ClassSize], least: int = RARE_TEXTS) -> dict[str, ClassSize]:
    rare = set(rare_classes(sizes, least))
    return {label: size for label, size in sizes.items() if label not in rare}


def rare_notes(sizes: Mapping[str, ClassSize]) -> list[Message]:
    rare = rare_classes(sizes)
    some: Message = f" the first {LISTED} of" if rare[LISTED:] else ""
    note: Message = (
        f"{len(rare):,} of the {len(sizes):,} labels have fewer than {RARE_TEXTS} distinct texts, "
        "which is too few to learn from, and lowers the macro F1. To leave"
        f"{some} them out, set {as_key(rare[:LISTED])}."
    )
    return [note] if rare else []


def label_trouble(rows: Mapping[str, int]) -> Message | None:
    """What a column with these counts of labels holds instead of classes, if anything."""
    if len(rows) < 2:
        found: Message = f"only {next(iter(rows))!r}" if rows else "nothing"
        return f"holds {found}, but a classifier needs two classes or more."
    numbers = [number for number in map(as_number, rows) if number is not None]
    scattered = 2 * len(rows) > sum(rows.values())
    if any(not (2 * number).is_integer() for number in numbers):
        continuous = len(rows) > MOST_GRADES or (scattered and len(rows) > 3)
    else:
        thin = sum(count < 3 for count in rows.values()) > len(rows) / 4
        continuous = thin and len(rows) > (MOST_GRADES if scattered else MOST_NUMBERED_CLASSES)
    if continuous and len(numbers) >= 0.9 * len(rows):
        return (
            f"holds continuous numbers ({len(rows):,} values from {min(numbers):g} to "
            f"{max(numbers):g}) and not classes. To predict them, set `label_kind: number`."
        )
    return None


def check_classes(sizes: Mapping[str, ClassSize], folds: int, max_rows: int | None) -> None:
    """A few rare classes are no obstacle, although some folds never train on them."""
    if trouble := label_trouble({label: size.rows for label, size in sizes.items()}):
        raise UserError(f"its label column {trouble}")
    usual = usual_classes(sizes, folds)
    if small := [label for label, size in usual.items() if size.distinct_texts < folds]:
        fewest = min(sizes[label].distinct_texts for label in small)
        advice = "Check that `label` names a column of categories, or label more rows."
        if len(sizes) - len(small) >= 2:
            advice = advice + f" You can leave classes out, as in {as_key(small[:3])}."
        if fewest >= 2:
            advice = advice + f" `folds: {fewest}` would also do."
        raise UserError(
            f"{len(small)} of its {len(sizes)} classes, such as {small[0]!r}, have fewer distinct "
            f"texts than the {folds} folds. {advice}"
        )
    shares = quotas({label: size.rows for label, size in sizes.items()}, max_rows, folds)
    for label in usual:
        if shares[label] < folds:
            raise UserError(
                f"a sample of {max_rows} rows holds {shares[label]} of class {label!r}, fewer than "
                f"the {folds} folds. Raise `max_rows`."
            )


def rarest_rows(counts: LabelCounts) -> int:
    """Of a class, leaving out those that are too rare to learn. A number has none."""
    return min((size.rows for size in usual_classes(counts.classes).values()), default=counts.rows)


def holdout_suffices(counts: LabelCounts, rows: int, folds: int) -> bool:
    """Whether one fold of so many rows tells apart classifiers that lie a point apart.

    With very many classes, fewer rows must do, since each fit takes so long.
    """
    held_out = rows / folds
    if rows * len(counts.classes) >= MOST_CELLS_FOR_FOLDS:
        return held_out >= ROWS_FOR_HOLDOUT / 5
    rarest = rarest_rows(counts) * held_out / counts.rows
    return held_out >= ROWS_FOR_HOLDOUT and rarest >= CLASS_ROWS_FOR_HOLDOUT
