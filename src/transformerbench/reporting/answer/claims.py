"""The claims on how a choice is served, each with the warnings that apply to it."""

from collections.abc import Iterator, Sequence

from transformerbench.classify.cautions import clauses
from transformerbench.classify.evaluation import Speed, Tuning
from transformerbench.classify.leads import TIE
from transformerbench.engines.traits import ENGINE_TRAITS
from transformerbench.jobs.rows import JobRow, busy
from transformerbench.measure.statistics import Estimate, verdict
from transformerbench.pipeline.summary import Claim
from transformerbench.recommend import speed
from transformerbench.recommend.choices import Choice
from transformerbench.recommend.classifiers import ScoredClassifier
from transformerbench.recommend.inference_rows import InferenceRow, TimedRow, where
from transformerbench.reporting.answer.cautions import (
    BY_SPEED,
    DISTURBED,
    on_synthetic_data,
    on_truncation,
)
from transformerbench.reporting.answer.evidence import ProfileVerdict, Situation
from transformerbench.reporting.answer.score_words import one_score, shown_score
from transformerbench.reporting.answer.speed_words import agreement_words, closeness_words, setting
from transformerbench.wording import (
    counted,
    duration,
    figure,
    interval,
    listing,
    percent,
)

SPEED_WORDS = {"tie": ", which is a tie", "not enough evidence": ", which may be noise"}


def serving_words(row: InferenceRow, others: Sequence[InferenceRow]) -> str:
    exact = ", fp32" if row.dtype == "fp32" else ""
    return f"{setting(row, others)}{exact}, batch {row.batch_size}"


def nothing_to_serve(machine: str | None) -> Claim:
    text = (
        "No setting can be recommended: each failed, was skipped, or changed the outputs too much."
    )
    return Claim(topic="Serve", text=text, evidence="inference", machine=machine, source=None)


def on_serving(chosen: Choice, situation: Situation) -> Claim:
    if chosen.training and chosen.training.speed and not chosen.serving:
        own = chosen.training
        can_be_timed = own.method.can_serve(None, False) and not own.evaluation.long_share
        return _own_speed(chosen.training.speed, can_be_timed)
    if not (row := chosen.serving):
        if any(where(other) == where(chosen.row) for other in situation.every(InferenceRow)):
            return nothing_to_serve(chosen.row.machine)
        text = f"Not timed for {chosen.row.model}. Add it and this dataset to `inference`."
        return Claim(topic="Serve", text=text, evidence="choices", source=None)
    same_job = [other for other in situation.every(TimedRow) if where(other) == where(row)]
    text, warnings = _serving_speed(row, same_job, not chosen.training), []
    timed_on, trained_on = (
        situation.truncation(row.model, row.task),
        situation.truncation(row.model),
    )
    own_head = chosen.training and chosen.training.evaluation.tokenized_for == ""
    if own_head and timed_on.truncated_share != trained_on.truncated_share:
        warnings.append(
            "timed with the recipe's length limit, which the classifier does not have, so set "
            "inference.task to representations"
        )
    if not chosen.training:  # otherwise the claim on training has named the model and its data
        text = f"{row.model} on {situation.place(row)} with {text}"
        warnings += clauses(on_synthetic_data(situation), on_truncation(row, situation))
        if lead := lead_on_its_device(row, situation):
            gain = Estimate(lead.speedup, lead.speedup_low, lead.speedup_high)
            text += f" It runs {as_fast(gain, lead.baseline)}."
            warnings.append(BY_SPEED.clause)
    # That an engine does not take a rival model leaves no doubt about this one.
    relevant = [
        r for r in situation.every(InferenceRow) if r.model == row.model or not _lacks_native(r)
    ]
    warnings += [*missing(relevant, "setting"), *_timing_warnings(row)]
    return Claim(
        topic="Serve", text=text, evidence="inference", machine=row.machine, warnings=warnings
    )


def lead_on_its_device(row: TimedRow, situation: Situation) -> speed.ComparisonRow | None:
    here = (
        r for r in situation.every(TimedRow) if (r.machine, r.device) == (row.machine, row.device)
    )
    return speed.lead_of(row, [r for r in here if r.eligible and not r.is_unproven])


def _lacks_native(row: InferenceRow) -> bool:
    return ENGINE_TRAITS[row.engine].own_kernels and row.status == "skipped"


def _own_speed(speed: Speed, can_be_timed: bool) -> Claim:
    setting = f"{speed.engine}, {speed.dtype}" if speed.engine else "On one CPU core"
    text = (
        f"{setting}: {figure(speed.rows_per_s)} rows/s, and {duration(speed.latency_ms / 1e3)} "
        "for a single row, tokenizing included."
    )
    advice = (
        "time it in the study's inference section" if can_be_timed else "take it as a rough guide"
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
        text += f", at {closeness_words(row) if gives_vectors else agreement_words(row)}"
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
        yield DISTURBED.clause


def on_served_accuracy(training: ScoredClassifier, chosen: Choice) -> Claim:
    if not (row := chosen.scored):
        text = "No fold has been scored with this setting."
        return Claim(topic="Check", text=text, evidence="choices", source=None)
    task, metric = training.task, training.task.metrics[0]
    served, trained = (shown_score(each.scores[metric], metric) for each in (row, row.as_trained))
    named = served if metric == "accuracy" else one_score(task, metric, row)
    score = f"one fold scores {named} on its {counted(row.held_out_rows, 'held-out row')}"
    if row.scores[metric] == row.as_trained.scores[metric]:
        name = task.score_name(metric)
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
    if row.trained != training.evaluation.training:
        warnings.append(
            f"that fold has another configuration ({row.trained}), so check it with predict"
        )
    if chosen.lost(metric) > TIE:
        lost = figure(100 * chosen.lost(metric))
        warnings.append(f"this setting loses {lost} points, so serve in fp32 if those matter")
    return Claim(
        topic="Check", text=text, evidence="served", machine=row.machine, warnings=warnings
    )


def on_the_bottleneck(chosen: Choice, situation: Situation) -> Iterator[Claim]:
    """From the profile that is most like the choice, if its model has any."""
    row = chosen.serving or chosen.row
    training = chosen.training
    run = chosen.serving or (training and (training.tuning or training.speed)) or Tuning()
    mode = "training" if isinstance(run, Tuning) else "inference"
    models = chosen.training.encoders if chosen.training else [row.model]
    own = [
        p
        for p in situation.every(ProfileVerdict)
        if (p.machine, p.device, p.status) == (row.machine, row.device, "ok") and p.model in models
    ]
    if not own:
        return

    def pairs(p: ProfileVerdict) -> list[tuple[str | None, str | None]]:
        return [(p.dataset, row.dataset), (p.engine, run.engine), (p.dtype, run.dtype)]

    nearest = max(own, key=lambda p: (p.mode == mode, [has == wanted for has, wanted in pairs(p)]))
    what = "Inference" if nearest.mode == "inference" else "A training step"
    what += f" with {nearest.model}" * (nearest.model != row.model)
    unlike = [str(has) for has, wanted in pairs(nearest) if has != wanted]
    if unlike:
        what += f", profiled with {listing(unlike)} and not as recommended,"
    text = what + nearest.verdict.removeprefix("It")
    yield Claim(topic="Bottleneck", text=text, evidence="profile", machine=row.machine)


def as_fast(gain: Estimate, baseline: str) -> str:
    times = f"{figure(gain.value)} times{interval(gain.low, gain.high)}"
    return f"{times} as fast as {baseline}{SPEED_WORDS.get(verdict(gain), '')}"


def missing(rows: Sequence[JobRow], noun: str) -> Iterator[str]:
    if count := sum(row.status != "ok" for row in rows):
        yield f"no result for {counted(count, noun)}, so read why under Warnings"
