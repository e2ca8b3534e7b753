"""One small table, and ways to save and read it."""

import csv
import io

from transformerbench.data.preparing import read_examples
from transformerbench.data.reading import ReadOptions
from transformerbench.data.table import open_table

CLEAN = 'text,label\n"Très bon, merci",yes\n007,no\nNA,no\n"He said ""no""; twice",yes\n'
TEXTS = ["Très bon, merci", "007", "NA", 'He said "no"; twice']
LABELS = ["yes", "no", "no", "yes"]
RECORDS = [{"text": text, "label": label} for text, label in zip(TEXTS, LABELS, strict=True)]
NAMED = ReadOptions(["text"], "label")


def read(folder, content, reading=NAMED, name="table.csv"):
    (folder / name).write_bytes(content.encode() if isinstance(content, str) else content)
    return read_examples(folder / name, reading)


def saved(rows, **dialect):
    text = io.StringIO()
    csv.writer(text, **dialect).writerows(rows)
    return text.getvalue()


def resaved(**dialect):
    return saved(csv.reader(io.StringIO(CLEAN)), **dialect)


def cells(path, reading=ReadOptions()):  # noqa: B008
    with open_table(path, reading) as table:
        return table.columns, [[cell.strip() for cell in row] for row in table]
