"""Folds, stratified or in order of time, that keep a text's copies and a group's rows together."""

import warnings
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from transformerbench.data.classes import quotas, unordered_identity
from transformerbench.data.examples import Examples, Labels, Text
from transformerbench.data.near_copies import TEMPLATE_ROWS, near_copies
from transformerbench.errors import Message, UserError

TEMPLATE_SHARE = 0.05  # of all rows
LONGEST_GAP = 0.1  # likewise
USUAL_FOLDS = 5
TIMED_UNITS: Message = "distinct times"
RECURRING_GROUPS: Message = (
    "Too few of the earlier rows belong to other groups than the later ones."
)


class Split(NamedTuple):
    """Positions among the examples."""

    train: list[int]
    held_out: list[int]
    clusters: list[int]  # for each held-out row, a number shared by the rows that it stays with
    rows: list[int]  # of all folds together


def split_folds(
    examples: Examples, strata: Mapping[int, int], folds: int, max_rows: int | None, seed: int
) -> list[Split]:
    """`strata` has, for each labelled position, the stratum that is spread evenly over the folds.

    The splits depend on the examples and the seed alone, so all models share them.
    """
    room = quotas(dict(sorted(Counter(strata.values()).items())), max_rows, folds)
    chosen = []
    for position in np.random.default_rng(seed).permutation(len(examples.texts)).tolist():
        if position in strata and room[strata[position]]:
            room[strata[position]] -= 1
            chosen.append(position)
    units: Message = "unrelated groups" if examples.groups else "distinct texts"
    if examples.times:
        units = TIMED_UNITS
    copies = _copies(examples, chosen, strata, folds)
    splits = _split(examples, _clusters(examples, chosen, copies), strata, folds)
    if not _can_train(examples, splits):  # as where a few templates make up all texts
        splits = _split(examples, _clusters(examples, chosen, {}), strata, folds)
    if examples.times and not (examples.groups or _can_train(examples, splits)):
        # Texts that recur all the time will recur in use too.
        splits = _split(examples, {row: place for place, row in enumerate(chosen)}, strata, folds)
    if examples.times and examples.groups and not splits:
        raise UserError(f"{RECURRING_GROUPS} Leave out `group`, or else `time`.")
    if not splits or not all(split.train and split.held_out for split in splits):
        raise UserError(
            f"The {len(chosen)} rows hold too few {units} for {folds} folds. "
            f"Use more rows{', or fewer `folds`' if folds > 2 else ''}."
        )
    if not _can_train(examples, splits):
        if examples.times:
            raise UserError(
                "The earlier rows all have one class or value, so no model can learn from them. "
                "If the `time` only shows the order in which they were labelled, leave it out."
            )
        raise UserError(
            f"A fold would train on one class or value, since the others lie in too few {units}."
        )
    return splits


def _can_train(examples: Examples, splits: list[Split]) -> bool:
    usable = (s.held_out and len({examples.labels[i] for i in s.train}) > 1 for s in splits)
    return bool(splits) and all(usable)


def _split(
    examples: Examples, clusters: dict[int, int], strata: Mapping[int, int], folds: int
) -> list[Split]:
    """`clusters` has the chosen rows in shuffled order."""
    chosen, numbers = list(clusters), list(clusters.values())
    if len(set(numbers)) < folds:
        return []
    if examples.times:
        found = _by_time([examples.times[i] for i in chosen], numbers, folds)
    else:
        found = _stratified([strata[i] for i in chosen], numbers, folds)
    splits, rows = [], sorted(chosen)
    for sides in found:
        train, held_out = (sorted(chosen[i] for i in side) for side in sides)
        splits.append(Split(train, held_out, [clusters[i] for i in held_out], rows))
    return splits


def _by_time(times: list[int], clusters: list[int], folds: int) -> list[tuple[Any, Any]]:
    """The later half of the rows is held out, a stretch in each fold, and the latest first.

    A model is used for some time after its last training row, so a gap lies before each stretch.
    """
    order = np.argsort(times, kind="stable")
    moments, cluster = np.array(times)[order], np.array(clusters)[order]
    first = max(len(order) // 2, int(moments.searchsorted(moments[0], "right")))
    if len(order) - first < folds:
        return []
    found = []
    for later in np.array_split(np.arange(first, len(order)), folds)[::-1]:
        gap = min(len(later), round(LONGEST_GAP * len(order)))
        earlier = np.arange(min(later[0] - gap, moments.searchsorted(moments[later[0]])))
        unrelated = earlier[~np.isin(cluster[earlier], cluster[later])]
        if 2 * len(unrelated) < len(earlier):
            return []
        found.append((order[unrelated], order[later]))
    return found


def check_times(times: Sequence[int], labels: Labels, groups: Labels) -> None:
    """Refuse those that leave a fold nothing to learn from, as in a file that grew by class."""
    rows, numbers = [row for row, label in enumerate(labels) if label], dict[object, int]()
    keys = ((groups[row] if groups else None) or row for row in rows)
    clusters = [numbers.setdefault(key, len(numbers)) for key in keys]
    found = _by_time([times[row] for row in rows], clusters, USUAL_FOLDS) if rows else []
    if groups and not found:
        raise UserError(RECURRING_GROUPS)
    if not found or len({labels[rows[i]] for i in found[-1][0]}) < 2:
        raise UserError("The earlier rows are too few, or all have one label.")


def _stratified(strata: list[int], clusters: list[int], folds: int) -> list[tuple[Any, Any]]:
    from sklearn.model_selection import StratifiedGroupKFold  # planning need not wait for it

    if max(Counter(strata).values()) < folds:
        strata = [0] * len(strata)
    with warnings.catch_warnings():  # the report names the rare classes
        warnings.filterwarnings("ignore", "The least populated class")
        return list(StratifiedGroupKFold(folds).split(strata, strata, clusters))


def stratified_order(labels: Sequence[int], seed: int) -> list[int]:
    """A shuffled order of the rows, in which every start holds the classes in proportion."""
    shuffled = np.random.default_rng(seed).permutation(len(labels)).tolist()
    sizes, seen = Counter(labels), Counter[int]()
    places = {}
    for row in shuffled:
        places[row] = seen[labels[row]] / sizes[labels[row]]
        seen[labels[row]] += 1
    return sorted(shuffled, key=places.__getitem__)


def copy_clusters(texts: list[Text]) -> list[int]:
    """For a file that is only scored, a number for each row that its near copies share."""
    examples, rows = Examples(texts, []), list(range(len(texts)))
    copies = _copies(examples, rows, dict.fromkeys(rows, 0), USUAL_FOLDS)
    return list(_clusters(examples, rows, copies).values())


def _copies(
    examples: Examples, chosen: list[int], strata: Mapping[int, int], folds: int
) -> dict[int, int]:
    """The rows that have near copies, each with the number that they share.

    A template that fills much of a class or of the file is no accident, and later rows will follow
    it too. Its rows are spread over the folds like any others.
    """
    numbers = near_copies(examples.texts[i] for i in chosen).tolist()
    sizes, own = Counter(numbers), [strata[i] for i in chosen]
    of_stratum, of_both = Counter(own), Counter(zip(numbers, own, strict=True))
    templates = {
        number
        for (number, stratum), rows in of_both.items()
        if sizes[number] > len(chosen) / folds
        or sizes[number] >= max(TEMPLATE_ROWS, TEMPLATE_SHARE * len(chosen))
        or (rows >= TEMPLATE_ROWS and 2 * rows > of_stratum[stratum])
    }
    pairs = zip(chosen, numbers, strict=True)
    return {row: number for row, number in pairs if sizes[number] > 1 and number not in templates}


def _clusters(examples: Examples, chosen: list[int], copies: Mapping[int, int]) -> dict[int, int]:
    """Rows get one number if a chain of equal texts, near copies and shared groups links them.

    The numbers follow the shuffled order, which is what makes the folds follow the seed.
    """
    from scipy.cluster.hierarchy import DisjointSet  # planning need not wait for it

    linked = DisjointSet(chosen)
    first: dict[tuple[str, object], int] = {}
    for row in chosen:
        text = unordered_identity(examples.texts[row])
        linked.merge(row, first.setdefault(("text", text), row))
        if row in copies:
            linked.merge(row, first.setdefault(("copy", copies[row]), row))
        if examples.groups and (group := examples.groups[row]):
            linked.merge(row, first.setdefault(("group", group), row))
    numbers: dict[int, int] = {}
    return {row: numbers.setdefault(linked[row], len(numbers)) for row in chosen}
