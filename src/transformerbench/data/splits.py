"""Stratified folds that keep equal texts, mirrored pairs and the rows of a group together."""

import warnings
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from transformerbench.data.classes import quotas, unordered_identity
from transformerbench.data.examples import Examples
from transformerbench.errors import Message, UserError


class Split(NamedTuple):
    """Positions among the examples."""

    train: list[int]
    held_out: list[int]
    clusters: list[int]  # for each held-out row, a number shared by the rows that it stays with

    @property
    def rows(self) -> list[int]:
        """Both sides together, which are the same for every fold."""
        return sorted(self.train + self.held_out)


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
    clusters, splits = _clusters(examples, chosen), []
    if len(set(clusters.values())) >= folds:
        for sides in _stratified([strata[i] for i in chosen], list(clusters.values()), folds):
            train, held_out = (sorted(chosen[i] for i in side) for side in sides)
            splits.append(Split(train, held_out, [clusters[i] for i in held_out]))
    units: Message = "unrelated groups" if examples.groups else "distinct texts"
    if not splits or not all(split.train and split.held_out for split in splits):
        raise UserError(
            f"The {len(chosen)} rows hold too few {units} for {folds} folds. "
            f"Use more rows{', or fewer `folds`' if folds > 2 else ''}."
        )
    if any(len({examples.labels[i] for i in split.train}) < 2 for split in splits):
        raise UserError(
            f"A fold would train on one class or value, since the others lie in too few {units}."
        )
    return splits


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


def _clusters(examples: Examples, chosen: list[int]) -> dict[int, int]:
    """Rows get one number if a chain of equal texts and shared groups links them.

    The numbers follow the shuffled order, which is what makes the folds follow the seed.
    """
    from scipy.cluster.hierarchy import DisjointSet  # planning need not wait for it

    linked = DisjointSet(chosen)
    first: dict[tuple[str, str], int] = {}
    for row in chosen:
        text = unordered_identity(examples.texts[row])
        linked.merge(row, first.setdefault(("text", text), row))
        if examples.groups and (group := examples.groups[row]):
            linked.merge(row, first.setdefault(("group", group), row))
    numbers: dict[int, int] = {}
    return {row: numbers.setdefault(linked[row], len(numbers)) for row in chosen}
