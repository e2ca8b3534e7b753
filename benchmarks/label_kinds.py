"""`init FILE --minutes 30` and `run` on pairs, several labels and a number, with no column named.

Give the folder that holds tasks/. Each saved model labels its test file through `predict`, and
scikit-learn or SciPy scores that output. It exits with 1 if a target is missed.
"""

import argparse
import json
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import pandas as pd
from scipy.stats import spearmanr
from sklearn.metrics import accuracy_score, f1_score
from sklearn.preprocessing import MultiLabelBinarizer

from runs import download_encoders, init_and_run, labelled, table

MINUTES = 30


def spearman(rows: pd.DataFrame) -> float:
    return spearmanr(rows.iloc[:, 2].astype(float), rows["predicted"].astype(float)).statistic


def accuracy(rows: pd.DataFrame) -> float:
    return accuracy_score(rows["Quality"], rows["predicted"])


def f1(rows: pd.DataFrame) -> float:
    truth, predicted = rows.iloc[:, 1].str.split(","), rows["predicted"].map(json.loads)
    marks = MultiLabelBinarizer().fit([*truth, *predicted]).transform
    return f1_score(marks(truth), marks(predicted), average="macro", zero_division=0)


class Case(NamedTuple):
    table: str
    test: str
    score: Callable[[pd.DataFrame], float]  # named as its column in test_scores.csv
    least: float


CASES = {
    "mrpc": Case("mrpc_train.tsv", "mrpc_test.tsv", accuracy, 0.80),
    "goemotions": Case("goemotions_train.tsv", "goemotions_dev.tsv", f1, 0.35),
    "stsb": Case("stsb_train.csv", "stsb_dev.csv", spearman, 0.87),
}


def run_case(case: Case, data: Path, folder: Path) -> dict[str, bool]:
    """Prints its figures, and returns whether each target holds."""
    test, name = data / case.test, case.score.__name__
    minutes, answer = init_and_run(folder, data / case.table, "--minutes", MINUTES, "--test", test)
    score = case.score(pd.read_csv(labelled(folder, answer, test), dtype=str))
    print(f"Test file: {name} {score:.4f}", flush=True)
    reported = table(folder, "test_scores")[name].item()
    return {
        f"it ends within {MINUTES} minutes": minutes <= MINUTES,
        f"it reaches {name} {case.least}": score >= case.least,
        "predict gives the report's score": abs(score - reported) < 1e-4,
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--cases", nargs="+", choices=CASES, default=list(CASES))
    parser.add_argument("--keep", type=Path, help="a folder in which to keep each case's results")
    given = parser.parse_args()
    download_encoders()
    missed = []
    with tempfile.TemporaryDirectory() as scratch:
        for name in given.cases:
            print(f"\n{name}", flush=True)
            (folder := (given.keep or Path(scratch)) / name).mkdir(parents=True)
            targets = run_case(CASES[name], given.data.resolve() / "tasks", folder)
            missed += [f"{name}: {target}" for target, holds in targets.items() if not holds]
    print("\n".join(f"MISSED {target}" for target in missed) or "All targets hold.")
    sys.exit(bool(missed))


if __name__ == "__main__":
    main()
