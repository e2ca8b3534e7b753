"""How `predict`'s time and memory grow from 100,000 rows to 500,000, for each kind of output.

    python benchmarks/large_predictions.py

The model is TF-IDF, so reading and writing are much of the time. The input has the output's
format, except for a workbook, which would be read whole. Starting is timed on 100 rows.
"""

import argparse
import os
import tempfile
from pathlib import Path

from large_tables import STARTING, measured

SMALL, LARGE = 100_000, 500_000
PREDICT = "from transformerbench.cli.main import main; main()"
WRITE = "import sys; sys.path += sys.argv[1:]; import large_predictions as m; m.write_inputs()"


def write_inputs() -> None:
    """In a process of its own, since a child's peak memory starts from its parent's."""
    import numpy as np
    import pandas as pd

    from transformerbench.classify.methods.tfidf.model import Tfidf
    from transformerbench.classify.saved import SETTINGS_FILE, Columns, SavedClassifier
    from transformerbench.tasks.single_label import SingleLabel

    random, labels = np.random.default_rng(0), ["no", "yes"]
    words = np.array([f"w{i}" for i in range(5000)], object)
    texts = list(map(" ".join, random.choice(words, (LARGE, 12))))
    Tfidf.fit(texts[:2000], [0, 1] * 1000, SingleLabel(labels), False).save(Path("model"))
    saved = SavedClassifier(method="tfidf", labels=labels, columns=Columns(text=["text"]))
    Path("model", SETTINGS_FILE).write_text(saved.model_dump_json())
    times = pd.date_range("2024-01-01", periods=LARGE, freq="s")
    table = pd.DataFrame({"id": range(LARGE), "at": times, "amount": random.random(LARGE)})
    for rows in (STARTING, SMALL, LARGE):
        part = table.assign(text=texts)[:rows]
        part.to_csv(f"{rows}.csv", index=False)
        part.to_json(f"{rows}.jsonl", orient="records", lines=True, date_format="iso")
        part.to_parquet(f"{rows}.parquet")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("endings", nargs="*", default=["csv", "jsonl", "parquet", "xlsx"])
    endings, benchmarks, lines = parser.parse_args().endings, Path(__file__).resolve().parent, []
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        measured("-c", WRITE, benchmarks)
        for ending in endings:
            source = "csv" if ending == "xlsx" else ending
            (start, _), (small, small_mib), (large, large_mib) = (
                measured("-c", PREDICT, "predict", "model", f"{rows}.{source}", f"-oout.{ending}")
                for rows in (STARTING, SMALL, LARGE)
            )
            lines.append(
                f"{ending:<8}{start:>9.1f}{small:>12.1f}{large:>12.1f}"
                f"{small_mib:>14.0f}{large_mib:>14.0f}"
            )
    print("output   start, s  100,000, s  500,000, s  100,000, MiB  500,000, MiB", *lines, sep="\n")


if __name__ == "__main__":
    main()
