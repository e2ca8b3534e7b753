"""Planning 1,000 jobs, and a rerun with nothing to do, against an empty Snakefile's start-up."""

import argparse
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import yaml

from transformerbench.storage.files import WORKFLOW

ROUNDS = 5
PLANNING_TARGET, RERUN_TARGET = 5, 2
STUDY = {
    "device": "cpu",
    "models": ["google/bert_uncased_L-2_H-128_A-2"],
    "datasets": [
        {
            "path": str(WORKFLOW / "datasets" / "synthetic_reviews.csv"),
            "text": "text",
            "label": "label",
        }
    ],
    "finetune": {
        "engines": ["padded"],
        "batch_sizes": [4, 8, 16, 32, 64],
        "learning_rates": [n * 1e-5 for n in range(1, 11)],
        "epochs": [1, 2, 3, 4],
    },
}


def run(snakefile: Path, folder: Path, *options: str) -> tuple[float, str]:
    command = [sys.executable, "-P", "-m", "snakemake", "-s", snakefile, "--cores=1", *options]
    start = time.perf_counter()
    done = subprocess.run(command, cwd=folder, check=True, capture_output=True, text=True)
    return time.perf_counter() - start, done.stdout + done.stderr


def ratio(what: str, empty: Path, folder: Path, *options: str) -> float:
    works = [(empty, empty.parent, "--dry-run"), (WORKFLOW / "Snakefile", folder, *options)]
    rounds = [[run(*work)[0] for work in works] for _ in range(ROUNDS)]
    bare, full = map(statistics.median, zip(*rounds, strict=True))
    print(f"{what}: {full:.2f} s, and {bare:.2f} s when empty: {full / bare:.2f} times")
    return full / bare


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("finished", type=Path, help="the folder of a study that has been run")
    finished = parser.parse_args().finished
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        (folder / "config.yaml").write_text(yaml.safe_dump(STUDY), "utf-8")
        (empty := folder / "Empty").write_text("rule all:\n    input: []\n", "utf-8")
        # This also pins the model.
        assert run(WORKFLOW / "Snakefile", folder, "--dry-run")[1].count("finetune: ") == 1000
        assert "Nothing to be done" in run(WORKFLOW / "Snakefile", finished, "--dry-run")[1]
        planning = ratio("A dry run of 1,000 folds", empty, folder, "--dry-run")
        rerun = ratio("A rerun with nothing to do", empty, finished)
    if planning > PLANNING_TARGET or rerun > RERUN_TARGET:
        sys.exit("A target was missed.")


if __name__ == "__main__":
    main()
