"""A way to write delimited text, and Python's parser for it."""

import csv
import re
from collections.abc import Iterable
from typing import Any, NamedTuple

from transformerbench.data import limits

NO_SEPARATOR = "\ud800"  # no decoded text holds it


class Dialect(NamedTuple):
    separator: str  # "" for one column
    quote: str = '"'  # "" where quotes are text
    escape: str | None = None
    spaced: bool = True  # whether a space may stand between a separator and an opening quote

    def reader(self, lines: Iterable[str], strict: bool = True) -> Any:
        csv.field_size_limit(limits.CELL_CHARACTERS)
        if self.escape:  # the parser would drop every backslash, those of C:\temp too
            escaped = re.escape(f"\\\n{self.quote}{self.separator}")
            backslash = re.compile(rf"(\\[{escaped}])|\\")
            lines = (backslash.sub(lambda found: found[1] or "\\\\", line) for line in lines)
        return csv.reader(
            lines,
            delimiter=self.separator or NO_SEPARATOR,
            quotechar=self.quote or None,
            escapechar=self.escape,
            skipinitialspace=self.spaced,
            strict=strict,
        )

    def rows(self, sample: Iterable[str]) -> list[list[str]]:
        """Leniently, and without the empty ones."""
        try:
            return [row for row in self.reader(sample, strict=False) if "".join(row).strip()]
        except csv.Error:  # an overlong cell, which the real reading reports
            return []

    def encloses_a_cell(self, sample: Iterable[str]) -> bool:
        text, edge = "".join(sample), re.escape(self.separator)
        opening = re.search(f"(^|{edge}) *{self.quote}", text, re.MULTILINE)
        return bool(opening and re.search(f"(?m){self.quote}({edge}|$)", text[opening.end() :]))
