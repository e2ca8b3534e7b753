"""The scores of each fold and configuration. A class that is never predicted has precision 0."""

import math
from collections import Counter
from collections.abc import Iterator, Sequence
from operator import itemgetter
from statistics import fmean
from typing import Any

from transformerbench.experiments.finetune.records import EngineChoice, Fold
from transformerbench.measure.statistics import (
    effective_rows,
    fold_difference,
    geometric_mean,
    wilson,
)
from transformerbench.pipeline.manifest import Manifest
from transformerbench.pipeline.records import read_record
from transformerbench.recommend.accuracy import AXES, held_out_ratio
from transformerbench.reporting.tables import OUTCOME, SUBJECT, Row, grouped, results
from transformerbench.reporting.telemetry import Energy, energy_of, summarise, total_energy

MACRO = ["accuracy", "precision", "recall", "f1"]
BINARY = ["positive", "precision_binary", "recall_binary", "f1_binary"]
POOLED = [
    *(
        "folds",
        "train_rows",
        "held_out_rows",
        "effective_rows",
        "train_seconds",
        "train_seconds_low",
    ),
    *("train_seconds_high", *MACRO, *BINARY, "accuracy_low", "accuracy_high"),
    *(f"{score}_mean{end}" for score in ("accuracy", "f1") for end in ("", "_low", "_high")),
]
CLASS_SCORES = ["label", "rows", "precision", "recall", "f1"]
CONFIGURATION = [*SUBJECT, *AXES, "configuration"]
AROUND = [
    f"{name}_{when}_{unit}"
    for name, unit in [("host_memory", "mib"), ("gpu_memory", "mib"), ("gpu_busy", "share")]
    for when in ("before", "after")
]
FOLDS = [
    *(*CONFIGURATION, "fold", "threads", "train_rows", "held_out_rows", "train_seconds"),
    *(*MACRO, "loss", *BINARY, "evaluate_seconds", "train_tokens", "tokens_per_s", "cut_rows"),
    *("peak_mib", "load_seconds", "first_call_seconds", "collapsed", "diverged", "resumes"),
    *("other_cores", "other_gpu_processes", *AROUND, *Energy._fields, *OUTCOME),
]
SUMMARY = [
    *(*CONFIGURATION, *POOLED, "labelled_rows", "majority_share", "loss", "evaluate_seconds"),
    *("tokens_per_s", "peak_mib", "gpu_energy_j", "cpu_energy_j", "efficient", "engine_chosen"),
    *("collapsed", "diverged", "status", "reason"),
]
CURVES = ["split", "epoch", "loss"]
CURVE_POINTS = 40
# Training has diverged if it ends this many times worse than both its start and a blind guess.
DIVERGED = 1.5


def metrics(
    truth: list[int], predicted: list[int], classes: list[str], positive: str | None
) -> Row:
    """Accuracy, macro averages and, for two classes, the scores of the positive one."""
    from sklearn import metrics as scores  # takes a second, which other studies need not pay

    macro = scores.precision_recall_fscore_support(
        truth, predicted, average="macro", zero_division=0
    )
    values = [scores.accuracy_score(truth, predicted), *macro[:3]]
    row: Row = dict(zip(MACRO, map(float, values), strict=True))
    if len(classes) == 2:
        own = class_scores(truth, predicted, classes)[
            classes.index(positive) if positive in classes else 1
        ]
        row |= dict(zip(BINARY, (own[key] for key in ("label", *MACRO[1:])), strict=True))
    return row


def class_scores(truth: list[int], predicted: list[int], classes: list[str]) -> list[Row]:
    from sklearn.metrics import precision_recall_fscore_support

    labels = range(len(classes))
    *scores, rows = precision_recall_fscore_support(
        truth, predicted, labels=labels, zero_division=0
    )
    columns = [classes, rows.astype(int).tolist(), *(each.tolist() for each in scores)]
    return [dict(zip(CLASS_SCORES, row, strict=True)) for row in zip(*columns, strict=True)]


def confusion(row: Row) -> list[Row]:
    """The cells that are not empty."""
    counts = Counter(zip(row["truth"], row["predicted"], strict=True))
    return [
        {"label": row["classes"][truth], "predicted": row["classes"][predicted], "rows": rows}
        for (truth, predicted), rows in sorted(counts.items())
    ]


def pool(folds: Sequence[Row]) -> Row:
    """The scores of all folds' predictions together, and the means over the folds."""
    joined = {
        key: [v for fold in folds for v in fold[key]] for key in ("truth", "predicted", "clusters")
    }
    first = folds[0]
    row: Row = joined | metrics(
        joined["truth"], joined["predicted"], first["classes"], first.get("positive")
    )
    row["right"] = [int(t == p) for t, p in zip(row["truth"], row["predicted"], strict=True)]
    row["effective_rows"] = effective_rows(row["right"], row["clusters"])
    row["accuracy_low"], row["accuracy_high"] = wilson(row["accuracy"], row["effective_rows"])
    for score in ("accuracy", "f1"):
        # Folds can agree by chance, but no mean is surer than its rows allow.
        rows = row["effective_rows"]
        least = max(row[score] * (1 - row[score]), 1 / rows) / rows
        mean, low, high, _ = fold_difference(
            [f[score] for f in folds], held_out_ratio(folds), least
        )
        row |= {
            f"{score}_mean": mean,
            f"{score}_mean_low": max(0, low),
            f"{score}_mean_high": min(1, high),
        }
    seconds = geometric_mean([fold["train_seconds"] for fold in folds])
    return row | {
        "by_fold": folds,
        "classes": first["classes"],
        "folds": len(folds),
        "train_rows": round(fmean(fold["train_rows"] for fold in folds)),
        "held_out_rows": len(joined["truth"]),
        **dict(
            zip(["train_seconds", "train_seconds_low", "train_seconds_high"], seconds, strict=True)
        ),
    }


def fold_rows(manifest: Manifest) -> list[Row]:
    rows = []
    for entry, row, fold in results(manifest, "finetune", Fold):
        row |= (
            dict.fromkeys(AXES)
            | entry.settings
            | {"threads": manifest.threads, "asked": entry.settings["engine"]}
        )
        if fold:
            row |= fold.model_dump(exclude={"course"}, exclude_none=True) | {
                "held_out_rows": len(fold.truth)
            }
            row |= summarise(row["telemetry"], entry.device) | _trained(fold, row["epochs"])
            row |= {"other_gpu_processes": fold.other_gpu_processes}
        if fold and fold.status == "ok":
            positive = manifest.positives.get(row["dataset"])
            row |= metrics(fold.truth, fold.predicted, fold.classes, positive)
            row["collapsed"] = len(set(fold.predicted)) == 1 < len(set(fold.truth))
        for path in entry.needs:
            if path.parent.name == "choose" and path.exists():
                choice = read_record(path, EngineChoice).result
                row |= {"engine_chosen": choice.why or None} | (
                    {} if fold else {"engine": choice.engine}
                )
        rows.append(row)
    keys = ["device", "model", "asked", *AXES[1:]]
    setting = itemgetter(*keys)
    for of_dataset in grouped(rows, itemgetter("dataset")):
        for number, same in enumerate(grouped(of_dataset, setting), 1):
            for row in same:
                row["configuration"] = number
    return rows


def _trained(fold: Fold, epochs: int) -> Row:
    if not (course := fold.course):
        return Energy()._asdict()
    losses = course.step_losses
    row = (
        course.model_dump(exclude={"metered"})
        | total_energy(list(map(energy_of, course.metered)))._asdict()
    )
    if None in losses[-1:] or None in course.held_out_losses:
        row["diverged"] = True
    elif finite := [loss for loss in losses if loss is not None]:
        end = fmean(finite[-max(3, len(finite) // 10) :])
        row["diverged"] = end > DIVERGED * max(finite[0], math.log(len(fold.classes)))
    if fold.status == "ok" and fold.train_tokens:
        row["tokens_per_s"] = fold.train_tokens * epochs / course.train_seconds
    return row


def curve(fold: Row) -> Iterator[Row]:
    """Training loss as the mean of each stretch of steps, and held-out loss after each epoch."""
    losses = fold.get("step_losses", [])
    steps = math.ceil(
        fold.get("train_rows", 0) / (fold["batch_size"] * (fold["accumulation_steps"] or 1))
    )
    stride = math.ceil(len(losses) / CURVE_POINTS) or 1
    for start in range(0, len(losses), stride):
        part = losses[start : start + stride]
        loss = None if None in part else fmean(part)
        yield {"split": "train", "epoch": (start + len(part)) / steps, "loss": loss}
    for epoch, loss in enumerate(fold.get("held_out_losses", []), 1):
        yield {"split": "held_out", "epoch": epoch, "loss": loss}


def configuration_rows(folds: list[Row]) -> list[Row]:
    rows = [_configuration(same) for same in grouped(folds, itemgetter("dataset", "configuration"))]
    for scored in grouped((row for row in rows if row["status"] == "ok"), itemgetter("dataset")):
        best = -1.0
        for row in sorted(scored, key=lambda row: (row["train_seconds"], -row["accuracy"])):
            row["efficient"] = row["accuracy"] > best and not (row["collapsed"] or row["diverged"])
            best = row["accuracy"] if row["efficient"] else best
    return rows


def _configuration(folds: list[Row]) -> Row:
    row: Row = {
        column: folds[0].get(column) for column in [*CONFIGURATION, "folds", "engine_chosen"]
    }
    # A score without the folds that went wrong would flatter the configuration.
    if bad := next((fold for fold in folds if fold["status"] != "ok"), None):
        return row | {"status": bad["status"], "reason": f"fold {bad['fold']}: {bad['reason']}"}
    row |= pool(folds) | {"status": "ok", "labelled_rows": folds[0]["labelled_rows"]}
    row |= {flag: any(fold.get(flag) for fold in folds) for flag in ("collapsed", "diverged")}
    for column in ("evaluate_seconds", "tokens_per_s", "peak_mib", "gpu_energy_j", "cpu_energy_j"):
        values: list[Any] = [fold.get(column) for fold in folds]
        if None not in values:
            row[column] = max(values) if column == "peak_mib" else fmean(values)
    return row | {
        "majority_share": max(Counter(row["truth"]).values()) / row["held_out_rows"],
        "loss": fmean([fold["loss"] for fold in folds], [fold["held_out_rows"] for fold in folds]),
    }
