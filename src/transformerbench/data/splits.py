"""Stratified folds in which equal texts never lie on both sides."""

from typing import NamedTuple

import numpy as np
from sklearn.model_selection import StratifiedGroupKFold

from transformerbench.data.classes import class_sizes, quotas, text_identity
from transformerbench.data.examples import Examples
from transformerbench.errors import UserError


class Split(NamedTuple):
    """Positions among the examples."""

    train: list[int]
    held_out: list[int]


def split_folds(examples: Examples, folds: int, max_rows: int | None, seed: int) -> list[Split]:
    """The splits depend on the examples and the seed alone, so all models share them."""
    room = quotas(class_sizes(examples), max_rows)
    chosen = []
    for position in np.random.default_rng(seed).permutation(len(examples.texts)).tolist():
        label = examples.labels[position]
        if label is not None and room[label]:
            room[label] -= 1
            chosen.append(position)
    # Numbering the texts in this shuffled order is what makes the folds follow the seed.
    numbers: dict[str, int] = {}
    groups = [numbers.setdefault(text_identity(examples.texts[i]), len(numbers)) for i in chosen]
    labels = [examples.labels[i] for i in chosen]
    splits = [
        Split(sorted(chosen[i] for i in train), sorted(chosen[i] for i in held_out))
        for train, held_out in StratifiedGroupKFold(folds).split(chosen, labels, groups)
    ]
    if not all(split.train and split.held_out for split in splits):
        raise UserError(
            f"The {len(chosen)} rows hold too few distinct texts for {folds} folds. "
            "Raise `finetune.max_rows` or lower `finetune.folds`."
        )
    return splits
