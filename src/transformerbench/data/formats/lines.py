"""The lines of a text file."""

import re
from collections.abc import Generator
from functools import partial

from transformerbench.data import limits
from transformerbench.data.decoding import TextFile
from transformerbench.errors import UserError

FENCE = re.compile(r"```\w*\s*")


def lines_of(source: TextFile, longest: int | None = None) -> Generator[str, None, None]:
    """Only line ends end a line, not U+0085. A code fence around the whole file reads as empty."""
    longest = longest or limits.LINE_CHARACTERS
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
