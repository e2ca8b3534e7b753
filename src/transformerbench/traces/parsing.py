"""A trace file's events, as a stream.

The profiler writes names without escaping them, so many real traces are not valid JSON. Events
are therefore decoded one at a time, and a broken one is read by its fixed layout instead.
"""

import gzip
import io
import json
import re
import zlib
from collections.abc import Iterator
from decimal import Decimal
from pathlib import Path
from typing import Any, TextIO

from transformerbench.errors import Message, UserError

Event = dict[str, Any]

AHEAD = 2**22  # characters that are at hand beyond any event's start
LIST_START = re.compile(r'\A\s*\[|"traceEvents"\s*:\s*\[')
BETWEEN = re.compile(r"[\s,]*")
NEXT_EVENT = re.compile(r'\}(?=\s*,?\s*(?:\{\s*"(?:ph|name|cat|args)"|\]\s*(?:,\s*"|\}|\Z)))')
LAYOUT = re.compile(
    r'\{\s*"ph":\s*"X",\s*"cat":\s*"(?P<cat>[^"]*)",\s*"name":\s*"(?P<name>.*?)",\s*'
    r'"pid":\s*"?(?P<pid>[^,"]*)"?,\s*"tid":\s*"?(?P<tid>[^,"]*)"?,\s*'
    r'"ts":\s*(?P<ts>-?[\d.]+),\s*"dur":\s*(?P<dur>-?[\d.]+)',
    re.DOTALL,
)
NUMBERS = re.compile(
    r'"(correlation|[Ee]xternal id|Sequence number|Fwd thread id|device|bytes)":\s*(\d+)'
)
NOT_A_SPAN = re.compile(r'"ph":\s*"[^X]"')
# Decimals, because a float holds a time since 1970 only to a quarter of a microsecond.
DECODER = json.JSONDecoder(parse_float=Decimal, strict=False)
HOW_TO_EXPORT: Message = (
    "Write one with the profiler's `export_chrome_trace`, as .json or .json.gz."
)


class TraceFile:
    def __init__(self, path: Path, name: str) -> None:
        self.path, self.name = path, name
        self.mended = 0  # broken events, whose shapes are lost
        self._around = ""

    def events(self) -> Iterator[Event]:
        try:
            with self.path.open("rb") as stored:
                raw: Any = gzip.open(stored) if stored.peek(2)[:2] == b"\x1f\x8b" else stored  # noqa: SIM115
                encoding = json.detect_encoding(raw.peek(4)[:4])
                yield from self._listed(io.TextIOWrapper(raw, encoding, errors="replace"))
        except (EOFError, gzip.BadGzipFile, zlib.error) as error:
            raise UserError(f"{self.name} is cut off or damaged: {error}.") from error

    def metadata(self, key: str) -> Any:
        """The value of a key beside the events, once those have been read."""
        found = re.search(rf'"{key}"\s*:\s*', self._around)
        try:
            return found and DECODER.raw_decode(self._around, found.end())[0]
        except ValueError:
            return None

    def _listed(self, file: TextIO) -> Iterator[Event]:
        text = file.read(4 * AHEAD)
        if not (start := LIST_START.search(text)):
            raise UserError(f"{self.name} is not a PyTorch profiler trace. {HOW_TO_EXPORT}")
        self._around, at, more = text[: start.start()], start.end(), True
        while True:
            if more and len(text) - at < AHEAD:
                block = file.read(4 * AHEAD)
                text, at, more = text[at:] + block, 0, bool(block)
            at = BETWEEN.match(text, at).end()  # type: ignore[union-attr]
            if text.startswith("]", at):
                break
            try:
                event, at = DECODER.raw_decode(text, at)
            except (ValueError, RecursionError):
                event, at = self._mend(text, at)
            if isinstance(event, dict):
                yield event
        self._around += text[at:] + file.read(4 * AHEAD)
        if re.search(r'"traceEvents"\s*:', self._around):
            raise UserError(f"{self.name} holds several traces, end to end. Give one at a time.")

    def _mend(self, text: str, at: int) -> tuple[Event | None, int]:
        if not (end := NEXT_EVENT.search(text, at)):
            raise UserError(
                f"{self.name} is cut off, so any time from it would be too short. Export or copy "
                "it again."
            )
        broken = text[at : end.end()]
        if span := LAYOUT.match(broken):
            self.mended += span["cat"] != "python_function"
            numbers = {key: int(number) for key, number in NUMBERS.findall(broken, span.end())}
            return span.groupdict() | {"ph": "X", "args": numbers}, end.end()
        if NOT_A_SPAN.search(broken):
            return None, end.end()
        shown = " ".join(broken[:200].split())[:100]
        raise UserError(f"{self.name} has an event that cannot be read: {shown}… {HOW_TO_EXPORT}")
