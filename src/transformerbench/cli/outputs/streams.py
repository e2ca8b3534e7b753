"""The formats that are written row by row: CSV, TSV, JSON Lines and NumPy's .npy."""

import codecs
import csv
from typing import IO

import numpy as np

from transformerbench.cli.outputs.labelled import LabelledTable
from transformerbench.cli.outputs.values import as_json, spelt
from transformerbench.data.spreadsheets import as_text


def write_delimited(file: IO[bytes], labelled: LabelledTable, separator: str) -> int:
    """Returns how many cells got an apostrophe, so that a spreadsheet does not run them."""
    escaped, positions = 0, range(len(labelled.names))

    def cell(value: object) -> str:
        nonlocal escaped
        text = spelt(value)
        if isinstance(value, float) or (safe := as_text(text)) == text:
            return text
        escaped += 1
        return safe

    writer = csv.writer(codecs.getwriter("utf-8")(file), delimiter=separator)
    writer.writerow(map(cell, labelled.names))
    writer.writerows(map(cell, map(values.get, positions)) for _, values in labelled.rows())
    return escaped


def write_json_lines(file: IO[bytes], labelled: LabelledTable) -> None:
    names = labelled.distinct_names()
    for _, values in labelled.rows():
        line = as_json({names[position]: value for position, value in values.items()})
        file.write(f"{line}\n".encode(errors="backslashreplace"))  # as JSON escapes half an emoji


def write_vectors(file: IO[bytes], labelled: LabelledTable, width: int) -> None:
    """As one array, with NaN for a row without text. NumPy's header leaves room for any count."""
    header, rows = {"descr": "<f4", "fortran_order": False, "shape": (0, width)}, 0
    np.lib.format.write_array_header_1_0(file, header)
    for _, (vector,) in labelled.results:
        file.write(np.array(vector or [np.nan] * width, "<f4").tobytes())
        rows += 1
    file.seek(0)
    np.lib.format.write_array_header_1_0(file, header | {"shape": (rows, width)})
