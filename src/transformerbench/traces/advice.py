"""A diagnosis in words: what limits the run, and what would help."""

from collections.abc import Iterator

from transformerbench.traces.diagnosis import Diagnosis, ranked
from transformerbench.traces.groups import COMMUNICATION, EMBEDDING, GRAPH, OPTIMIZER
from transformerbench.traces.roofline import COMPUTE, MEMORY, OVERHEAD, TRANSFER, Portion, Rated
from transformerbench.traces.timeline import QUEUED, SYNCHRONISATION
from transformerbench.wording import figure, percent, shortened

NOTABLE = 0.1  # of the run's time; less is not worth a sentence
FASTER_DTYPE = 1.5
NEAR_PEAK = 0.7
NARROWER = {"fp32": ("tf32", "bf16", "fp16"), "tf32": ("bf16", "fp16")}
LIMITED = {
    COMPUTE: "operators limited by arithmetic take",
    MEMORY: "operators limited by memory take",
    OVERHEAD: "idle time and calls too small to fill the device take",
    TRANSFER: "copies between the host and the GPU take",
    COMMUNICATION: "exchanges between GPUs take",
}


def verdict_words(diagnosis: Diagnosis) -> str:
    """To follow "It is"."""
    verdict = diagnosis.verdict()
    if not diagnosis.bound:
        return f"without a verdict, since {_why_none(diagnosis)}."
    text = (
        f"{diagnosis.bound}-bound: {LIMITED[diagnosis.bound]} {percent(verdict.bound_share)} "
        "of the time"
    )
    if verdict.ceiling_share is not None:
        reach = ", and the run reaches" if diagnosis.bound == OVERHEAD else " and reach"
        text += f"{reach} {percent(verdict.ceiling_share)} of the {verdict.ceilings} peak"
    text += "."
    if gain := verdict.most_gain:
        has_peak = diagnosis.bound in (COMPUTE, MEMORY)
        fixed = "With the same operators, reaching it" if has_peak else "Removing that"
        text += f" {fixed} would make the run at most {figure(gain)} times as fast."
    if (verdict.unrated_share or 0) >= NOTABLE:
        text += f" {percent(verdict.unrated_share)} of the time could not be rated."
    return text


def _why_none(diagnosis: Diagnosis) -> str:
    if not diagnosis.computes:
        return "the host's times may be those of queuing work for a GPU"
    if diagnosis.whole.work() is None:
        return "the FLOPs and bytes of much of its time are unknown"
    if diagnosis.peaks is None:
        return f"the peaks of {diagnosis.traced.gpu or 'its device'} are unknown"
    return f"{percent(diagnosis.verdict().unrated_share)} of its time could not be rated"


def advice(diagnosis: Diagnosis, padding_share: float = 0) -> list[str]:
    """For each limit that takes a notable part of the run, the largest first."""
    if not diagnosis.computes:
        return []
    whole = diagnosis.whole
    portions = {bound: whole.limited_by(bound) for bound in LIMITED}
    said: list[str] = []
    for bound, portion in sorted(portions.items(), key=lambda item: -item[1].ms):
        if portion.ms >= NOTABLE * whole.ms:
            said += ADVISERS[bound](diagnosis, portion) if bound in ADVISERS else [REMEDIES[bound]]
    if padding_share >= NOTABLE and diagnosis.bound in (COMPUTE, MEMORY):
        said.insert(0, f"Pack the rows: {percent(padding_share)} of the positions are padding.")
    return said


def _compute(diagnosis: Diagnosis, portion: Portion) -> Iterator[str]:
    peaks = diagnosis.peaks.flops_per_s if diagnosis.peaks else {}
    dtype = diagnosis.matrix_dtype() or ""
    gains = {
        d: peaks[d] / peaks[dtype] for d in NARROWER.get(dtype, ()) if {d, dtype} <= set(peaks)
    }
    if gains and (gain := max(gains.values())) >= FASTER_DTYPE:
        yield (
            f"Try {max(gains, key=gains.__getitem__)}, whose peak on this device is "
            f"{figure(gain)} times that of {dtype}, and check the accuracy."
        )
    if (portion.peak_share() or 0) >= NEAR_PEAK:
        yield (
            "The matrix multiplications are near their peak, so they need fewer tokens, a smaller "
            "model or a faster device."
        )
    else:
        worst = max(portion.rated, key=lambda each: each.line.busy_ms - each.least_ms)
        yield (
            f"Larger or more regular shapes use the device better: {shortened(worst.line.operator)}"
            f" in {worst.line.group} loses the most, at {percent(worst.reached)} of its peak."
        )


def _memory(diagnosis: Diagnosis, portion: Portion) -> Iterator[str]:
    def kind(rated: Rated) -> str:
        # An embedding's gradient is as large as its table, whatever the batch.
        if OPTIMIZER in diagnosis.groups and rated.line.group in (OPTIMIZER, EMBEDDING):
            return "steps"
        return "matmuls" if rated.line.matrix_dtype else "passes"

    most = ranked((kind(each), each.line.busy_ms, 0) for each in portion.rated)[0]
    share = percent(most.ms / diagnosis.whole.ms)
    if most.name == "steps":
        yield (
            f"Use a larger batch: passing over the weights and their gradients takes {share} of "
            "the time, whatever its size."
        )
    elif most.name == "matmuls":
        yield (
            "Use a larger batch or narrower weights: matrix multiplications that wait for memory "
            f"take {share} of the time."
        )
    else:
        passes = (each.line for each in portion.rated if kind(each) == "passes")
        top = ranked((line.operator, line.busy_ms, 0) for line in passes)[0]
        yield (
            f"Fuse operators, as torch.compile does: {shortened(top.name)} and others that only "
            f"pass over memory take {share} of the time."
        )


def _overhead(diagnosis: Diagnosis, portion: Portion) -> Iterator[str]:
    whole, traced = diagnosis.whole, diagnosis.traced
    notable_ms = NOTABLE * whole.ms
    waited = diagnosis.idle_ms.get(SYNCHRONISATION, 0)
    if waited >= notable_ms:
        yield (
            f"Synchronise less, above all in {shortened(traced.waits_most_in or '')}: making the "
            f"host wait leaves the GPU idle for {percent(waited / whole.ms)} of the time."
        )
    queued = diagnosis.idle_ms.get(QUEUED, 0)
    if queued >= notable_ms:
        yield (
            "Fuse short kernels, and look for streams that wait for each other: work that was "
            f"already launched stands still for {percent(queued / whole.ms)} of the time."
        )
    if portion.ms - waited - queued >= notable_ms:
        replayed = any(line.operator == GRAPH for line in traced.lines)
        text = "Make fewer and larger calls, through a larger batch or torch.compile"
        if traced.clock == "gpu" and not replayed:
            text += " with CUDA graphs"
        if (late := whole.idle_ms - waited - queued) >= notable_ms:
            gain = figure(whole.ms / (whole.ms - late))
            text += (
                ", and take other work off the host: without the gaps that it leaves, the run "
                f"would be {gain} times as fast"
            )
        yield f"{text}."


ADVISERS = {COMPUTE: _compute, MEMORY: _memory, OVERHEAD: _overhead}
REMEDIES = {
    TRANSFER: "Keep tensors on the GPU, or copy them from pinned memory while it computes.",
    COMMUNICATION: (
        "Give each GPU more work between exchanges, and see whether one keeps the others waiting."
    ),
}
