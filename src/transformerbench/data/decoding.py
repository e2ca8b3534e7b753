"""Bytes to text and lines, for every file that a user saves."""

import re
from collections.abc import Generator, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from itertools import chain
from pathlib import Path
from typing import TextIO

import chardet

from transformerbench.data.reading import Limits
from transformerbench.errors import UserError

# Left to choose among all encodings, a detector takes Windows-1252 for its neighbours.
USUAL = ["ascii", "utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "cp1252"]
BLOCK_BYTES = 2**16

FENCE = re.compile(r"```\w*\s*")


def detect_encoding(path: Path) -> str:
    """ASCII fits them all, so the detector is shown the first block that holds anything else."""
    with path.open("rb") as file:
        blocks = iter(partial(file.read, BLOCK_BYTES), b"")
        first = next(blocks, b"")
        telling = next((block for block in chain([first], blocks) if not block.isascii()), first)
        sample = telling + next(blocks, b"")
    sample = re.sub(rb"^(?:[A-Za-z]{2})+", b"", sample)  # or a column BMI would mark a bitmap
    found = chardet.detect(sample, include_encodings=USUAL, compat_names=False)["encoding"]
    return found if found and found not in ("ascii", "utf-8-sig") else "utf-8"


@dataclass(frozen=True)
class TextFile:
    path: Path
    name: str  # as messages call it
    encoding: str
    newline: str | None = None  # "" keeps the file's own line ends

    @contextmanager
    def open(self) -> Iterator[TextIO]:
        """The text without a byte-order mark, and by default with every line end as "\\n"."""
        codec = "utf-8-sig" if self.encoding == "utf-8" else self.encoding
        try:
            with self.path.open(encoding=codec, newline=self.newline) as file:
                yield file
        except UnicodeError as error:
            raise UserError(
                f"{self.name} is not text in {self.encoding}, or not all of it. Save it as UTF-8 "
                "or, for a dataset, set its `encoding`."
            ) from error


def lines_of(source: TextFile, longest: int | None = None) -> Generator[str, None, None]:
    """Only line ends end a line, not U+0085. A code fence around the whole file reads as empty."""
    longest = longest or Limits.LINE_CHARACTERS
    with source.open() as file:
        fenced = False
        held: list[str] = []
        for number, line in enumerate(iter(partial(file.readline, longest + 1), ""), 1):
            if len(line) > longest:
                raise UserError(
                    f"{source.name}, line {number}: this line is over the limit of "
                    f"{longest:,} characters."
                )
            if number == 1 and FENCE.fullmatch(line):
                fenced, line = True, "\n"
            if fenced and (FENCE.fullmatch(line) or (held and line.isspace())):
                held.append(line)  # it closes the fence unless more text follows
                continue
            if held:
                yield from held
                held = []
            yield line
