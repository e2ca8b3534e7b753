"""Whether the default study's `inference` section settles which model is faster, over ten runs.

DistilBERT does half of BERT's arithmetic for a token, and RoBERTa does the same as BERT. Every
engine and dtype is judged. Exits with 1 if a target is missed.
"""

import argparse
import csv
import subprocess
import sys
import tempfile
from collections import Counter, defaultdict
from collections.abc import Iterator
from pathlib import Path

import yaml

from transformerbench.storage.files import TABLES, WORKFLOW

MODELS = {
    "bert-base": "google-bert/bert-base-uncased",
    "roberta-base": "FacebookAI/roberta-base",
    "distilbert": "distilbert/distilbert-base-uncased",
}
NEAR = 0.15
# As shares of the runs.
FEWEST_FASTER, FEWEST_NEAR, MOST_DIFFERENT = 0.9, 0.8, 0.1


def default_inference() -> dict[str, object]:
    study = yaml.safe_load((WORKFLOW / "config.yaml").read_bytes())
    return {
        "models": [{"name": name, "source": source} for name, source in MODELS.items()],
        "datasets": [each | {"path": str(WORKFLOW / each["path"])} for each in study["datasets"]],
        "inference": study["inference"] | {"models": list(MODELS)},
    }


def comparisons(folder: Path) -> Iterator[dict[str, str]]:
    command = [Path(sys.executable).with_name("transformerbench"), "run"]
    command += ["--forcerun", "inference", "--until", "aggregate"]
    ended = subprocess.run(command, cwd=folder, capture_output=True, text=True, check=False)
    if ended.returncode:
        sys.exit(ended.stderr)
    with (folder / TABLES / "comparisons.csv").open(encoding="utf-8") as file:
        yield from (row for row in csv.DictReader(file) if row["kind"] == "per_token")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=10)
    runs = parser.parse_args().runs
    counts: dict[str, Counter[str]] = defaultdict(Counter)
    with tempfile.TemporaryDirectory() as name:
        Path(name, "config.yaml").write_text(yaml.safe_dump(default_inference()), "utf-8")
        for run in range(1, runs + 1):
            for row in comparisons(Path(name)):
                setting = f"{row['engine']}, {row['dtype']}"
                low, high = float(row["speedup_low"]), float(row["speedup_high"])
                print(f"{run}: {row['model']}, {setting}: {low:.2f} to {high:.2f}", flush=True)
                if row["model"] == "distilbert":
                    counts[setting]["faster"] += row["verdict"] == "faster"
                else:
                    counts[setting]["near"] += low >= 1 - NEAR and high <= 1 + NEAR
                    counts[setting]["different"] += row["verdict"] in ("faster", "slower")
    print(f"\nOf {runs} runs     DistilBERT faster   RoBERTa within 15%   RoBERTa different")
    for setting, own in counts.items():
        print(f"{setting:<14}{own['faster']:>19}{own['near']:>21}{own['different']:>20}")
    if any(
        own["faster"] < FEWEST_FASTER * runs
        or own["near"] < FEWEST_NEAR * runs
        or own["different"] > MOST_DIFFERENT * runs
        for own in counts.values()
    ):
        sys.exit("A target was missed.")


if __name__ == "__main__":
    main()
