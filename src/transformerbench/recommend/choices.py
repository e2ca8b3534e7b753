"""Every measured way to train and serve a model on one dataset, ranked."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from transformerbench.classify.ranking import Merit
from transformerbench.jobs.rows import grouped
from transformerbench.recommend.evidence import Evidence, only
from transformerbench.recommend.inference_rows import ScoredServing, ServedRow, TimedRow, where
from transformerbench.recommend.significance import TIE, against_the_best
from transformerbench.recommend.training_rows import ScoreColumns, ScoredConfiguration, ScoredLinear
from transformerbench.wording import duration, figure, money, percent

Requirements = Mapping[str, float]  # the study's section of that name
Prices = Mapping[tuple[str, str], float]  # of an hour, by machine and device


class Limit(NamedTuple):
    """What one key of `requirements` limits."""

    quantity: str  # a key of `Choice.values`
    name: str
    shown: Callable[[float], str]


LIMITS = {
    "min_accuracy": Limit("accuracy", "accuracy", percent),
    "min_f1": Limit("f1", "F1", figure),
    "min_spearman": Limit("spearman", "Spearman", figure),
    "max_rmse": Limit("rmse", "RMSE", figure),
    "max_latency_ms": Limit("latency_ms", "latency", lambda ms: duration(ms / 1e3)),
    "max_memory_mib": Limit("memory_mib", "memory", lambda mib: f"{mib:,.0f} MiB"),
    "max_training_memory_mib": Limit(
        "training_memory_mib", "training memory", lambda mib: f"{mib:,.0f} MiB"
    ),
    "max_seconds": Limit("seconds", "time", duration),
    "max_cost": Limit("cost", "cost", money),
}
SCORE_LIMITS = {"min_accuracy", "min_f1", "min_spearman", "max_rmse"}


@dataclass(eq=False)
class Choice:
    """A way to train a classifier, a setting to serve it with, or both, on one device."""

    training: ScoredConfiguration | None
    serving: TimedRow | None
    scored: ScoredServing | None = None  # the serving setting, tried on a fold
    values: dict[str, float | None] = field(default_factory=dict)  # `None` if not measured
    misses: dict[str, float] = field(default_factory=dict)  # as a share of each limit

    @property
    def row(self) -> ScoredConfiguration | TimedRow:
        row = self.training or self.serving
        assert row
        return row

    @property
    def scores(self) -> ScoreColumns:
        """As served."""
        return ScoreColumns.of(self.values)

    @property
    def merit(self) -> Merit:
        """As served, by the dataset's metric. Only a choice with training has one."""
        assert self.training
        return Merit(self.training.learned, self.scores.score_by(self.training.metric))

    @property
    def rows_per_s(self) -> float | None:
        """As served, if that was timed."""
        if self.serving:
            return self.serving.rows_per_s
        return self.training.speed.rows_per_s if isinstance(self.training, ScoredLinear) else None

    def lost(self, metric: str) -> float:
        """Through its serving setting."""
        return self.training.score_by(metric) - self.scores.score_by(metric) if self.training else 0

    @property
    def recipe(self) -> tuple[object, ...]:
        """What decides its accuracy, wherever it runs."""
        return self.training.recipe if self.training else (self.row.model,)


def choices_of(evidence: Evidence, prices: Prices, required: Requirements) -> list[Choice]:
    """If any classifier was trained, only classifiers are choices."""
    trained = [*only(ScoredConfiguration, evidence.configurations), *evidence.linear]
    # Configurations that collapsed or diverged are left out, unless all of them did.
    trained = [row for row in trained if not (row.collapsed or row.diverged)] or trained
    timed = [row for row in only(TimedRow, evidence.inference) if row.eligible]
    if trained:
        choices = _trained_choices(trained, timed, evidence.served)
    else:
        choices = [Choice(None, row) for row in timed]
    latencies = {(row.output_key, row.threads): row.p50_ms for row in evidence.latency}
    for choice in choices:
        choice.values = _values(choice, prices.get((choice.row.machine, choice.row.device)))
        screened = choice.training.speed if isinstance(choice.training, ScoredLinear) else None
        if serving := choice.serving:
            latency = latencies.get((serving.output_key, serving.threads))
            same_engine = screened and screened.engine == serving.engine
            known = screened.latency_ms if screened and same_engine else None
            choice.values["latency_ms"] = latency or known
        elif screened:
            choice.values["latency_ms"] = screened.latency_ms
        elif timed:  # the other choices pay for serving, so this one must not look cheaper
            choice.values |= {"seconds": None, "cost": None}
        choice.misses = misses(choice.values, applicable(required, choice.training))
        if choice.training and not choice.training.learned:  # then no requirement counts as met
            choice.misses = (
                dict.fromkeys(applicable(required, choice.training), 0.0) | choice.misses
            )
    return choices


def _trained_choices(
    trained: list[ScoredConfiguration], timed: list[TimedRow], served: list[ServedRow]
) -> list[Choice]:
    """Each configuration with each safe serving setting of its model, or alone if there is none."""
    choices = []
    for same in grouped(trained, where):
        own = [row for row in timed if where(row) == where(same[0])]
        for training in same:
            checked = {row.output_key: row for row in served if row.method == training.method}
            possible = own
            if isinstance(training, ScoredLinear):
                possible = [row for row in own if not row.max_length]
                possible = [] if training.paired else possible  # inference joins a pair's texts
            safe = [row for row in possible if _is_safe(row, checked.get(row.output_key))]
            if not safe:
                choices.append(Choice(training, None))
            for serving in safe:
                score = checked.get(serving.output_key)
                scored = score if isinstance(score, ScoredServing) else None
                choices.append(Choice(training, serving, scored))
    return choices


def _is_safe(serving: TimedRow, score: ServedRow | None) -> bool:
    """A setting that changes the outputs is served only if a fold has been scored with it."""
    status = score.status if score and score.trained else "skipped"
    return status == "ok" or (status == "skipped" and serving.agreement is None)


def _values(choice: Choice, price: float | None) -> dict[str, float | None]:
    training, serving, scored = choice.training, choice.serving, choice.scored
    values: dict[str, float | None] = dict.fromkeys(limit.quantity for limit in LIMITS.values())
    values |= ScoreColumns().scores
    values["memory_mib"] = (serving or choice.row).peak_mib
    seconds = paid_seconds = serving.file_seconds if serving else 0
    if isinstance(training, ScoredLinear) and not serving:
        seconds = paid_seconds = training.labelled_rows / training.speed.rows_per_s
    if training:
        seconds += training.file_seconds
        paid_seconds += training.file_seconds * training.devices_billed
        values["training_memory_mib"] = training.peak_mib
        values |= training.scores
        for name, score in training.scores.items():
            if scored and score is not None:  # a gain on one fold is luck, but a loss may be real
                change = scored.score_by(name) - scored.as_trained.score_by(name)
                values[name] = score + (max(0, change) if name == "rmse" else min(0, change))
    values["seconds"] = seconds
    values["cost"] = None if price is None else price * paid_seconds / 3600
    return values


def applicable(required: Requirements, training: ScoredConfiguration | None) -> Requirements:
    """Without the limits on scores that the dataset's task does not have."""
    own = training.task.shown if training else ()
    lacking = {key for key in SCORE_LIMITS if LIMITS[key].quantity not in own}
    lacking |= set() if training else {"max_training_memory_mib"}
    return {key: limit for key, limit in required.items() if key not in lacking}


def misses(values: Mapping[str, float | None], required: Requirements) -> dict[str, float]:
    """By how much each limit is missed. A value that was not measured misses by infinity."""
    found = {}
    for key, limit in required.items():
        if (value := values[LIMITS[key].quantity]) is None:
            gap = math.inf
        else:
            gap = limit - value if key.startswith("min") else value - limit
        if gap > 1e-12:
            found[key] = gap / (limit or 1)
    return found


def ranked(choices: list[Choice], required: Requirements) -> list[Choice]:
    """The winner comes first. Page one, `save` and `export` all take it from here."""
    if not choices or not choices[0].training:
        return sorted(choices, key=lambda choice: (_shortfall(choice), _expense(choice)))
    if SCORE_LIMITS & applicable(required, choices[0].training).keys():
        return sorted(choices, key=lambda choice: (_standing(choice), _expense(choice)))
    # Without a minimum, the score comes first: the best recipe wins, or a cheaper one that ties.
    least = min(map(_standing, choices))
    closest = [choice for choice in choices if _standing(choice) == least]
    best = _best(closest)
    assert best.training
    trainings = list({id(c.training): c.training for c in closest if c.training}.values())
    if best.training.method == "frozen":
        trainings = [training for training in trainings if training.method != "fine-tuned"]
    tests = against_the_best(best.training, trainings, best.training.metric)
    pairs = zip(trainings, tests, strict=True)
    tied = {best.recipe} | {training.recipe for training, test in pairs if test.verdict == "tie"}

    def order(choice: Choice) -> tuple[tuple[bool, int, float], bool, float, tuple[float, ...]]:
        behind = best.merit.score - choice.merit.score
        as_good = choice.recipe in tied and behind <= TIE
        return _standing(choice), not as_good, 0 if as_good else behind, _expense(choice)

    return sorted(choices, key=order)


def _best(choices: list[Choice]) -> Choice:
    """Fine-tuning must earn its place against a frozen encoder.

    Its saved model is a new training run, which can turn out worse than the folds did. A frozen
    encoder's head has no such chance in it.
    """
    best = max(choices, key=lambda choice: choice.merit)
    frozen = [
        choice for choice in choices if choice.training and choice.training.method == "frozen"
    ]
    steady = max(frozen, key=lambda choice: choice.merit, default=best)
    assert best.training and steady.training
    if best.training.method != "fine-tuned" or best.merit.score - steady.merit.score > TIE:
        return best
    (test,) = against_the_best(best.training, [steady.training], best.training.metric)
    return best if test.difference_low > 0 else steady


def _standing(choice: Choice) -> tuple[bool, int, float]:
    """A classifier that has learned nothing comes after all that have."""
    return not choice.merit.learned, *_shortfall(choice)


def _shortfall(choice: Choice) -> tuple[int, float]:
    """How many required values are unknown, and then how far the known ones miss."""
    gaps = choice.misses.values()
    return sum(map(math.isinf, gaps)), sum(filter(math.isfinite, gaps))


def _expense(choice: Choice) -> tuple[float, ...]:
    """Cost, if it is known, and then time. Training time orders those that were not served.

    A setting that changes the outputs for no proven gain comes after all others. Serving is taken
    without the drift between the models' jobs.
    """
    unproven = bool(choice.serving and choice.serving.is_unproven)
    cost, seconds = choice.values["cost"], choice.values["seconds"]
    if seconds is None:
        return unproven, math.inf, math.inf, choice.row.file_seconds
    serving = choice.serving
    steady = seconds - serving.file_seconds * (1 - 1 / serving.drift) if serving else seconds
    return unproven, math.inf if cost is None else cost * steady / seconds, steady, 0
