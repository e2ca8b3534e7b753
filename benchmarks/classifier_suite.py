"""`init` and `run` with no edits on twelve datasets, beside a colleague's script and SetFit.

Give the folder that holds suite/, tables/ and messy/. Every side is scored on the test rows whose
label occurs in training, by the metric that the study would choose. Macro F1 is over those rows'
classes. Exits with 1 if a target is missed. On two cores, our side takes about an hour.
"""

import argparse
import json
import sys
import tempfile
from math import isclose
from pathlib import Path
from statistics import mean, median
from typing import NamedTuple

import pandas as pd
from sklearn.metrics import accuracy_score, f1_score

import rivals
from runs import BANKING, MINUTES, download_encoders, init_and_run, labelled, table


class Case(NamedTuple):
    metric: str
    least: float = 0
    multilingual: bool = False
    text: tuple[str, ...] = ("text",)  # for the other sides; `init` finds its own
    label: str = "label"


CASES = {
    "banking77": Case("f1", 0.945, label="category"),
    **dict.fromkeys(("trec", "sst5", "curekart", "sofmattress"), Case("f1")),
    "issues": Case("accuracy"),
    **dict.fromkeys(("medical", "congress"), Case("f1")),
    **dict.fromkeys(("germeval", "tnews"), Case("accuracy", multilingual=True)),
    "films": Case("accuracy", 0.9),
    "nyt": Case("f1", 0.81, text=("Headline", "Abstract"), label="Popular"),
}
AVERAGED = list(CASES)[:10]
LEAST_MEAN, LEAST_AUC, MEDIAN_MINUTES = 0.76, 0.945, 5
RIVALS = {"colleague": rivals.colleague, "setfit": rivals.setfit}


def files_of(name: str, data: Path) -> list[Path]:
    suite = [f"suite/{name}_{part}.csv.gz" for part in ("train", "test")]
    return [data / path for path in (BANKING if name == "banking77" else suite)]


def read(path: Path) -> pd.DataFrame:
    return pd.read_csv(path, dtype=str, keep_default_na=False)


def ours(name: str, data: Path, folder: Path) -> tuple[list[str], dict]:
    """By page one's command."""
    (train, test), label = files_of(name, data), CASES[name].label
    folder.mkdir(parents=True)
    named = [] if label in ("label", "category") else ["--label", label]
    minutes, answer = init_and_run(folder, train, "--test", test, *named)
    facts = {"minutes": minutes, "winner": answer["model"], "method": answer["method"]}
    reported, rows = table(folder, "test_scores").iloc[0], read(labelled(folder, answer, test))
    facts["roc_auc"] = reported["roc_auc"]
    facts["as_reported"] = isclose(
        accuracy_score(rows[label], rows["predicted"]), reported["accuracy"]
    )
    return list(rows["predicted"]), facts


def measure(name: str, side: str, data: Path, folder: Path) -> dict:
    case, (train, test) = CASES[name], map(read, files_of(name, data))
    if side == "ours":
        predicted, facts = ours(name, data, folder / name)
    else:
        texts, new = (list(rows[[*case.text]].agg(" ".join, axis=1)) for rows in (train, test))
        given = texts, list(train[case.label]), new, case.metric, case.multilingual
        predicted, facts = RIVALS[side](*given), {}
    known = test[case.label].isin(train[case.label])
    both = test[case.label][known], pd.Series(predicted)[known]
    f1 = f1_score(*both, average="macro", labels=both[0].unique())
    score = f1 if case.metric == "f1" else accuracy_score(*both)
    return {side: score, **facts}


def missed(found: pd.DataFrame) -> list[str]:
    if "ours" not in found:
        return []
    targets = {
        f"the median run takes {MEDIAN_MINUTES} minutes": median(found["minutes"]) <= MEDIAN_MINUTES
    }
    if set(AVERAGED) <= set(found.index):
        targets[f"the mean is {LEAST_MEAN}"] = mean(found["ours"][AVERAGED]) >= LEAST_MEAN
    for name, row in found.iterrows():
        least = max(CASES[name].least, row.get("colleague", 0) - 0.01)
        targets[f"{name} reaches {least:.3f}"] = row["ours"] >= least
        targets[f"on {name}, predict gives the report's accuracy"] = row["as_reported"]
        targets[f"{name} ends within {MINUTES} minutes"] = row["minutes"] <= MINUTES
    if "nyt" in found.index:
        targets[f"nyt has a ROC AUC of {LEAST_AUC}"] = found["roc_auc"]["nyt"] >= LEAST_AUC
    return [target for target, holds in targets.items() if not holds]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--cases", nargs="+", choices=CASES, default=list(CASES))
    parser.add_argument("--sides", nargs="+", choices=["ours", *RIVALS], default=["ours", *RIVALS])
    parser.add_argument("--keep", type=Path, help="a folder for the results, to continue from")
    given = parser.parse_args()
    if "setfit" in given.sides and (why := rivals.why_no_setfit()):
        print(f"SetFit is left out: {why}")
        given.sides.remove("setfit")
    download_encoders()
    rows = {name: {"metric": CASES[name].metric} for name in given.cases}
    with tempfile.TemporaryDirectory() as scratch:
        (folder := (given.keep or Path(scratch)).resolve()).mkdir(exist_ok=True)
        for name, row in rows.items():
            for side in given.sides:
                if not (kept := folder / f"{name}-{side}.json").exists():
                    print(f"\n{name}, {side}", flush=True)
                    kept.write_text(json.dumps(measure(name, side, given.data.resolve(), folder)))
                row |= json.loads(kept.read_text())
    found = pd.DataFrame.from_dict(rows, orient="index")
    print(found.round(4).to_string())
    print(
        "Mean of the first ten:",
        found.filter(AVERAGED, axis=0)[given.sides].mean().round(4).to_dict(),
    )
    print("\n".join(f"MISSED {target}" for target in missed(found)) or "All targets hold.")
    sys.exit(bool(missed(found)))


if __name__ == "__main__":
    main()
