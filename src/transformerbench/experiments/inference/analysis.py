"""Inference: its tables, its findings, and what to run."""

from collections.abc import Iterator
from dataclasses import dataclass

from transformerbench.experiments.inference import findings
from transformerbench.experiments.inference.evidence import gather, inference_rows
from transformerbench.jobs.manifest import Manifest, ModelNote
from transformerbench.jobs.rows import JobRow, grouped, only
from transformerbench.recommend import speed
from transformerbench.recommend.inference_rows import (
    ConclusionRow,
    InferenceRow,
    LatencyRow,
    ServingRow,
    TimedRow,
)
from transformerbench.recommend.speed import ComparisonRow
from transformerbench.reporting.answer.speed_words import engine_note
from transformerbench.reporting.compare import dataset_identity, timing
from transformerbench.reporting.tables import (
    ReportSection,
    SectionResult,
    Timing,
    disturbed,
    table_of,
    unfinished,
)
from transformerbench.reporting.telemetry import energy_of

TEXTS = ["A first text", "A second text"]
PAIRS = [("A text", "Its partner"), ("A query", "A passage")]


@dataclass(kw_only=True)
class RecommendationRow(ConclusionRow):
    """A row of recommendations.csv: the quickest eligible setting for a dataset and device."""

    rows_per_s: float | None = None
    agreement: float | None = None
    code: str = ""


def analyse(manifest: Manifest) -> SectionResult:
    found = gather(manifest)
    rows, timed = only(InferenceRow, found), only(TimedRow, found)
    heats = [row for row in found if not isinstance(row, ServingRow)]
    warnings = unfinished("The head-to-head of the models", heats)
    warnings += disturbed("head_to_head", heats)
    for row in timed:
        _add_energy(row)
    models = {model.name: model for model in manifest.models}
    comparisons, recommendations = [], []
    said: dict[str, JobRow | None] = {}  # each finding, with its row if it describes only one
    for on_device in grouped(timed, lambda row: row.device):
        for on_dataset in grouped(on_device, lambda row: row.dataset):
            if eligible := [row for row in on_dataset if row.eligible and not row.is_unproven]:
                best = speed.quickest(eligible)
                if lead := speed.lead_of(best, eligible):
                    comparisons.append(lead)
                said[findings.winner(best, lead, speed.close_second(best, eligible))] = best
                recommendations.append(
                    RecommendationRow(
                        **best.serving,
                        batch_size=best.batch_size,
                        rows_per_s=best.rows_per_s,
                        agreement=best.agreement,
                        code=runner_code(best, models[best.model]),
                    )
                )
            warnings += findings.passed_over(on_dataset, manifest.min_agreement)
        engines, per_token = speed.between_engines(on_device), speed.between_models(on_device)
        comparisons += engines + per_token
        said |= findings.gains(engines, per_token) | dict.fromkeys(findings.drift(on_device))
    warnings += unfinished("Inference", rows) + disturbed("inference", rows)
    warnings += findings.doubts(timed)
    warnings += [f"{m.name} {m.recipe_warning}" for m in manifest.models if m.recipe_warning]
    tables = {
        "inference": table_of(InferenceRow, rows),
        "comparisons": table_of(ComparisonRow, comparisons),
        "latency": table_of(LatencyRow, only(LatencyRow, found)),
        "recommendations": table_of(RecommendationRow, recommendations),
    }
    describing = {text: row for text, row in said.items() if row}
    return SectionResult(tables, list(said), warnings, describing, found)


def _add_energy(row: TimedRow) -> None:
    readings, rows = row.metered
    energy = energy_of(readings).per(rows / 1000)
    row.gpu_energy_j_per_1000_rows = energy.gpu_energy_j
    row.cpu_energy_j_per_1000_rows = energy.cpu_energy_j
    row.gpu_energy_source = energy.gpu_energy_source


def runner_code(row: TimedRow, model: ModelNote) -> str:
    """Python that runs this setting. Every value is a literal, whatever a folder is called."""
    usual = {
        "engine": row.engine,
        "dtype": row.dtype,
        "batch_size": row.batch_size,
        "device": row.device,
    }
    unusual = {
        "task": row.task != "representations" and row.task,
        "attention": row.attention != "sdpa" and row.attention,
        "max_length": row.max_length,
        "threads": row.device == "cpu" and row.threads,
        "revision": model.on_hub and model.revision,
        "weights": model.random_weights and "random",
        "trust_remote_code": model.remote_code,
    }
    lines = [
        ", ".join(f"{key}={value!r}" for key, value in options.items() if value)
        for options in (usual, unusual)
    ]
    arguments = "".join(f"    {line},\n" for line in [repr(model.source), *lines] if line)
    return (
        "from transformerbench.api import Runner\n\n"
        f"{engine_note(row.engine)}run = Runner(\n{arguments})\n"
        f"outputs = run({PAIRS if row.paired else TEXTS})  # one row for each, in order"
    )


def timings(manifest: Manifest) -> Iterator[Timing]:
    for row in inference_rows(manifest):
        assert row.dataset
        work = [dataset_identity(manifest, row.dataset), row.task, row.max_rows]
        threads = f"{row.threads} threads" if row.sweeps_threads else ""
        found = timing("pass", row, row.medians, work, more=threads)
        yield found._replace(calibration_seconds=row.yardstick_seconds, adaptive=row.adaptive)


SECTIONS = (
    ReportSection(
        name="inference",
        steps=("inference",),
        analyse=analyse,
        tables={
            "inference": InferenceRow,
            "comparisons": ComparisonRow,
            "latency": LatencyRow,
            "recommendations": RecommendationRow,
        },
        title="How fast",
        templates=("inference",),
        figures="transformerbench.experiments.inference.figures",
        timings=timings,
        judges_outputs=True,
    ),
)
