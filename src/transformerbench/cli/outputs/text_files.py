"""CSV, TSV and JSON Lines."""

import codecs
import csv
from typing import IO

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
    names = labelled.distinct_names
    for _, values in labelled.rows():
        line = as_json({names[position]: value for position, value in values.items()})
        file.write(f"{line}\n".encode(errors="backslashreplace"))  # as JSON escapes half an emoji
