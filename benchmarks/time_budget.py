"""Whether `init` and `run` keep to their minutes with very many classes, and with very many rows.

The rows are made up, so the scores mean nothing. Exits with 1 if a run overruns.
"""

import argparse
import random
import sys
import tempfile
from pathlib import Path

import pandas as pd

from runs import MINUTES, download_encoders, init_and_run, table

CASES = {"classes": (30_000, 1000), "rows": (200_000, 20)}  # rows and classes
SOURCE = Path(__file__).parents[1] / "datasets" / "synthetic_reviews.csv"


def made_up(rows: int, classes: int) -> pd.DataFrame:
    """Each class has eight words of its own, of which a row has three among twelve others."""
    words = sorted(set(" ".join(pd.read_csv(SOURCE)["text"]).lower().split()))
    draw = random.Random(0)
    own, labels = (
        [draw.sample(words, 8) for _ in range(classes)],
        draw.choices(range(classes), k=rows),
    )
    texts = (
        draw.sample(draw.sample(own[label], 3) + draw.sample(words, 12), 15) for label in labels
    )
    return pd.DataFrame({"text": map(" ".join, texts), "label": [f"c{each}" for each in labels]})


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cases", nargs="+", choices=CASES, default=list(CASES))
    parser.add_argument("--keep", type=Path, help="a folder in which to keep each case's results")
    given, late = parser.parse_args(), []
    download_encoders()
    with tempfile.TemporaryDirectory() as scratch:
        for name in given.cases:
            (folder := (given.keep or Path(scratch)) / name).mkdir(parents=True)
            made_up(*CASES[name]).to_csv(folder / "rows.csv", index=False)
            minutes, _ = init_and_run(folder, "rows.csv", "--label", "label")
            print(f"{name}: the folds had {table(folder, 'screen')['rows'].max():,.0f} rows.")
            late += [name] * (minutes > MINUTES)
    print(f"MISSED {MINUTES} minutes: {late}" if late else "All targets hold.")
    sys.exit(bool(late))


if __name__ == "__main__":
    main()
