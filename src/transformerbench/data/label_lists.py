"""Several labels for a row: as a list in one cell, or as a column of 0 and 1 for each label."""

import ast
import json
import re
import warnings
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from functools import partial

from transformerbench.data.spellings import ANSWERS, as_key, label_identity, plain_width, visible
from transformerbench.errors import UserError

SEPARATORS = ("|", "\n", ";", ",", "、", "،")  # a label may hold any that come later
BRACKETED = re.compile(r"\[.*\]|\{.*\}|\(.*\)", re.DOTALL)
QUOTED = re.compile(r"""'((?:[^'\\]|\\.)*)'|"((?:[^"\\]|\\.)*)["]""")
THOUSANDS = re.compile(r"\W*\d{1,3}([.,]\d{3})+([.,]\d+)?\W*")
MOST_LABELS = 1000  # of a column that is taken for lists without being told
LEAST_LIST_SHARE, LEAST_LIST_ROWS = 0.01, 3  # fewer are slips
KNOWN_SHARE = 0.8
MARKS = dict.fromkeys(("1", "y", "x", "✓", "✔"), True) | dict.fromkeys(("0", "n"), False)
MARKS |= {word: mark == "1" for word, mark in ANSWERS.items()}


def _literal(cell: str) -> list[str] | None:
    """A list as JSON, Python, NumPy or PostgreSQL writes it."""
    if not BRACKETED.fullmatch(cell):
        return None
    inside = cell[1:-1].strip()
    if QUOTED.search(inside) and not QUOTED.sub("", inside).strip():  # NumPy has no commas
        cell = f"[{', '.join(found[0] for found in QUOTED.finditer(inside))}]"
    for parse in (partial(json.loads, parse_float=str), ast.literal_eval):
        with suppress(ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
            with warnings.catch_warnings(action="ignore"):
                parsed = parse(cell)
            if isinstance(parsed, list | tuple | set):
                return [str(item) for item in parsed if item is not None]
            if isinstance(parsed, dict):
                return [
                    str(k) for k, mark in parsed.items() if MARKS.get(label_identity(str(mark)))
                ]
    if re.search(r"[\[\](){}]", inside) or cell.startswith("("):
        return None
    separator = r"\s+" if re.fullmatch(r"[\d\s.]*", inside) else "[,;|]"
    return [item.strip().strip("'\"") for item in re.split(separator, inside)]


def _pieces(text: str, separator: str) -> list[str]:
    """A separator within round brackets is part of a label."""
    wide = chr(ord(separator) + 0xFEE0) if "!" <= separator <= "~" else ""
    split = re.split(rf"[{re.escape(separator)}{wide}](?![^()]*\))", text)
    return [piece.strip() for piece in split if visible(piece)]


def split_lists(cells: Collection[str], on_spaces: bool = True) -> dict[str, list[str]]:
    """The labels in each cell of a column.

    The column's first separator always splits. Another splits a label only into labels that occur
    by themselves, so that `arts, crafts; music` holds two.
    """
    literals = {cell: _literal(visible(cell)) for cell in cells}
    plain = [cell for cell in cells if literals[cell] is None]
    used = [s for s in SEPARATORS if any(s in plain_width(cell.strip()) for cell in plain)]
    lists = {cell: _pieces(cell, used[0]) if used else [cell] for cell in plain}
    for separator in [*used[1:], "/"] if used else [" "] * on_spaces:
        known = {label_identity(label) for labels in lists.values() for label in labels}
        for cell, labels in lists.items():
            lists[cell] = []
            for label in labels:
                pieces = _pieces(label, separator)
                splits = all(label_identity(piece) in known for piece in pieces)
                lists[cell] += pieces if splits else [label]
    return lists | {
        cell: list(filter(visible, items)) for cell, items in literals.items() if items is not None
    }


def holds_lists(rows: Mapping[str, int]) -> bool:
    """Whether cells with these counts combine a few labels in many ways."""
    lists = split_lists(rows, on_spaces=False)
    several = {cell: list(map(label_identity, each)) for cell, each in lists.items() if each[1:]}
    least = max(LEAST_LIST_ROWS, LEAST_LIST_SHARE * sum(rows.values()))
    if sum(rows[cell] for cell in several) < least:
        return False
    uses = Counter(label for each in lists.values() for label in set(map(label_identity, each)))
    if len(uses) > MOST_LABELS or all(map(THOUSANDS.fullmatch, several)):
        return False
    if all(BRACKETED.fullmatch(visible(cell)) for cell in several):
        return True
    first = {label_identity(each[0]) for each in lists.values() if each}
    later = [label for each in several.values() for label in each[1:]]
    recur = sum(label in first for label in later) >= KNOWN_SHARE * len(later)
    if all(re.fullmatch(r"-?\d+,\d+", visible(cell)) for cell in several):  # or decimals
        repeats = any(whole == decimals for whole, decimals in several.values())
        return recur and not (repeats or set(later) <= {"0", "5"})
    # In `Austin, TX`, the first part never stands alone, and the last never comes first.
    alone = {label_identity(each[0]) for each in lists.values() if len(each) == 1}
    extend = sum(each[0] in alone for each in several.values()) >= KNOWN_SHARE * len(several)
    return (recur or extend) if len(several) > 1 else (recur and extend)


def are_vectors(lists: Collection[Sequence[str]]) -> bool:
    """Whether each list has a 0 or a 1 for every label, as in `[0, 1, 0]`."""
    items = {label_identity(item.removesuffix(".")) for each in lists for item in each}
    lengths = set(map(len, lists))
    return len(lengths) == 1 and min(lengths) > 1 and items <= {"0", "1", "true", "false"}


def marked_places(vector: Sequence[str]) -> list[str]:
    return [
        str(i) for i, item in enumerate(vector) if MARKS[label_identity(item.removesuffix("."))]
    ]


def marked_labels(
    rows: Collection[Sequence[str]], columns: Sequence[str]
) -> dict[Sequence[str], list[str] | None]:
    """The labels that each row of 0/1 cells marks, or `None` if nobody has filled it in."""
    marks = {row: [MARKS.get(label_identity(cell)) for cell in row] for row in rows}
    for row, found in marks.items():
        for column, cell, mark in zip(columns, row, found, strict=True):
            if mark is None and visible(cell):
                raise UserError(
                    f"the label column {column!r} holds {cell[:40]!r}, which is neither 0 nor 1. "
                    "Write 0 and 1, true and false, or yes and no. Only if it means that nobody "
                    f"has labelled the row, set {as_key([cell])}."
                )
    has_zeros = any(False in found for found in marks.values())
    return {
        row: None
        if has_zeros and set(found) == {None}
        else [column for column, mark in zip(columns, found, strict=True) if mark]
        for row, found in marks.items()
    }
