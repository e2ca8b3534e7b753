"""GPT-2 in C: what each version gains, and how near it comes to the machine's measured peaks."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import pairwise

from transformerbench.experiments.kernels.config import Gpt2Settings
from transformerbench.experiments.kernels.records import Gpt2Kernels, Pass, passes
from transformerbench.jobs.manifest import Manifest
from transformerbench.jobs.rows import JobRow, grouped, hidden, job_results
from transformerbench.kernels.building import Gpt2Shape
from transformerbench.measure.rows import case_row
from transformerbench.measure.statistics import geometric_mean, paired_speedup, process_medians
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
from transformerbench.wording import duration, figure, interval, percent

SINGLE_THREADED = ("scalar", "simd")
EXACT_INPUTS = 8  # of the int8 head, as in kernels.h
MAX_PERPLEXITY_CHANGE = 0.02  # beyond it, int8 gets a warning


@dataclass(kw_only=True)
class Gpt2Row(JobRow):
    """One version on one length of prompt."""

    dataset: str | None = hidden()
    version: str = ""
    tokens: int = 0
    new_tokens: int = 0
    threads: int = 0
    processes: int | None = None
    seconds: float | None = None  # for the prompt
    seconds_low: float | None = None
    seconds_high: float | None = None
    gain: float | None = None  # the speed-up over the version `gain_over`
    gain_low: float | None = None
    gain_high: float | None = None
    against_pytorch: float | None = None
    against_pytorch_low: float | None = None
    against_pytorch_high: float | None = None
    decode_tokens_per_s: float | None = None
    decode_tokens_per_s_low: float | None = None
    decode_tokens_per_s_high: float | None = None
    gain_over: str | None = None
    gflops_per_s: float | None = None
    matrix_share: float | None = None  # of the peak FLOP/s
    gb_per_s: float | None = None
    bandwidth_share: float | None = None
    decode_gb_per_s: float | None = None
    decode_bandwidth_share: float | None = None
    relative_error: float | None = None
    same_tokens: float | None = None
    perplexity_change: float | None = None
    perplexity_tokens: int | None = None
    # The prompt's time, by the functions of gpt2.c.
    embed_share: float | None = None
    norm_share: float | None = None
    linear_share: float | None = None
    attention_share: float | None = None
    gelu_share: float | None = None
    add_share: float | None = None
    head_share: float | None = None
    # The top-down split of the processor's issue slots.
    front_end_share: float | None = None
    back_end_share: float | None = None
    speculation_share: float | None = None
    retiring_share: float | None = None
    no_counters: str | None = None  # why there is no top-down split
    compiler: str | None = None
    flags: str | None = None
    medians: list[float] = hidden([])  # the prompt's seconds in each process
    token_medians: list[float] = hidden([])  # and a decoded token's


def flops(shape: Gpt2Shape, tokens: int) -> int:
    """Of the matmuls, with causal attention, and with the head for the last position only."""
    layer = tokens * (4 * shape.width + 2 * shape.wide) + tokens * (tokens + 1)
    return 2 * shape.width * (shape.layers * layer + shape.vocabulary)


def weight_bytes(shape: Gpt2Shape, version: str) -> int:
    """Of the matrices, which every pass must read at least once."""
    count = shape.width * (shape.layers * (4 * shape.width + 2 * shape.wide) + shape.vocabulary)
    if version != "int8":
        return 4 * count
    scales = shape.layers * (5 * shape.width + shape.wide) + shape.vocabulary
    return count + 4 * (scales + EXACT_INPUTS * shape.vocabulary)


def analyse(manifest: Manifest) -> SectionResult:
    rows = list(_rows(manifest))
    timed = [row for row in rows if row.status == "ok"]
    for same in grouped(timed, lambda row: (row.model, row.record, row.tokens)):
        _add_speedups(same)
    warnings = unfinished("GPT-2 in C", rows) + disturbed("gpt2_kernels", rows)
    lossy = (row for row in timed if (row.perplexity_change or 0) > MAX_PERPLEXITY_CHANGE)
    warnings += [
        f"In int8, the perplexity of {row.model} is {percent(row.perplexity_change)} higher. Keep "
        "it in fp32."
        for row, *_ in grouped(lossy, lambda row: row.model)
    ]
    findings = filter(None, map(_finding, grouped(timed, lambda row: row.model)))
    return SectionResult({"gpt2_kernels": table_of(Gpt2Row, rows)}, list(findings), warnings)


def _rows(manifest: Manifest) -> Iterator[Gpt2Row]:
    peaks = peaks_by_device(manifest).get("cpu")
    for entry, shared, job in job_results(manifest, "gpt2_kernels", Gpt2Kernels):
        settings = Gpt2Settings.model_validate(entry.settings)
        for samples in job.passes if job else passes(settings):
            row = Gpt2Row(
                **vars(case_row(shared, job, samples)),
                version=samples.version,
                tokens=samples.tokens,
                new_tokens=settings.new_tokens,
                threads=1 if samples.version in SINGLE_THREADED else manifest.threads,
                relative_error=samples.relative_error,
                same_tokens=samples.same_tokens,
                perplexity_tokens=samples.perplexity_tokens,
                medians=process_medians(samples.seconds),
                token_medians=process_medians(samples.token_seconds),
            )
            if job:
                row.no_counters = job.no_counters
                row.compiler, row.flags = job.built.compiler, " ".join(job.built.flags) or None
                if row.status == "ok":
                    assert job.shape
                    _add_measurements(row, samples, job.shape, peaks)
            yield row


def _add_measurements(row: Gpt2Row, samples: Pass, shape: Gpt2Shape, peaks: Peaks | None) -> None:
    row.processes = len(row.medians)
    prompt = geometric_mean(row.medians)
    decode = geometric_mean([1 / seconds for seconds in row.token_medians])
    row.seconds, row.seconds_low, row.seconds_high = prompt
    row.decode_tokens_per_s, row.decode_tokens_per_s_low, row.decode_tokens_per_s_high = decode
    weight_gb = weight_bytes(shape, row.version) / 1e9
    row.gflops_per_s = flops(shape, row.tokens) / 1e9 / prompt.value
    row.gb_per_s = weight_gb / prompt.value
    row.decode_gb_per_s = weight_gb * decode.value
    if peaks:
        row.matrix_share = 1e9 * row.gflops_per_s / peaks.flops_per_s["fp32"]
        row.bandwidth_share = 1e9 * row.gb_per_s / peaks.read_only_bytes_per_s
        row.decode_bandwidth_share = 1e9 * row.decode_gb_per_s / peaks.read_only_bytes_per_s
    if samples.perplexity and samples.plain_perplexity:
        row.perplexity_change = samples.perplexity / samples.plain_perplexity - 1
    total = sum(samples.function_seconds.values())
    shares = {name: seconds / total for name, seconds in samples.function_seconds.items()}
    for name, share in (shares | samples.top_down).items():
        setattr(row, f"{name}_share", share)


def _add_speedups(rows: list[Gpt2Row]) -> None:
    """The rows are of one length of prompt, from the plainest version up, with PyTorch last."""
    in_c = [row for row in rows if row.version != "pytorch"]
    for before, row in pairwise(in_c):
        row.gain, row.gain_low, row.gain_high = paired_speedup(row.medians, before.medians)
        row.gain_over = before.version
    if rows[-1].version == "pytorch":
        for row in in_c:
            speedup = paired_speedup(row.medians, rows[-1].medians)
            row.against_pytorch, row.against_pytorch_low, row.against_pytorch_high = speedup


def _finding(rows: list[Gpt2Row]) -> str | None:
    longest = max(row.tokens for row in rows)
    versions = {row.version: row for row in rows if row.tokens == longest}
    exact = [row for name, row in versions.items() if name not in ("int8", "pytorch")]
    if not exact:
        return None
    first, best = exact[0], min(exact, key=lambda row: row.seconds or math.inf)
    assert first.seconds and best.seconds
    text = (
        f"In C, the {best.version} version of {best.model} read a prompt of {longest:,} tokens in "
        f"{duration(best.seconds)}"
    )
    if best is not first:
        text += f", {figure(first.seconds / best.seconds)} times the speed of {first.version}"
    if best.against_pytorch:
        text += f", and {figure(best.against_pytorch)} times PyTorch's"
        text += interval(best.against_pytorch_low, best.against_pytorch_high)
    text += f". It decoded {figure(best.decode_tokens_per_s)} tokens/s"
    if best.decode_bandwidth_share:
        text += f", using {percent(best.decode_bandwidth_share)} of the measured memory bandwidth"
    if int8 := versions.get("int8"):
        text += f". The int8 version decoded {figure(int8.decode_tokens_per_s)} tokens/s"
        if (change := int8.perplexity_change) is not None:
            direction = "higher" if change > 0 else "lower"
            text += f", at a {percent(abs(change))} {direction} perplexity"
    return f"{text}."


def timings(manifest: Manifest) -> Iterator[Timing]:
    for row in _rows(manifest):
        more = f"{row.version}, {row.tokens} tokens"
        yield timing("prompt in C", row, row.medians, more=more)
        yield timing("token in C", row, row.token_medians, more=more)


SECTIONS = (
    ReportSection(
        name="gpt2_kernels",
        steps=("gpt2_kernels",),
        analyse=analyse,
        tables={"gpt2_kernels": Gpt2Row},
        title="GPT-2 in C",
        templates=("gpt2_kernels",),
        figures="transformerbench.experiments.kernels.figures",
        timings=timings,
    ),
)
