"""Running the commands as a user would, for the benchmarks of whole studies."""

import json
import os
import shlex
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

import pandas as pd

from transformerbench.errors import UserError
from transformerbench.study.encoders import curated_encoders
from transformerbench.study.models import ModelSettings
from transformerbench.study.pins import pin_model

COMMAND = [sys.executable, "-P", "-c", "from transformerbench.cli.main import main; main()"]
BANKING = "tables/banking77.csv", "messy/banking_multiline.csv"
MINUTES = 10
# Users have the package's bytecode. Without it, every job would compile the package again.
os.environ.pop("PYTHONDONTWRITEBYTECODE", None)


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
