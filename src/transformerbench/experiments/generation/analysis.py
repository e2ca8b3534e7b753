"""Generation: the time to the first token, and tokens per second beside the bandwidth's limit."""

from collections.abc import Iterator
from dataclasses import dataclass

from transformerbench.experiments.generation.config import GenerationSettings
from transformerbench.experiments.generation.records import Generation, GenerationCell, trials
from transformerbench.jobs.manifest import Manifest
from transformerbench.jobs.rows import JobRow, grouped, hidden, job_results
from transformerbench.measure.rows import case_row
from transformerbench.measure.statistics import geometric_mean, process_medians
from transformerbench.reporting.compare import timing
from transformerbench.reporting.peaks import peaks_by_device
from transformerbench.reporting.tables import (
    ReportSection,
    SectionResult,
    Timing,
    disturbed,
    table_of,
    unfinished,
)
from transformerbench.traces.roofline import Peaks
from transformerbench.wording import duration, figure, percent


@dataclass(kw_only=True)
class GenerationRow(JobRow):
    """One engine and dtype on one length of prompt."""

    dataset: str | None = hidden()
    engine: str = ""
    dtype: str = ""
    prompt_tokens: int = 0
    new_tokens: int = 0
    threads: int = 0
    first_token_seconds: float | None = None
    first_token_seconds_low: float | None = None
    first_token_seconds_high: float | None = None
    tokens_per_s: float | None = None  # of the tokens after the first
    tokens_per_s_low: float | None = None
    tokens_per_s_high: float | None = None
    limit_tokens_per_s: float | None = None  # if each token only had to read the weights
    limit_share: float | None = None
    relative_error: float | None = None
    agreement: float | None = None
    processes: int | None = None


def analyse(manifest: Manifest) -> SectionResult:
    rows = [row for row, _ in _rows(manifest)]
    timed = [row for row in rows if row.status == "ok"]
    by_model = grouped(timed, lambda row: (row.model, row.device))
    findings = [text for own in by_model if (text := _finding(own, manifest.min_agreement))]
    warnings = unfinished("Generation", rows) + disturbed("generation", rows)
    return SectionResult({"generation": table_of(GenerationRow, rows)}, findings, warnings)


def _rows(manifest: Manifest) -> Iterator[tuple[GenerationRow, GenerationCell]]:
    peaks = peaks_by_device(manifest)
    for entry, shared, job in job_results(manifest, "generation", Generation):
        settings = GenerationSettings.model_validate(entry.settings)
        for trial in job.trials if job else trials(settings):
            row = GenerationRow(
                **vars(case_row(shared, job, trial)),
                engine=trial.engine,
                dtype=trial.dtype,
                prompt_tokens=trial.prompt_tokens,
                new_tokens=settings.new_tokens,
                threads=manifest.threads,
                relative_error=trial.relative_error,
                agreement=trial.agreement,
            )
            if row.status == "ok":
                _add_times(row, trial, peaks.get(row.device))
            yield row, trial


def _add_times(row: GenerationRow, trial: GenerationCell, peaks: Peaks | None) -> None:
    first = geometric_mean(process_medians(trial.first_token_seconds))
    throughput = geometric_mean([1 / seconds for seconds in process_medians(trial.token_seconds)])
    row.first_token_seconds, row.first_token_seconds_low, row.first_token_seconds_high = first
    row.tokens_per_s, row.tokens_per_s_low, row.tokens_per_s_high = throughput
    row.processes = len(trial.token_seconds)
    if peaks and trial.weight_bytes:
        row.limit_tokens_per_s = peaks.read_only_bytes_per_s / trial.weight_bytes
        row.limit_share = throughput.value / row.limit_tokens_per_s


def _finding(rows: list[GenerationRow], min_agreement: float) -> str | None:
    """At the longest prompt, where the cache matters most."""
    longest = max(row.prompt_tokens for row in rows)
    rows = [row for row in rows if row.prompt_tokens == longest]
    accurate = [row for row in rows if row.agreement is None or row.agreement >= min_agreement]
    if not accurate:
        return None
    best = max(accurate, key=lambda row: row.tokens_per_s or 0)
    text = (
        f"After a prompt of {longest:,} tokens, {best.model} ({best.device}, {best.dtype}, "
        f"{best.engine}) gave its first token in {duration(best.first_token_seconds)} and then "
        f"{figure(best.tokens_per_s)} tokens/s"
    )
    if best.limit_share:
        text += f", which is {percent(best.limit_share)} of what the memory bandwidth allows"
    for row in rows:
        if row.dtype == best.dtype and row is not best:
            text += f". The {row.engine} engine gave {figure(row.tokens_per_s)} tokens/s"
    return f"{text}."


def timings(manifest: Manifest) -> Iterator[Timing]:
    for row, trial in _rows(manifest):
        yield timing("first token", row, process_medians(trial.first_token_seconds))
        yield timing("later token", row, process_medians(trial.token_seconds), row.new_tokens)


SECTIONS = (
    ReportSection(
        name="generation",
        steps=("generation",),
        analyse=analyse,
        tables={"generation": GenerationRow},
        title="How fast it generates",
        templates=("generation",),
        figures="transformerbench.experiments.generation.figures",
        timings=timings,
        judges_outputs=True,
    ),
)
