"""From a column's cells as typed to each row's label.

A label is stored as text: a class by its name, several labels as a JSON list, and a number as
Python writes it.
"""

import json
from collections import Counter
from collections.abc import Collection, Iterator, Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple

from transformerbench.data.classes import label_trouble
from transformerbench.data.examples import Typed
from transformerbench.data.formats.grid import ListCell
from transformerbench.data.label_lists import (
    are_vectors,
    holds_lists,
    marked_labels,
    marked_places,
    split_lists,
)
from transformerbench.data.label_numbers import as_number, read_numbers
from transformerbench.data.reading import LabelKind, ReadOptions
from transformerbench.data.spellings import (
    as_key,
    identity_among,
    label_identity,
    merge_spellings,
    missing_markers,
    visible,
)
from transformerbench.data.table import SourceTable
from transformerbench.data.values import composed
from transformerbench.errors import Message, UserError, suggest


class Meanings(NamedTuple):
    labels: dict[Typed, str]  # what is not here leaves its row unlabelled
    notes: list[Message]


class LabelReader:
    """Takes each row's label as typed. Only the whole column shows what each one means."""

    def __init__(self, table: SourceTable, reading: ReadOptions) -> None:
        self._table, self._reading = table, reading
        self.positions = list(map(table.position, reading.label_columns))
        self._identity = partial(label_identity, decimal_comma=reading.kind != "multi")
        self._unlabelled = set(map(self._identity, reading.unlabelled or []))

    def typed(self, row: list[str]) -> Typed | None:
        cells = [row[position] for position in self.positions]
        if cells[1:]:
            return tuple(cells)
        if cells and isinstance(cells[0], ListCell) and self._reading.kind == "multi":
            return tuple(map(composed, cells[0].items))
        return composed(cells[0]) if cells and visible(cells[0]) else None

    def meanings(self, uses: Mapping[Typed, int]) -> Meanings:
        """From how often each was typed."""
        kept = {typed: rows for typed, rows in uses.items() if not self._is_left_out(typed)}
        read = {"class": self._classes, "multi": self._lists, "number": self._numbers}
        try:
            return read[self._reading.kind](kept)
        except UserError as error:
            raise UserError(f"{self._table.name}: {error}") from None

    def _is_left_out(self, typed: Typed) -> bool:
        cells = [typed] if isinstance(typed, str) else typed if self.positions[1:] else []
        return any(self._identity(cell) in self._unlabelled for cell in cells)

    def _classes(self, uses: Mapping[Any, int]) -> Meanings:
        found = likely_kind(uses)
        label_of, notes = merge_spellings(uses, decimal_comma=found != "multi")
        rows: Counter[str] = Counter()
        for typed, count in uses.items():
            rows[label_of[typed]] += count
        if found == "multi" and not self._reading.label_kind:
            notes = [
                "The label column holds lists of labels, and each whole list counts as one class. "
                "To predict each label by itself, set `label_kind: multi`."
            ]
        elif len(rows) > 1 and (trouble := label_trouble(rows)):
            notes = [f"The label column {trouble}"]
        return Meanings(
            dict(label_of.items()), [*notes, *self._marker_notes(rows, missing_markers(rows))]
        )

    def _lists(self, uses: Mapping[Any, int]) -> Meanings:
        lists: Mapping[Any, Sequence[str] | None]
        notes: list[Message] = []
        if self.positions[1:]:
            lists = marked_labels(uses, [self._table.columns[i] for i in self.positions])
        else:
            own = {typed: typed for typed in uses if isinstance(typed, tuple)}
            lists = split = own | split_lists([typed for typed in uses if isinstance(typed, str)])
            if are_vectors(split.values()):
                lists = {typed: marked_places(vector) for typed, vector in split.items()}
                notes.append(
                    "Each list has a 0 or 1 for every label, so the labels are named by their "
                    "places, from 0. To get names, write lists of names."
                )
        kept, items = {}, Counter[str]()
        for typed, labels in lists.items():
            wanted = [each for each in labels or [] if self._identity(each) not in self._unlabelled]
            if labels is not None and (wanted or not labels):
                kept[typed] = wanted
                items.update(dict.fromkeys(wanted, uses[typed]))
        label_of, merges = merge_spellings(items)
        if not (notes or self.positions[1:]) and all(len(labels) < 2 for labels in kept.values()):
            notes.append(
                "No row has several labels. Separate them with commas, or write a JSON list. For "
                "one class a row, set `label_kind: class`."
            )
        stored: dict[Any, str] = {
            typed: json.dumps(sorted({label_of[each] for each in labels}), ensure_ascii=False)
            for typed, labels in kept.items()
        }
        return Meanings(
            stored, [*notes, *merges, *self._marker_notes(items, missing_markers(items))]
        )

    def _numbers(self, uses: Mapping[Any, int]) -> Meanings:
        values, notes = read_numbers(uses)
        known = {typed: value for typed, value in values.items() if value is not None}
        negative = [typed for typed, value in known.items() if value < 0]
        if len({known[typed] for typed in negative}) == 1 < len(known) - len(negative):
            notes += self._marker_notes(uses, [t for t in negative if known[t] in (-1, -99, -999)])
        return Meanings({typed: repr(value + 0.0) for typed, value in known.items()}, notes)

    def _marker_notes(self, rows: Mapping[str, int], markers: list[str]) -> Iterator[Message]:
        if markers and self._reading.unlabelled != []:
            yield (
                f"{sum(rows[label] for label in markers):,} row(s) have the label "
                f"{' or '.join(map(repr, markers))}, which is learned like any other. If it means "
                f"no label, set {as_key(markers)} to leave them out."
            )


def likely_kind(rows: Mapping[str, int]) -> LabelKind:
    """What a column holds, from how often each of its cells occurs."""
    if holds_lists(rows):
        return "multi"
    merged = Counter[str]()
    for cell, count in rows.items():
        merged[label_identity(cell)] += count
    return "number" if len(merged) > 1 and label_trouble(merged) else "class"


def could_be_numbers(classes: Collection[str]) -> bool:
    """As ratings could. Two classes gain nothing from it."""
    return len(classes) > 2 and all(as_number(label) is not None for label in classes)


def positive_class(typed: str, classes: Collection[str]) -> str:
    if len(classes) != 2:
        raise UserError(
            f"`positive` is for two classes, but there are {len(classes)}. Leave it out."
        )
    identity = identity_among(classes)
    for label in classes:
        if identity(label) == identity(typed):
            return label
    raise UserError(f"`positive` is {typed!r}, which is no class. {suggest(typed, classes)}")
