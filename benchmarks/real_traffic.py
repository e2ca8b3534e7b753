"""Whether the confidence and its threshold hold on texts that are unlike the training rows.

Give the folder that holds suite/, tables/ and messy/. The test files of sofmattress and curekart
are chatbots' real messages, of which many are out of scope. Each study screens the curated
encoders. It exits with 1 if a target is missed.
"""

import argparse
import json
import sys
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.metrics import roc_auc_score

from runs import BANKING, command

NONE = "NO_NODES_DETECTED"
DRAWS, REAL_ROWS, TARGET = 10, 200, 0.9


def study(folder: Path, dataset: dict, **keys: object) -> None:
    settings = {"datasets": [{"name": "d", **dataset}], "screen": {}, **keys}
    (folder / "config.yaml").write_text(json.dumps(settings, default=str), "utf-8")
    command(folder, "run")


def predicted(folder: Path, table: Path, label: str = "label") -> pd.DataFrame:
    command(folder, "predict", "results/models/d", table, "-o", "predicted.csv")
    rows = pd.read_csv(folder / "predicted.csv")
    return rows.assign(right=rows["predicted"] == rows[label])


def winner(folder: Path) -> str:
    return json.loads((folder / "results" / "summary.json").read_bytes())["answers"][0]["model"]


def chatbot(name: str, data: Path, folder: Path, keys: dict) -> dict[str, bool]:
    train, test = (data / "suite" / f"{name}_{part}.csv.gz" for part in ("train", "test"))
    dataset = {"path": train, "text": "text", "label": "label", "none_label": NONE}
    study(folder, dataset, **keys)
    rows = predicted(folder, test)
    auc = roc_auc_score(rows["label"] != NONE, rows["confidence"])
    print(f"{name}: {winner(folder)} tells in-scope rows from the others at a ROC AUC of {auc:.3f}")
    real, found = pd.read_csv(test), []
    for seed in range(DRAWS):
        sample = real.sample(REAL_ROWS, random_state=seed)
        sample.to_csv(folder / "sample.csv", index=False)
        real.drop(sample.index).to_csv(folder / "rest.csv", index=False)
        study(folder, dataset | {"validation": "sample.csv"}, target_accuracy=TARGET, **keys)
        rows = predicted(folder, folder / "rest.csv")
        found.append(((~rows["unsure"]).mean(), rows["right"][~rows["unsure"]].mean()))
        print(f"  draw {seed}: {found[-1][0]:.1%} answered, {found[-1][1]:.1%} right", flush=True)
    coverage, accuracy = np.transpose(found)
    held, both = (accuracy >= TARGET).sum(), ((accuracy >= TARGET) & (coverage >= 0.2)).sum()
    print(f"  the target held in {held} draws, and in {both} with a fifth of the rows answered")
    print(f"  on average {coverage.mean():.1%} answered, {np.nanmean(accuracy):.1%} right")
    return {
        f"{name}: a ROC AUC of 0.86": auc >= 0.86,
        f"{name}: the target holds in 8 draws": held >= 8,
        f"{name}: a fifth of the rows are answered on average": coverage.mean() >= 0.2,
        f"{name}: both hold in 8 draws": both >= 8,
    }


def banking(data: Path, folder: Path, keys: dict) -> dict[str, bool]:
    train, test = (data / path for path in BANKING)
    study(folder, {"path": train, "text": "text", "label": "category"}, **keys)
    rows = predicted(folder, test, "category")
    bins = rows.groupby((10 * rows["confidence"]).astype(int))[["confidence", "right"]].sum()
    error = (bins["confidence"] - bins["right"]).abs().sum() / len(rows)
    coverage, accuracy = (~rows["unsure"]).mean(), rows["right"][~rows["unsure"]].mean()
    print(
        f"banking77: {winner(folder)} answers {coverage:.1%} of the test rows, {accuracy:.1%} of "
        f"them right. Its expected calibration error in ten bins is {error:.3f}"
    )
    return {
        "banking77: 85% answered at 96.5%": coverage >= 0.85 and accuracy >= 0.965,
        "banking77: a calibration error under 0.03": error < 0.03,
    }


def main() -> None:
    cases = ["sofmattress", "curekart", "banking77"]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--cases", nargs="+", choices=cases, default=cases)
    parser.add_argument("--model", help="the only encoder to try")
    given, targets = parser.parse_args(), {}
    data, keys = given.data.resolve(), {"models": [given.model]} if given.model else {}
    for name in given.cases:
        with tempfile.TemporaryDirectory() as folder:
            own = data, Path(folder), keys
            targets |= banking(*own) if name == "banking77" else chatbot(name, *own)
    for target, holds in targets.items():
        print("holds: " if holds else "MISSED:", target)
    sys.exit(not all(targets.values()))


if __name__ == "__main__":
    main()
