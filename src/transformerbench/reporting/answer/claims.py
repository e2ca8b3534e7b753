"""The sentences about a choice, each with the warnings that apply to it."""

from collections.abc import Iterator, Sequence
from functools import partial

from transformerbench.jobs.manifest import Manifest, grid_words
from transformerbench.jobs.rows import JobRow
from transformerbench.measure.statistics import Estimate, verdict
from transformerbench.pipeline.summary import Claim
from transformerbench.recommend import speed
from transformerbench.recommend.choices import LIMITS, SCORE_LIMITS, Choice, Requirements
from transformerbench.recommend.evidence import Evidence, ProfileVerdict, only
from transformerbench.recommend.inference_rows import FROZEN, InferenceRow, TimedRow, where
from transformerbench.recommend.significance import (
    TIE,
)
from transformerbench.recommend.training_rows import (
    ScoredConfiguration,
    ScoredLinear,
)
from transformerbench.reporting.answer.score_words import one_score, shown_score
from transformerbench.reporting.tables import busy
from transformerbench.tasks.wording import WORDS, score_name
from transformerbench.wording import (
    counted,
    duration,
    figure,
    interval,
    listing,
    percent,
)

SPEED_WORDS = {
    "faster": "",
    "slower": "",
    "tie": ", which is a tie",
    "not enough evidence": ", which may be noise",
}
WHY_UNKNOWN = {
    "max_cost": ": its device has no price",
    "max_latency_ms": ": raise `inference.requests`",
}
IF_ENDS_MATTER = ", so split the texts if their ends matter"
PLAIN_HEAD = ("fine-tuned", "new")  # such a classifier follows no recipe
BUSY_WARNING = "other programs ran at the same time, so measure again on an idle machine"
BY_SPEED = "chosen by speed alone, so check its outputs on your own task"


def training_words(row: ScoredConfiguration) -> str:
    if isinstance(row, ScoredLinear) and row.method == "tfidf":
        is_earlier = row.label_kind == "class" and not row.svm_for_classes
        return "logistic regression" if is_earlier else WORDS[row.label_kind].linear
    if row.method != "fine-tuned":
        return FROZEN
    return ", ".join(grid_words(row.settings))


def serving_words(
    row: InferenceRow, others: Sequence[InferenceRow], truncated: str = "truncated"
) -> str:
    exact = ", fp32" if row.dtype == "fp32" else ""
    return f"{speed.setting(row, others, truncated)}{exact}, batch {row.batch_size}"


def against_limit(chosen: Choice, required: Requirements, key: str) -> str:
    quantity, name, shown = LIMITS[key]
    if (value := chosen.values[quantity]) is None:
        return f"{name} (unknown{WHY_UNKNOWN.get(key, '') if chosen.serving else ''})"
    bound = "minimum" if key.startswith("min") else "maximum"
    return f"{name} {shown(value)} ({bound} {shown(required[key])})"


def unsure_minimums(chosen: Choice, required: Requirements) -> Iterator[str]:
    """The names of the scores that meet their minimum, but whose intervals reach below it."""
    if row := chosen.training:
        for score, low in {"accuracy": row.accuracy_low, row.metric: row.score_low}.items():
            minimum = required.get(f"min_{score}")
            if minimum and low is not None and low - chosen.lost(score) < minimum:
                yield score_name(row.label_kind, score)


def on_requirements(choices: list[Choice], required: Requirements, manifest: Manifest) -> Claim:
    chosen = choices[0]
    against = partial(against_limit, chosen, required)
    if chosen.training and not chosen.training.learned:
        text = "No choice meets them, because nothing was learned."
        return Claim(topic="Requirements", text=text, evidence="choices")
    if not (meeting := [choice for choice in choices if not choice.misses]):
        text = (
            "No choice meets them. The closest is described here, and misses on "
            f"{listing(map(against, chosen.misses))}."
        )
        return Claim(topic="Requirements", text=text, evidence="choices")
    kind = "cheapest" if chosen.values["cost"] is not None else "quickest"
    if chosen.training and not required.keys() & SCORE_LIMITS:
        metric = score_name(chosen.training.label_kind, chosen.training.metric)
        best = "most accurate" if metric == "accuracy" else f"best by {metric}"
        if chosen.training.method == "frozen":  # a fine-tuned one may be ahead, and quicker too
            kind = "frozen encoder"
        is_best = chosen.merit == max(choice.merit for choice in meeting)
        kind = best if is_best else f"{kind} within a point of the {best}"
    text = (
        f"Met by {len(meeting):,} of {counted(len(choices), 'choice')}, of which this is the "
        f"{kind}: {listing(map(against, required))}."
    )
    warnings = [
        f"the {name}'s interval reaches below the minimum, so label more rows to be sure"
        for name in unsure_minimums(chosen, required)
    ]
    limits_memory = required.keys() & {"max_memory_mib", "max_training_memory_mib"}
    if limits_memory and chosen.row.device == "cuda" and not manifest.whole_gpu_peaks:
        warnings.append(
            "an earlier release measured only the live tensors, so more GPU memory is needed; "
            "run the study again"
        )
    return Claim(topic="Requirements", text=text, evidence="choices", warnings=warnings)


def nothing_to_serve(machine: str | None) -> Claim:
    text = (
        "No setting can be recommended: each failed, was skipped, or changed the outputs too much."
    )
    return Claim(topic="Serve", text=text, evidence="inference", machine=machine, source=None)


def on_serving(chosen: Choice, evidence: Evidence, manifest: Manifest) -> Claim:
    if isinstance(chosen.training, ScoredLinear) and not chosen.serving:
        return _linear_speed(chosen.training)
    if not (row := chosen.serving):
        if any(where(other) == where(chosen.row) for other in evidence.inference):
            return nothing_to_serve(chosen.row.machine)
        text = f"Not timed for {chosen.row.model}. Add it and this dataset to `inference`."
        return Claim(topic="Serve", text=text, evidence="choices", source=None)
    timed = only(TimedRow, evidence.inference)
    text = _serving_speed(
        row, [other for other in timed if where(other) == where(row)], not chosen.training
    )
    warnings: list[str] = []
    timed_on, trained_on = evidence.truncation(row.model, row.task), evidence.truncation(row.model)
    own_head = chosen.training and (chosen.training.method, chosen.training.head) == PLAIN_HEAD
    if own_head and timed_on.truncated_share != trained_on.truncated_share:
        warnings.append(
            "timed with the recipe's length limit, which the classifier does not have, so set "
            "inference.task to representations"
        )
    if not chosen.training:  # otherwise the claim on training has named the model and its data
        text = f"{row.model} on {place(row, manifest)} with {text}"
        warnings += data_warnings(row, evidence, manifest)
        here = [
            r
            for r in timed
            if r.eligible
            and not r.is_unproven
            and (r.machine, r.device) == (row.machine, row.device)
        ]
        if lead := speed.lead_of(row, here):
            gain = Estimate(lead.speedup, lead.speedup_low, lead.speedup_high)
            text += f" It runs {as_fast(gain, lead.baseline)}."
            warnings.append(BY_SPEED)
    # That an engine does not take a rival model leaves no doubt about this one.
    relevant = [r for r in evidence.inference if r.model == row.model or not _lacks_native(r)]
    warnings += [*missing(relevant, "setting"), *_timing_warnings(row)]
    return Claim(
        topic="Serve", text=text, evidence="inference", machine=row.machine, warnings=warnings
    )


def _lacks_native(row: InferenceRow) -> bool:
    return (row.engine, row.status) == ("native", "skipped")


def _linear_speed(row: ScoredLinear) -> Claim:
    speed = row.speed
    setting = f"{speed.engine}, fp32" if speed.engine else "On one CPU core"
    text = (
        f"{setting}: {figure(speed.rows_per_s)} rows/s, and {duration(speed.latency_ms / 1e3)} "
        "for a single row, tokenizing included."
    )
    advice = (
        "time it in the study's inference section" if speed.engine else "take it as a rough guide"
    )
    warnings = [f"timed only once, so {advice}"]
    return Claim(topic="Serve", text=text, evidence="choices", warnings=warnings)


def _serving_speed(row: TimedRow, same_job: list[TimedRow], gives_vectors: bool) -> str:
    text = f"{serving_words(row, same_job)}: "
    text += f"{figure(row.rows_per_s)} rows/s{interval(*row.rows_per_s_interval)}"
    plain = [other for other in same_job if other.is_plain]
    untruncated = [other for other in plain if not other.max_length]
    baseline = speed.quickest(untruncated or plain) if plain else None
    if baseline is row:
        text += ", which is the plain padded loop"
    elif baseline:
        gain = row.against(baseline)
        text += f", or {as_fast(gain, 'the plain padded loop')}"
    if row.agreement is not None:
        text += (
            f", at {speed.closeness_words(row) if gives_vectors else speed.agreement_words(row)}"
        )
    text += f". All {counted(row.file_rows, 'row')} take an estimated {duration(row.file_seconds)}."
    second = speed.close_second(row, [other for other in same_job if other.eligible])
    if second and second is not baseline:
        found = verdict(row.against(second))
        words = {"tie": "ties with", "slower": "is slower in a pass than"}
        text += f" It {words.get(found, 'is not shown to beat')} {serving_words(second, same_job)}."
    return text


def _timing_warnings(row: TimedRow) -> Iterator[str]:
    if not row.seconds_low:
        yield "one process gives no interval, so raise inference.repeats"
    elif speed.is_noisy(row):
        yield "noisy times, so close other programs or raise inference.repeats"
    if row.pays_after_rows and row.pays_after_rows > row.file_rows:
        rows = counted(row.pays_after_rows, "row")
        yield f"its setup time pays off only after {rows}, so keep the model loaded"
    if busy(row):
        yield BUSY_WARNING


def on_served_accuracy(training: ScoredConfiguration, chosen: Choice) -> Claim:
    if not (row := chosen.scored):
        text = "No fine-tuned fold has been scored with this setting."
        return Claim(topic="Check", text=text, evidence="choices", source=None)
    kind, metric = training.label_kind, training.task.metrics[0]
    served, trained = (shown_score(each.scores[metric], metric) for each in (row, row.as_trained))
    named = served if metric == "accuracy" else one_score(kind, metric, row)
    fold = "a fine-tuned fold" if row.method == "fine-tuned" else "a fold's head"
    score = f"{fold} scores {named} on its {counted(row.held_out_rows, 'held-out row')}"
    if row.scores[metric] == row.as_trained.scores[metric]:
        name = score_name(kind, metric)
        text = f"This setting does not change {name}: {score} with and without it"
    else:
        text = f"With this setting, {score}, against {trained} without it"
    if row.same_labels is not None:
        text += f", and {percent(row.same_labels)} of its predictions stay the same"
    text += "."
    if chosen.lost(metric) > 0:
        left = shown_score(chosen.scores.score_by(metric), metric)
        text += f" Taking that loss off the score of all folds leaves {left}."
    warnings = []
    if row.trained != training_words(training):
        warnings.append(
            f"that fold has another configuration ({row.trained}), so check it with predict"
        )
    if chosen.lost(metric) > TIE:
        lost = figure(100 * chosen.lost(metric))
        warnings.append(f"this setting loses {lost} points, so serve in fp32 if those matter")
    return Claim(
        topic="Check", text=text, evidence="served", machine=row.machine, warnings=warnings
    )


def on_the_bottleneck(chosen: Choice, profiles: list[ProfileVerdict]) -> Claim | None:
    """From the profile that is most like the choice, if its model has any."""
    row = chosen.serving or chosen.row
    mode = "inference" if chosen.serving else "training"
    own = [
        p
        for p in profiles
        if (p.machine, p.device, p.model, p.status) == (row.machine, row.device, row.model, "ok")
    ]
    if not own:
        return None

    def pairs(p: ProfileVerdict) -> list[tuple[str | None, str | None]]:
        return [(p.dataset, row.dataset), (p.engine, row.engine), (p.dtype, row.dtype)]

    nearest = max(own, key=lambda p: (p.mode == mode, [has == wanted for has, wanted in pairs(p)]))
    what = "Inference" if nearest.mode == "inference" else "A training step"
    unlike = [str(has) for has, wanted in pairs(nearest) if has != wanted]
    if unlike:
        what += f", profiled with {listing(unlike)} and not as recommended,"
    text = what + nearest.verdict.removeprefix("It")
    return Claim(topic="Bottleneck", text=text, evidence="profile", machine=row.machine)


def place(row: JobRow, manifest: Manifest) -> str:
    return f"{row.machine} ({row.device})" if manifest.named else str(row.device)


def as_fast(gain: Estimate, baseline: str) -> str:
    times = f"{figure(gain.value)} times{interval(gain.low, gain.high)}"
    return f"{times} as fast as {baseline}{SPEED_WORDS[verdict(gain)]}"


def data_warnings(row: JobRow, evidence: Evidence, manifest: Manifest) -> Iterator[str]:
    if row.dataset in manifest.synthetic_datasets:
        yield "synthetic data, so run the study on your own"
    task = row.task if isinstance(row, TimedRow) else ""
    if isinstance(row, ScoredLinear):  # it has its own count
        return
    if isinstance(row, ScoredConfiguration) and row.head == "probe":
        task = "embeddings"
    if share := evidence.truncation(row.model, task).truncated_share:
        yield f"the model's length limit truncates {percent(share)} of rows{IF_ENDS_MATTER}"


def missing(rows: Sequence[JobRow], noun: str) -> Iterator[str]:
    if count := sum(row.status != "ok" for row in rows):
        yield f"no result for {counted(count, noun)}, so read why under Warnings"
