"""Generation: the time to the first token, and tokens per second beside the bandwidth's limit."""

from collections.abc import Iterator
from operator import itemgetter

from transformerbench.experiments.generation.records import Generation, Trial, trials
from transformerbench.measure.statistics import ENDS, geometric_mean, process_medians
from transformerbench.pipeline.manifest import Manifest
from transformerbench.reporting.compare import timing
from transformerbench.reporting.peaks import peaks_by_device
from transformerbench.reporting.tables import (
    OUTCOME,
    ReportSection,
    Row,
    SectionResult,
    Timing,
    disturbed,
    frame,
    grouped,
    results,
    unfinished,
)
from transformerbench.reporting.wording import duration, figure, percent
from transformerbench.traces.roofline import Peaks

COLUMNS = [
    *("machine", "device", "model", "engine", "dtype", "prompt_tokens", "new_tokens", "threads"),
    *("first_token_seconds", "first_token_seconds_low", "first_token_seconds_high"),
    *("tokens_per_s", "tokens_per_s_low", "tokens_per_s_high", "limit_tokens_per_s"),
    *("limit_share", "relative_error", "agreement", "processes", *OUTCOME),
]


def analyse(manifest: Manifest) -> SectionResult:
    rows, roofs = [], peaks_by_device(manifest)
    for entry, shared, job in results(manifest, "generation", Generation):
        shared |= {"threads": manifest.threads, "new_tokens": entry.settings["new_tokens"]}
        if job:
            shared |= job.model_dump(exclude={"trials"})
            rows += [shared | _timed(trial, roofs.get(entry.device)) for trial in job.trials]
        else:
            rows += [trial.model_dump() | shared for trial in trials(entry.settings)]
    timed = [row for row in rows if row["status"] == "ok"]
    findings = [
        _finding(own, manifest.min_agreement)
        for own in grouped(timed, itemgetter("model", "device"))
    ]
    warnings = unfinished("Generation", rows) + disturbed("generation", rows)
    return SectionResult(
        {"generation": frame(rows, COLUMNS)}, list(filter(None, findings)), warnings
    )


def _timed(trial: Trial, roof: Peaks | None) -> Row:
    row = trial.model_dump(exclude={"first_token_seconds"})
    if trial.status != "ok":
        return row
    first = geometric_mean(process_medians(trial.first_token_seconds))
    rate = geometric_mean([1 / seconds for seconds in process_medians(trial.token_seconds)])
    for end, seconds, per_second in zip(ENDS, first, rate, strict=True):
        row |= {f"first_token_seconds{end}": seconds, f"tokens_per_s{end}": per_second}
    if roof and trial.weight_bytes:
        limit = roof.reading / trial.weight_bytes
        row |= {"limit_tokens_per_s": limit, "limit_share": rate.value / limit}
    return row | {"processes": len(trial.token_seconds)}


def _finding(rows: list[Row], threshold: float) -> str | None:
    """At the longest prompt, where the cache matters most."""
    longest = max(row["prompt_tokens"] for row in rows)
    rows = [row for row in rows if row["prompt_tokens"] == longest]
    sound = [row for row in rows if row["agreement"] is None or row["agreement"] >= threshold]
    if not sound:
        return None
    best = max(sound, key=itemgetter("tokens_per_s"))
    text = (
        f"After a prompt of {longest:,} tokens, {best['model']} ({best['device']}, "
        f"{best['dtype']}, "
        f"{best['engine']}) gave its first token in {duration(best['first_token_seconds'])} and "
        f"then {figure(best['tokens_per_s'])} tokens/s"
    )
    if best.get("limit_share"):
        text += f", {percent(best['limit_share'])} of what the memory's bandwidth allows"
    for row in rows:
        if row["dtype"] == best["dtype"] and row is not best:
            text += f"; {row['engine']}, {figure(row['tokens_per_s'])}"
    return f"{text}."


def timings(manifest: Manifest) -> Iterator[Timing]:
    for entry, shared, job in results(manifest, "generation", Generation):
        shared |= job.model_dump(exclude={"trials"}) if job else {}
        for trial in job.trials if job else trials(entry.settings):
            row = shared | trial.model_dump(exclude=None if job else {"status", "reason"})
            yield timing("first token", row, process_medians(trial.first_token_seconds))
            later = process_medians(trial.token_seconds)
            yield timing("later token", row, later, entry.settings["new_tokens"])


SECTIONS = (
    ReportSection(
        name="generation",
        steps=("generation",),
        analyse=analyse,
        title="How fast it generates",
        templates=("generation",),
        figures="transformerbench.experiments.generation.figures",
        timings=timings,
        judges_outputs=True,
    ),
)
