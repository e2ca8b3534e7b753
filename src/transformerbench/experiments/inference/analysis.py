"""Inference: throughput with intervals, latencies, estimates for whole files, and what to run."""

import math
from collections.abc import Iterator
from operator import itemgetter

import numpy as np

from transformerbench.experiments.inference import findings
from transformerbench.experiments.inference.records import Candidate, Inference, grid
from transformerbench.measure.statistics import geometric_mean, process_medians
from transformerbench.pipeline.manifest import Manifest, ModelNote
from transformerbench.recommend import speed
from transformerbench.reporting.compare import dataset_identity, timing
from transformerbench.reporting.tables import (
    OUTCOME,
    SUBJECT,
    ReportSection,
    Row,
    SectionResult,
    Timing,
    frame,
    grouped,
    results,
)
from transformerbench.reporting.telemetry import energy_of

STOCK_ENGINES = ("single", "padded", "sorted")

SETTING = [*SUBJECT, "task", "engine", "dtype", "attention", "threads", "max_length"]
PERCENTILES = (50, 90, 99)
FEWEST_BEYOND = 10  # samples past a percentile, without which it is not shown
COLUMNS = {
    "inference": [
        *(*SETTING, "batch_size", "rows", "tokens", "processes"),
        *("seconds", "seconds_low", "seconds_high", "rows_per_s", "tokens_per_s", "batch_ms"),
        *(
            "relative_error",
            "agreement",
            "worst_agreement",
            "eligible",
            "peak_mib",
            "padding_share",
        ),
        *("load_seconds", "setup_seconds", "first_call_seconds", "pays_after_rows"),
        *("file_rows", "estimated_file_seconds"),
        *("yardstick_seconds", "other_cores", "other_gpu_processes"),
        *(
            "gpu_energy_j_per_1000_rows",
            "cpu_energy_j_per_1000_rows",
            "gpu_energy_source",
            *OUTCOME,
        ),
    ],
    "comparisons": speed.COLUMNS,
    "latency": [*SETTING, "requests", *(f"p{p}_ms" for p in PERCENTILES), *OUTCOME],
    "recommendations": [*SETTING, "batch_size", "rows_per_s", "agreement", "code"],
}


def pays_after_rows(row: Row, same_job: list[Row]) -> int | None:
    """Against the quickest fp32 loop that needs no setting up. Never, if it is no quicker."""
    stock = [
        other
        for other in same_job
        if other["engine"] in STOCK_ENGINES
        and (other["dtype"], other["max_length"]) == ("fp32", row["max_length"])
    ]
    plain = min(stock, key=itemgetter("seconds"), default=None)
    if plain is None or plain["seconds"] <= row["seconds"] or row["setup_seconds"] is None:
        return None
    saved: float = (plain["seconds"] - row["seconds"]) / row["rows"]
    cost: float = row["setup_seconds"] - plain["setup_seconds"]
    return math.ceil(max(0, cost) / saved)


def code_for(row: Row, model: ModelNote) -> str:
    """Every value is a Python literal, whatever a folder is called."""
    options = {key: row[key] for key in ("engine", "dtype", "batch_size", "device")}
    unusual = {
        "task": row["task"] != "representations" and row["task"],
        "attention": row["attention"] != "sdpa" and row["attention"],
        "max_length": row["max_length"],
        "threads": row["device"] == "cpu" and row["threads"],
        "revision": model.on_hub and model.revision,
        "weights": model.random_weights and "random",
        "trust_remote_code": model.remote_code,
    }
    said = [
        ", ".join(f"{key}={value!r}" for key, value in given.items() if value)
        for given in (options, unusual)
    ]
    arguments = "".join(f"    {line},\n" for line in [repr(model.source), *said] if line)
    return (
        "from transformerbench.api import Runner\n\n"
        f"run = Runner(\n{arguments})\n"
        "outputs = run(['A first text', 'A second text'])  # one row for each, in order"
    )


def analyse(manifest: Manifest) -> SectionResult:
    tables: dict[str, list[Row]] = {name: [] for name in COLUMNS}
    rows, part = _rows(manifest), SectionResult()
    timed = [row for row in rows if row["status"] == "ok"]
    models = {model.name: model for model in manifest.models}
    for on_device in grouped(timed, itemgetter("device")):
        for on_dataset in grouped(on_device, itemgetter("dataset")):
            if eligible := [row for row in on_dataset if row["eligible"]]:
                best, lead = speed.quickest(eligible)
                part.findings.append(
                    findings.winner(best, lead, speed.close_second(best, eligible))
                )
                tables["comparisons"] += [lead] if lead else []
                tables["recommendations"].append(
                    best | {"code": code_for(best, models[best["model"]])}
                )
            part.warnings += findings.passed_over(on_dataset, manifest.min_agreement)
        engines = speed.between_engines(on_device)
        per_token = speed.between_models(on_device)
        part.findings += findings.gains(engines, per_token)
        tables["comparisons"] += engines + per_token
        part.warnings += findings.drift(on_device)
    part.warnings += findings.warnings(rows, timed)
    tables["inference"] = rows
    tables["latency"] = [
        row | _latency(row["request_seconds"]) for row in timed if row["request_seconds"]
    ]
    part.tables = {name: frame(found, COLUMNS[name]) for name, found in tables.items()}
    part.rows = {
        "inference": rows,
        "latency": [dict.fromkeys(["p50_ms"]) | r for r in tables["latency"]],
    }
    return part


def _rows(manifest: Manifest) -> list[Row]:
    rows = []
    for entry, shared, job in results(manifest, "inference", Inference):
        shared["task"] = entry.settings.get("task", "representations")
        if job:
            own = [shared | _measured(job, candidate) for candidate in job.candidates]
        else:
            own = [candidate.model_dump() | shared for candidate in grid(entry.settings)]
        timed = [row for row in own if row["status"] == "ok"]
        for row in own:
            row["threads"] = row["threads"] or manifest.threads
        for row in timed:
            row["eligible"] = row["agreement"] is None or row["agreement"] >= manifest.min_agreement
            row["pays_after_rows"] = pays_after_rows(row, timed)
        rows += own
    return rows


def _latency(seconds: list[float]) -> Row:
    shown = [p for p in PERCENTILES if len(seconds) * (100 - p) >= 100 * FEWEST_BEYOND]
    return {"requests": len(seconds)} | {
        f"p{p}_ms": 1e3 * float(np.percentile(seconds, p)) for p in shown
    }


def _measured(job: Inference, candidate: Candidate) -> Row:
    tokens = candidate.tokens or job.tokens
    row = candidate.model_dump() | job.model_dump(
        include={"rows", "file_rows", "other_gpu_processes"}
    )
    row["tokens"] = tokens
    if candidate.status != "ok":
        return row
    assert candidate.positions and candidate.file_positions
    medians = process_medians(candidate.pass_seconds)
    seconds = geometric_mean(medians)
    # Scaled by positions and not rows, since a sample's rows may be shorter than the file's.
    whole_file = seconds.value * candidate.file_positions / candidate.positions
    energy = energy_of(candidate.metered).per(job.rows * candidate.metered_passes / 1000)
    return row | {
        "gpu_energy_j_per_1000_rows": energy.gpu_energy_j,
        "cpu_energy_j_per_1000_rows": energy.cpu_energy_j,
        "gpu_energy_source": energy.gpu_energy_source,
        "medians": medians,
        "yardsticks": job.yardstick_seconds,
        "processes": len(medians),
        "seconds": seconds.value,
        "seconds_low": seconds.low,
        "seconds_high": seconds.high,
        "rows_per_s": job.rows / seconds.value,
        "tokens_per_s": tokens / seconds.value,
        "batch_ms": 1e3
        * seconds.value
        / (candidate.batches or -(-job.rows // candidate.batch_size)),
        "padding_share": 1 - tokens / candidate.positions,
        "estimated_file_seconds": whole_file if job.rows < job.file_rows else None,
        "yardstick_seconds": geometric_mean(job.yardstick_seconds).value,
        "other_cores": max((c for c in job.other_cores if c is not None), default=None),
    }


def timings(manifest: Manifest) -> Iterator[Timing]:
    for entry, shared, job in results(manifest, "inference", Inference):
        work = [
            dataset_identity(manifest, shared["dataset"]),
            *map(entry.settings.get, ("task", "max_rows")),
        ]
        if job:
            shared["other_cores"] = max(filter(None, job.other_cores), default=None)
            shared["other_gpu_processes"] = job.other_gpu_processes
        yardstick = job and job.yardstick_seconds and geometric_mean(job.yardstick_seconds).value
        for each in job.candidates if job else grid(entry.settings):
            row = shared | each.model_dump(exclude=None if job else {"status", "reason"})
            more = f"{each.threads} threads" if each.threads else ""
            found = timing("pass", row, process_medians(each.pass_seconds), work, more=more)
            yield found._replace(yardstick=yardstick or None)


SECTIONS = (
    ReportSection(
        name="inference",
        steps=("inference",),
        analyse=analyse,
        title="How fast",
        templates=("inference",),
        figures="transformerbench.experiments.inference.figures",
        timings=timings,
        judges_outputs=True,
    ),
)
