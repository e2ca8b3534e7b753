"""GPT-2's versions: what each idea gains, and how near the ceilings the last ones come."""

from collections.abc import Iterator
from itertools import pairwise
from operator import itemgetter

from transformerbench.experiments.kernels.records import (
    TOP_DOWN,
    Gpt2Kernels,
    Pass,
    passes,
)
from transformerbench.kernels.building import FUNCTIONS, Shape
from transformerbench.measure.statistics import (
    ENDS,
    geometric_mean,
    paired_speedup,
    process_medians,
)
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
from transformerbench.reporting.wording import duration, figure, interval, percent
from transformerbench.traces.roofline import Peaks

WITH_ENDS = ("seconds", "gain", "against_pytorch", "decode_tokens_per_s")
COLUMNS = [
    *("machine", "device", "model", "version", "tokens", "new_tokens", "threads", "processes"),
    *(name + end for name in WITH_ENDS for end in ENDS),
    *("gain_over", "gflops_per_s", "matrix_share", "gb_per_s", "bandwidth_share"),
    *("decode_gb_per_s", "decode_bandwidth_share", "relative_error", "same_tokens"),
    *(
        "perplexity_change",
        "perplexity_tokens",
        *(f"{name}_share" for name in (*FUNCTIONS, *TOP_DOWN)),
    ),
    *("no_counters", "compiler", "flags", *OUTCOME),
]
ONE_THREAD = ("scalar", "simd")
EXACT_INPUTS = 8  # of the int8 head, as in kernels.h
MOST_PERPLEXITY = 0.02


def flops(shape: Shape, tokens: int) -> int:
    """Of the matrix products, with causal attention, and the head for the last position only."""
    layer = tokens * (4 * shape.width + 2 * shape.wide) + tokens * (tokens + 1)
    return 2 * shape.width * (shape.layers * layer + shape.vocabulary)


def weight_bytes(shape: Shape, version: str) -> int:
    """Of the matrices, which every pass must read at least once."""
    count = shape.width * (shape.layers * (4 * shape.width + 2 * shape.wide) + shape.vocabulary)
    if version != "int8":
        return 4 * count
    scales = shape.layers * (5 * shape.width + shape.wide) + shape.vocabulary
    return count + 4 * (scales + EXACT_INPUTS * shape.vocabulary)


def analyse(manifest: Manifest) -> SectionResult:
    rows, roof = [], peaks_by_device(manifest).get("cpu")
    for entry, shared, job in results(manifest, "gpt2_kernels", Gpt2Kernels):
        shared |= {"new_tokens": entry.settings["new_tokens"]}
        if job:
            shared |= job.model_dump(include={"no_counters", "other_cores"})
            shared |= {"compiler": job.built.compiler, "flags": " ".join(job.built.flags) or None}
            own = [shared | _timed(each, job.shape, roof) for each in job.passes]
        else:
            own = [
                each.model_dump(include={"version", "tokens"}) | shared
                for each in passes(entry.settings)
            ]
        for row in own:
            row["threads"] = 1 if row["version"] in ONE_THREAD else manifest.threads
        for same in grouped((row for row in own if row["status"] == "ok"), itemgetter("tokens")):
            _compare(same)
        rows += own
    timed = [row for row in rows if row["status"] == "ok"]
    warnings = unfinished("GPT-2 in C", rows) + disturbed("gpt2_kernels", rows)
    lossy = (row for row in timed if (row.get("perplexity_change") or 0) > MOST_PERPLEXITY)
    warnings += [
        f"In int8, the perplexity of {row['model']} is {percent(row['perplexity_change'])} higher."
        for row, *_ in grouped(lossy, itemgetter("model"))
    ]
    findings = filter(None, map(_finding, grouped(timed, itemgetter("model"))))
    return SectionResult({"gpt2_kernels": frame(rows, COLUMNS)}, list(findings), warnings)


def _ended(name: str, estimate: tuple[float | None, ...]) -> Row:
    return {name + end: value for end, value in zip(ENDS, estimate, strict=True)}


def _timed(each: Pass, shape: Shape | None, roof: Peaks | None) -> Row:
    row = each.model_dump(exclude={"seconds"})
    if each.status != "ok":
        return row
    assert shape
    medians = process_medians(each.seconds)
    time = geometric_mean(medians)
    rate = geometric_mean([1 / seconds for seconds in process_medians(each.token_seconds)])
    row |= _ended("seconds", time) | _ended("decode_tokens_per_s", rate)
    row |= {"medians": medians, "processes": len(medians)}
    read = weight_bytes(shape, each.version) / 1e9
    row |= {"gflops_per_s": flops(shape, each.tokens) / 1e9 / time.value}
    row |= {"gb_per_s": read / time.value, "decode_gb_per_s": read * rate.value}
    if roof:
        row["matrix_share"] = 1e9 * row["gflops_per_s"] / roof.flops_per_s["fp32"]
        row["bandwidth_share"] = 1e9 * row["gb_per_s"] / roof.reading
        row["decode_bandwidth_share"] = 1e9 * row["decode_gb_per_s"] / roof.reading
    if each.perplexity and each.plain_perplexity:
        row["perplexity_change"] = each.perplexity / each.plain_perplexity - 1
    whole = sum(each.function_seconds.values())
    shares = {name: seconds / whole for name, seconds in each.function_seconds.items()}
    return row | {f"{name}_share": share for name, share in (shares | each.top_down).items()}


def _compare(rows: list[Row]) -> None:
    """Of one length, in the order of the lesson."""
    own = [row for row in rows if row["version"] != "pytorch"]
    for before, row in pairwise(own):
        row |= _ended("gain", paired_speedup(row["medians"], before["medians"]))
        row["gain_over"] = before["version"]
    for row in own if rows[-1]["version"] == "pytorch" else []:
        row |= _ended("against_pytorch", paired_speedup(row["medians"], rows[-1]["medians"]))


def _finding(rows: list[Row]) -> str | None:
    longest = max(row["tokens"] for row in rows)
    at = {row["version"]: row for row in rows if row["tokens"] == longest}
    exact = [row for name, row in at.items() if name not in ("int8", "pytorch")]
    if not exact:
        return None
    first, best = exact[0], min(exact, key=itemgetter("seconds"))
    text = (
        f"In C, {best['model']} read {longest:,} tokens in {duration(best['seconds'])} with "
        f"{best['version']}"
    )
    if best is not first:
        text += (
            f", {figure(first['seconds'] / best['seconds'])} times the speed of {first['version']}"
        )
    if best.get("against_pytorch"):
        text += f", and {figure(best['against_pytorch'])} times PyTorch's"
        text += interval(best["against_pytorch_low"], best["against_pytorch_high"])
    text += f". It decoded {figure(best['decode_tokens_per_s'])} tokens/s"
    if best.get("decode_bandwidth_share"):
        text += f", at {percent(best['decode_bandwidth_share'])} of the measured bandwidth"
    if small := at.get("int8"):
        change = small["perplexity_change"]
        text += (
            f", and {figure(small['decode_tokens_per_s'])} in int8, at a "
            f"{percent(abs(change))} {'higher' if change > 0 else 'lower'} perplexity"
        )
    return f"{text}."


def timings(manifest: Manifest) -> Iterator[Timing]:
    for entry, shared, job in results(manifest, "gpt2_kernels", Gpt2Kernels):
        shared["other_cores"] = job and job.other_cores
        for each in job.passes if job else passes(entry.settings):
            row = shared | each.model_dump(exclude=None if job else {"status", "reason"})
            more = f"{each.version}, {each.tokens} tokens"
            yield timing("prompt in C", row, process_medians(each.seconds), more=more)
            yield timing("token in C", row, process_medians(each.token_seconds), more=more)


SECTIONS = (
    ReportSection(
        name="gpt2_kernels",
        steps=("gpt2_kernels",),
        analyse=analyse,
        title="GPT-2 in C",
        templates=("gpt2_kernels",),
        figures="transformerbench.experiments.kernels.figures",
        timings=timings,
    ),
)
