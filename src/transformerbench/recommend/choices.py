"""Every measured way to train and serve a model on one dataset, with what it would take."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from transformerbench.classify.metrics import BINARY_SCORES, ScoreColumns, main_scores
from transformerbench.classify.ranking import Merit
from transformerbench.jobs.rows import grouped
from transformerbench.recommend.classifiers import ScoredClassifier
from transformerbench.recommend.evidence import Evidence, Requirements
from transformerbench.recommend.inference_rows import (
    LatencyRow,
    ScoredServing,
    ServedRow,
    TimedRow,
    where,
)

SCORE_LIMITS = {"min_accuracy", "min_f1", "min_spearman", "max_rmse"}
CUT_OFF_LIMITS = {"min_precision", "min_recall"}
QUALITY_LIMITS = SCORE_LIMITS | CUT_OFF_LIMITS
EXPENSES = ("latency_ms", "memory_mib", "training_memory_mib", "seconds", "cost")


@dataclass(eq=False)
class Choice:
    """A way to train a classifier, a setting to serve it with, or both, on one device."""

    training: ScoredClassifier | None
    serving: TimedRow | None
    scored: ScoredServing | None = None  # the serving setting, tried on a fold
    price: float | None = None  # of an hour on its device
    values: dict[str, float | None] = field(default_factory=dict)  # `None` if not measured
    misses: dict[str, float] = field(default_factory=dict)  # as a share of each limit

    @property
    def row(self) -> ScoredClassifier | TimedRow:
        row = self.training or self.serving
        assert row
        return row

    @property
    def scores(self) -> ScoreColumns:
        """As served."""
        return main_scores(self.values)

    @property
    def merit(self) -> Merit:
        """As served, by the dataset's metric. Only a choice with training has one."""
        assert self.training
        return Merit(self.training.learned, self.values[self.training.metric] or 0.0)

    @property
    def rows_per_s(self) -> float | None:
        """As served, if that was timed."""
        timed = self.serving or (self.training.speed if self.training else None)
        return timed.rows_per_s if timed else None

    @property
    def settings(self) -> dict[str, Any] | None:
        """How it is served, if that was timed or is not fp32."""
        if self.serving:
            return self.serving.settings
        speed = self.training.speed if self.training else None
        return (
            {"engine": speed.engine, "dtype": speed.dtype}
            if speed and speed.dtype != "fp32"
            else None
        )

    @property
    def place(self) -> tuple[str, str]:
        return self.row.machine, self.row.device

    def cost(self, seconds: float) -> float | None:
        return None if self.price is None else self.price * seconds / 3600

    def lost(self, metric: str) -> float:
        """Through its serving setting."""
        return self.training.score_by(metric) - self.scores.score_by(metric) if self.training else 0

    @property
    def identity(self) -> tuple[object, ...]:
        """What decides its accuracy, wherever it runs."""
        return self.training.identity if self.training else (self.row.model,)


def choices_of(
    classifiers: Sequence[ScoredClassifier], evidence: Evidence, required: Requirements
) -> list[Choice]:
    """If there are classifiers, only they are choices."""
    timed = [row for row in evidence.every(TimedRow) if row.eligible]
    choices = [Choice(None, row) for row in timed]
    if classifiers:  # those that collapsed or diverged are left out, unless all of them did
        sound = [row for row in classifiers if row.is_sound] or classifiers
        choices = _trained_choices(sound, timed, evidence.every(ServedRow))
    latencies = {(row.output_key, row.threads): row.p50_ms for row in evidence.every(LatencyRow)}
    for choice in choices:
        choice.price = evidence.prices.get(choice.place)
        choice.values = _values(choice)
        own = choice.training.speed if choice.training else None
        if serving := choice.serving:
            is_own = own and (own.engine, own.dtype) == (serving.engine, serving.dtype)
            known = own.latency_ms if own and is_own else None
            latency = latencies.get((serving.output_key, serving.threads))
            choice.values["latency_ms"] = latency or known
        elif own:
            choice.values["latency_ms"] = own.latency_ms
        elif timed:  # the other choices pay for serving, so this one must not look cheaper
            choice.values |= {"seconds": None, "cost": None}
        checked = applicable(required, choice.training)
        choice.misses = misses(choice.values, checked)
        if choice.training and not choice.training.learned:  # then no requirement counts as met
            choice.misses = dict.fromkeys(checked, 0.0) | choice.misses
    return choices


def _trained_choices(
    trained: Sequence[ScoredClassifier], timed: list[TimedRow], served: list[ServedRow]
) -> list[Choice]:
    """Each classifier with each safe serving setting of its model, or alone if there is none."""
    choices = []
    for same in grouped(trained, where):
        own = [row for row in timed if where(row) == where(same[0])]
        for training in same:
            method, safe = training.method, []
            checked = {row.output_key: row for row in served if row.method == method.name}
            # `inference` truncates the texts that such a classifier reads in pieces.
            for serving in () if training.evaluation.long_share else own:
                speed, score = training.speed, checked.get(serving.output_key)
                if not method.can_serve(serving.max_length, serving.paired):
                    continue
                if speed and speed.dtype != "fp32" and speed.is_like(serving.engine, serving.dtype):
                    safe.append(Choice(training, serving))
                elif training.needs and (
                    serving.agreement is not None or (speed and speed.dtype != "fp32")
                ):
                    continue  # the cut-off was set on other outputs
                elif _is_safe(serving, score):
                    scored = score if isinstance(score, ScoredServing) else None
                    safe.append(Choice(training, serving, scored))
            choices += safe or [Choice(training, None)]
    return choices


def _is_safe(serving: TimedRow, score: ServedRow | None) -> bool:
    """A setting that changes the outputs is served only if a fold has been scored with it."""
    status = score.status if score and score.trained else "skipped"
    return status == "ok" or (status == "skipped" and serving.agreement is None)


def _values(choice: Choice) -> dict[str, float | None]:
    training, serving, scored = choice.training, choice.serving, choice.scored
    values = (training or ScoreColumns()).scores | dict.fromkeys(EXPENSES)
    values |= {name: getattr(training, name, None) for name in BINARY_SCORES}
    seconds = paid_seconds = serving.file_seconds if serving else 0
    if training:
        if training.speed and not serving:
            seconds = paid_seconds = training.labelled_rows / training.speed.rows_per_s
        seconds += training.file_seconds
        paid_seconds += training.file_seconds * training.devices_billed
        values["memory_mib"] = values["training_memory_mib"] = training.evaluation.peak_mib
        for name, score in training.scores.items():
            if scored and score is not None:  # a gain on one fold is luck, but a loss may be real
                change = scored.score_by(name) - scored.as_trained.score_by(name)
                values[name] = score + (max(0, change) if name == "rmse" else min(0, change))
    if serving:
        values["memory_mib"] = serving.peak_mib
    return values | {"seconds": seconds, "cost": choice.cost(paid_seconds)}


def limited_by(key: str) -> str:
    return key.partition("_")[2] + "_binary" * (key in CUT_OFF_LIMITS)


def applicable(required: Requirements, training: ScoredClassifier | None) -> Requirements:
    """Without the limits on scores that the dataset's task does not have."""
    own = training.task.shown if training else ()
    lacking = {key for key in SCORE_LIMITS if limited_by(key) not in own}
    lacking |= set() if training and training.positive else CUT_OFF_LIMITS
    lacking |= set() if training else {"max_training_memory_mib"}
    return {key: limit for key, limit in required.items() if key not in lacking}


def misses(values: Mapping[str, float | None], required: Requirements) -> dict[str, float]:
    """By how much each limit is missed. A value that was not measured misses by infinity."""
    found = {}
    for key, limit in required.items():
        if (value := values[limited_by(key)]) is None:
            gap = math.inf
        else:
            gap = limit - value if key.startswith("min") else value - limit
        if gap > 1e-12:
            found[key] = gap / (limit or 1)
    return found
