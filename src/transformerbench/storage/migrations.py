"""Bringing what an earlier release stored into today's form. The files stay as they are.

A new field whose default is true of older results needs nothing here.
"""

from collections.abc import Callable
from typing import Any

Json = dict[str, Any]

FORMAT_VERSION = 2


def migrate(stored: Json) -> None:
    if stored["format_version"] == 1:
        if "entries" in stored:
            _manifest(stored)
        elif change := RESULTS.get(stored.get("spec", {}).get("step")):
            change(stored["result"])


def _manifest(manifest: Json) -> None:
    for entry in manifest["entries"]:
        if entry["step"] == "score":
            entry["settings"]["method"] = (
                "frozen" if "frozen" in entry["settings"] else "fine-tuned"
            )


def _floors(result: Json) -> None:
    """The folds of both baselines lay in one mapping."""
    tfidf = result["folds"].pop("TF-IDF")
    (name, result["constant"]), speed = result["folds"].popitem(), result.get("speed")
    solver = "ridge regression" if name == "mean value" else "logistic regression"
    has_svm = name == "majority class" and result.get("svm_for_classes")
    result["evaluation"] = {
        "method": "tfidf",
        "model": "TF-IDF",
        "training": "a linear SVM" if has_svm else solver,
        "classes": result["classes"],
        "labelled_rows": result.get("labelled_rows") or len(result["texts"]),
        "folds": tfidf,
        "curve": result.get("curve", []),
        "speed": speed,
        "peak_mib": speed and speed["peak_mib"],
    }


def _screen(result: Json) -> None:
    """An encoder had no evaluation, and its folds' times left out the embedding."""
    for model in (model for model in result["models"] if model["folds"]):
        for fold in model["folds"]:
            fold["train_seconds"] += fold["train_rows"] / model["speed"]["rows_per_s"]
        model["evaluation"] = {
            "method": "frozen",
            "model": model["name"],
            "training": "frozen, with a linear head",
            "peak_mib": model["speed"]["peak_mib"],
            **{key: result[key] for key in ("classes", "labelled_rows")},
            **{key: model[key] for key in ("folds", "curve", "speed", "truncated_share")},
        }


def _finetune(fold: Json) -> None:
    fold["train_seconds"] = (fold.get("course") or {}).get("train_seconds", 0)


def _score(result: Json) -> None:
    """These were part of its fold."""
    if fold := result.get("fold"):
        result["classes"] = fold["classes"]
        result["chosen"] = {"engine": fold["engine"], **fold.get("chosen", {})}


def _inference(result: Json) -> None:
    """The calibration workload was timed once for each process, and not around each pass."""
    for cell in result["candidates"]:
        by_process = zip(result["yardstick_seconds"], cell["pass_seconds"], strict=False)
        once = [[seconds] * len(passes) for seconds, passes in by_process]
        cell["calibration_seconds"] = cell.get("calibration_seconds") or once


RESULTS: dict[str, Callable[[Json], None]] = {
    "floors": _floors,
    "screen": _screen,
    "finetune": _finetune,
    "score": _score,
    "inference": _inference,
}
