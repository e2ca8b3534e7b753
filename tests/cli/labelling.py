"""A small classifier, and ways to run `predict` and to read what it wrote."""

import json
from decimal import Decimal
from pathlib import Path

from python_calamine import load_workbook

from tiny import labelled_rows, read_csv
from transformerbench.classify.methods.tfidf.model import Tfidf
from transformerbench.classify.saved import SETTINGS_FILE, Columns, SavedClassifier
from transformerbench.cli.main import main
from transformerbench.tasks.single_label import SingleLabel


def save_classifier(folder, texts=None, **columns):
    """It says "yes" to a text that starts with w1, and "no" to one that starts with w0."""
    texts = texts or [text for text, _ in labelled_rows(200)]
    Tfidf.fit(texts, [0, 1] * 100, SingleLabel(["no", "yes"]), False).save(folder)
    saved = SavedClassifier(
        method="tfidf", labels=["no", "yes"], columns=Columns(**columns), threshold=0.7
    )
    (folder / SETTINGS_FILE).write_text(saved.model_dump_json())
    return folder


def predicted(table, *options, out="out.csv", model="model"):
    main(["predict", str(model), str(table), "-o", str(out), *options])
    return read_csv(Path(out)) if str(out).endswith(".csv") else None


def json_lines(path):
    return [json.loads(line, parse_float=Decimal) for line in Path(path).read_bytes().splitlines()]


def sheet_rows(path):
    return load_workbook(str(path)).get_sheet_by_index(0).to_python()
