"""`init FILE` and `run` with no edits: the time that they take, and the saved model's scores.

Give the folder that holds tables/ and messy/. Each case runs in an empty folder, after the
encoders have been downloaded. It exits with 1 if a target is missed.
"""

import argparse
import json
import shlex
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import pandas as pd

from transformerbench.errors import UserError
from transformerbench.study.encoders import curated_encoders
from transformerbench.study.models import ModelSettings
from transformerbench.study.pins import pin_model

COMMAND = [sys.executable, "-P", "-c", "from transformerbench.cli.main import main; main()"]
BANKING = "tables/banking77.csv", "messy/banking_multiline.csv"
MINUTES = 10


class Case(NamedTuple):
    table: str
    test: str | None = None
    least_accuracy: float = 0  # on the test file if there is one, and else out of fold


CASES = {
    "banking": Case(*BANKING, least_accuracy=0.93),
    "sentiment": Case("tables/sentiment_sentences.csv", least_accuracy=0.955),
    "fake-news": Case("tables/fake_news_filipino.csv"),
    "newsgroups": Case("tables/newsgroups_sample.csv"),
}


def command(folder: Path, *words: object) -> None:
    with (folder / "output.txt").open("a", encoding="utf-8") as log:
        subprocess.run([*COMMAND, *map(str, words)], cwd=folder, stdout=log, stderr=log, check=True)


def table(folder: Path, name: str) -> pd.DataFrame:
    return pd.read_csv(folder / "results" / "tables" / f"{name}.csv")


def init_and_run(folder: Path, *options: object) -> tuple[float, dict]:
    """Prints the verdict and the choices. Returns the minutes that it took, and the answer."""
    start = time.monotonic()
    command(folder, "init", *options)
    command(folder, "run")
    minutes = (time.monotonic() - start) / 60
    (answer,) = json.loads((folder / "results" / "summary.json").read_bytes())["answers"]
    print(f"{minutes:.1f} minutes. {answer['verdict']}")
    choices = table(folder, "choices").drop_duplicates(["model", "method"]).dropna(axis=1)
    shown = ["model", "method", "training", "accuracy", "f1", "f1_micro", "spearman", "rmse"]
    print(choices.filter(shown).to_string(index=False), flush=True)
    return minutes, answer


def labelled(folder: Path, answer: dict, table: Path) -> Path:
    """By page one's command."""
    words = shlex.split(answer["command"])[1:]
    command(folder, *(table if word == "new.csv" else word for word in words))
    return folder / "labelled.csv"


def download_encoders() -> None:
    for encoder in curated_encoders():
        with suppress(UserError):
            pin = pin_model(ModelSettings(source=encoder.source), {})
            pin.for_output("embeddings").fetch(weights=True)


def run_case(case: Case, data: Path, folder: Path) -> dict[str, bool]:
    """Prints its figures, and returns whether each target holds."""
    test = ["--test", data / case.test] if case.test else []
    minutes, answer = init_and_run(folder, data / case.table, "--minutes", MINUTES, *test)
    accuracy, metric = answer["values"]["accuracy"], answer["metric"]
    tfidf = table(folder, "floors").set_index("floor").loc["TF-IDF"]
    targets = {
        f"it ends within {MINUTES} minutes": minutes <= MINUTES,
        "a model is saved": bool(answer["saved_model"]),
        "it scores at least as well as TF-IDF": answer["values"][metric] >= tfidf[metric],
    }
    if case.test:
        rows = pd.read_csv(labelled(folder, answer, data / case.test))
        right = rows["predicted"] == rows["category"]
        accuracy, reported = right.mean(), table(folder, "test_scores").iloc[0]
        answered = ~rows["unsure"]
        print(
            f"Test file: {accuracy:.2%}. At the threshold of {reported['threshold']}, "
            f"{right[answered].mean():.2%} are right of the {answered.mean():.2%} answered."
        )
        targets |= {
            "predict gives the report's score": abs(accuracy - reported["accuracy"]) < 1e-9,
            "the threshold gives 96%": right[answered].mean() >= 0.96,
            "the threshold answers 85%": answered.mean() >= 0.85,
        }
    if case.least_accuracy:
        targets[f"it reaches {case.least_accuracy:.1%}"] = accuracy >= case.least_accuracy
    for claim in answer["claims"]:
        if "Fine-tuning" in claim["text"]:
            print(claim["text"][claim["text"].index("Fine-tuning") :])
    return targets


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
            targets = run_case(CASES[name], given.data.resolve(), folder)
            missed += [f"{name}: {target}" for target, holds in targets.items() if not holds]
    print("\n".join(f"MISSED {target}" for target in missed) or "All targets hold.")
    sys.exit(bool(missed))


if __name__ == "__main__":
    main()
