"""The files that `predict` writes, a few rows at a time."""

import csv
import json
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from transformerbench.data.spreadsheets import as_text
from transformerbench.errors import UserError

ENDINGS = (".csv", ".tsv", ".jsonl", ".parquet", ".npy")
VECTORS = "vectors"
# The columns that each kind of label adds.
ADDED = {
    "class": ["predicted", "confidence"],
    "multi": ["predicted"],
    "number": ["predicted"],
    VECTORS: ["embedding"],
}
Rows = list[list[Any]]  # the input's cells as text, and then what was computed, or `None`


def check_ending(path: Path, vectors: bool = True) -> None:
    allowed = ENDINGS if vectors else ENDINGS[:-1]
    if path.suffix.lower() not in allowed:
        raise UserError(f"-o {path}: the name must end in one of {', '.join(allowed)}.")


def write_table(path: Path, ending: str, kept: list[str], kind: str, chunks: Iterable[Rows]) -> int:
    """Returns how many cells got an apostrophe, so that a spreadsheet does not run them."""
    columns = [*kept, *ADDED[kind]]
    if ending in (".csv", ".tsv"):
        return _write_delimited(path, "," if ending == ".csv" else "\t", columns, chunks)
    names = _distinct(columns)
    if ending == ".parquet":
        _write_parquet(path, names, kind, chunks)
        return 0
    with path.open("w", encoding="utf-8", newline="\n") as file:
        for row in (row for rows in chunks for row in rows):
            file.write(json.dumps(dict(zip(names, row, strict=True)), ensure_ascii=False) + "\n")
    return 0


def _write_delimited(path: Path, separator: str, columns: list[str], chunks: Iterable[Rows]) -> int:
    escaped = 0

    def cell(value: object) -> object:
        nonlocal escaped
        if not isinstance(value, str):
            return json.dumps(value, ensure_ascii=False) if isinstance(value, list) else value
        escaped += (text := as_text(value)) != value
        return text

    with path.open("w", encoding="utf-8", newline="") as file:
        writer = csv.writer(file, delimiter=separator)
        writer.writerow(map(cell, columns))
        writer.writerows(map(cell, row) for rows in chunks for row in rows)
    return escaped


def _write_parquet(path: Path, names: list[str], kind: str, chunks: Iterable[Rows]) -> None:
    import pyarrow as pa  # slow to import
    from pyarrow.parquet import ParquetWriter

    computed = {
        "class": [pa.string(), pa.float64()],
        "multi": [pa.list_(pa.string())],
        "number": [pa.float64()],
        VECTORS: [pa.list_(pa.float32())],
    }[kind]
    types = [pa.string()] * (len(names) - len(computed)) + computed
    schema = pa.schema(zip(names, types, strict=True))
    with ParquetWriter(path, schema) as writer:
        for rows in chunks:
            writer.write_table(pa.table(list(map(list, zip(*rows, strict=True))), schema=schema))


def write_vectors(path: Path, width: int, chunks: Iterable[Rows]) -> None:
    """As one array, with NaN for a row without text. NumPy's header leaves room for any count."""
    header, rows = {"descr": "<f4", "fortran_order": False, "shape": (0, width)}, 0
    with path.open("wb") as file:
        np.lib.format.write_array_header_1_0(file, header)
        for chunk in chunks:
            file.write(np.array([row[-1] or [np.nan] * width for row in chunk], "<f4").tobytes())
            rows += len(chunk)
        file.seek(0)
        np.lib.format.write_array_header_1_0(file, header | {"shape": (rows, width)})


def _distinct(columns: Sequence[str]) -> list[str]:
    """A record's keys must differ, while a header's cells need not."""
    names: list[str] = []
    for position, column in enumerate(columns, 1):
        name = column or f"column {position}"
        names.append(f"{name} (column {position})" if name in names else name)
    return names
