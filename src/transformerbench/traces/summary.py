"""From a trace file to its lines: each operator by shape, with its kernels."""

import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

from transformerbench.errors import Message, UserError
from transformerbench.measure.records import MODULE
from transformerbench.traces import groups, timeline
from transformerbench.traces.flops import NO_WORK, Work, count_work, outermost_matmul
from transformerbench.traces.parsing import HOW_TO_EXPORT
from transformerbench.traces.records import Kernel, Line, Traced
from transformerbench.traces.spans import CALL, OPERATOR, Span, Spans, read_spans

NS_PER_MS = 1e6
NO_OPERATOR = "(outside any operator)"
# Torch shows fp32 inputs either way. Only the kernel's name tells.
TF32_KERNEL = re.compile(r"tf32|tensorop_s1688", re.IGNORECASE)
NOTABLE_OVERLAP = 1.01
NO_CUPTI: Message = (
    "the profiler could not load CUPTI (LD_LIBRARY_PATH may hide it) or lacked permission to use it"
)


@dataclass
class _Tally:
    calls: int = 0
    ns: float = 0
    busy_ns: float = 0
    work: Work | None = NO_WORK
    kernels: dict[str, "_Tally"] = field(default_factory=dict)

    def add(self, ns: float, busy_ns: float, work: Work | None = None) -> None:
        self.calls += 1
        self.ns += ns
        self.busy_ns += busy_ns
        self.work = self.work.plus(work) if self.work and work else None


Tallies = dict[tuple[str, str, str], _Tally]  # by group, operator and shape


def summarise(path: Path, name: str) -> Traced:
    """`name` is what messages call the file."""
    spans = read_spans(path, name)
    timeline.nest(spans.host)
    launched = timeline.launches(spans.host, name)
    operators = [span for span in spans.host if span.kind == OPERATOR]
    # Work whose launch is not in the trace began before the recording did.
    work = [span for span in spans.work if span.correlation in launched] or spans.work
    only_copies = all(span.name.startswith(("Memcpy", "Memset")) for span in work)
    if only_copies and any(_unanswered(spans.host, work)):
        work = []  # its kernels were lost
    work.sort(key=lambda span: span.start)
    if work:
        tallies = _on_gpu(work, launched, spans.parameters)
        idle = timeline.gpu_idle(work, launched, spans.host)
    elif operators:
        tallies = _on_host(operators, spans.parameters)
        whole = max(operator.end for operator in operators) - operators[0].start
        idle = timeline.Idle({timeline.BETWEEN_OPERATORS: whole - timeline.covered(operators)})
    if not (busy := timeline.covered(work or operators)):
        raise UserError(f"{name} holds no time in PyTorch operators or kernels. {HOW_TO_EXPORT}")
    lines = [_line(*key, tally) for key, tally in tallies.items()]
    calls = any(span.kind == CALL for span in spans.host)
    return Traced(
        clock="gpu" if work else "host",
        unavailable=None if work else _why_no_kernels(spans, calls),
        gpu=spans.gpus[0] or None if len(set(spans.gpus)) == 1 else None,
        launches=calls or spans.timed_by_events,
        steps=len({s.name for s in spans.host if s.name.startswith("ProfilerStep#")}) or None,
        busy_ms=busy / NS_PER_MS,
        idle_ms={cause: ns / NS_PER_MS for cause, ns in idle.causes.items()},
        waits_most_in=idle.waits_most_in,
        lines=sorted(lines, key=lambda line: -line.busy_ms),
        notes=list(_notes(spans, work, operators, busy)),
    )


def _on_gpu(work: list[Span], launched: dict[int | None, Span], parameters: int | None) -> Tallies:
    shares = timeline.fair_shares([span.start for span in work], [span.end for span in work])
    by_call: dict[tuple[Span, str | None], list[tuple[Span, float]]] = defaultdict(list)
    for span, share in zip(work, shares, strict=True):
        launch = launched.get(span.correlation, span)
        by_call[launch.parent or launch, groups.kernel_group(span.name)].append((span, share))
    times = {key: timeline.covered(span for span, _ in own) for key, own in by_call.items()}
    computing = {
        call: ns for (call, group), ns in times.items() if call.kind == OPERATOR and not group
    }
    counts = count_work(computing, parameters, on_gpu=True)
    tallies: Tallies = defaultdict(_Tally)
    for (call, group), own in by_call.items():
        done = None if group else counts.get(call)
        if group == groups.TRANSFERS and all(span.copied_bytes is not None for span, _ in own):
            done = Work(0, sum(span.copied_bytes or 0 for span, _ in own))
        if done and done.matrix_dtype == "fp32" and any(TF32_KERNEL.search(s.name) for s, _ in own):
            done = done._replace(matrix_dtype="tf32")
        tally = tallies[_key(call, group)]
        tally.add(times[call, group], sum(share for _, share in own), done)
        for span, share in own:
            tally.kernels.setdefault(span.name, _Tally()).add(span.end - span.start, share)
    return tallies


def _on_host(operators: list[Span], parameters: int | None) -> Tallies:
    owners, starts, ends = zip(*timeline.own_stretches(operators), strict=True)
    times, busy = dict.fromkeys(operators, 0.0), dict.fromkeys(operators, 0.0)
    shares = timeline.fair_shares(starts, ends)
    for operator, start, end, share in zip(owners, starts, ends, shares, strict=True):
        times[operator] += end - start
        busy[operator] += share
    tallies: Tallies = defaultdict(_Tally)
    for operator, done in count_work(times, parameters, on_gpu=False).items():
        tallies[_key(operator, None)].add(times[operator], busy[operator], done)
    return tallies


def _key(call: Span, group: str | None) -> tuple[str, str, str]:
    group = group or call.group or (groups.MATMUL if outermost_matmul(call) else groups.OTHER)
    if call.kind != OPERATOR:
        return group, groups.GRAPH if "GraphLaunch" in call.name else NO_OPERATOR, ""
    return group, call.name, call.inputs.shape if call.inputs else ""


def _line(group: str, operator: str, shape: str, tally: _Tally) -> Line:
    kernels = [
        Kernel(name=name, calls=k.calls, ms=k.ns / NS_PER_MS, busy_ms=k.busy_ns / NS_PER_MS)
        for name, k in tally.kernels.items()
    ]
    flops, moved, dtype = tally.work or (None, None, None)
    return Line(
        group=group,
        operator=operator,
        shape=shape,
        calls=tally.calls,
        ms=tally.ns / NS_PER_MS,
        busy_ms=tally.busy_ns / NS_PER_MS,
        flops=flops,
        bytes=moved,
        matrix_dtype=dtype,
        kernels=sorted(kernels, key=lambda kernel: -kernel.busy_ms),
    )


def _unanswered(host: list[Span], work: list[Span]) -> list[bool]:
    """For each launch of a kernel, whether the kernel is missing."""
    ran = {span.correlation for span in work}
    return [s.correlation not in ran for s in host if s.kind == CALL and "LaunchKernel" in s.name]


def _why_no_kernels(spans: Spans, calls: bool) -> Message:
    if spans.timed_by_events:
        return "the old autograd profiler records no kernels; torch.profiler does"
    if calls:
        return f"the trace has calls to a GPU but no kernels. Either none ran, or {NO_CUPTI}"
    return (
        "the trace holds no kernels. Either the work ran on the CPU, or ProfilerActivity.CUDA was "
        f"not recorded, or {NO_CUPTI}"
    )


def _notes(spans: Spans, work: list[Span], operators: list[Span], busy: int) -> Iterator[Message]:
    if work and (left_out := len(spans.work) - len(work)):
        yield f"Left out, since their launch is not in the trace: {_events(left_out, 'GPU ')}."
    asked = _unanswered(spans.host, work)
    if work and (lost := sum(asked)):
        yield (
            f"{lost:,} of {len(asked):,} launches have no kernel in the trace, so busy time may be "
            "too short. The recording ended before they ran, they were captured into a graph, or "
            "the profiler's buffers were full."
        )
    if (summed := sum(span.end - span.start for span in work)) > NOTABLE_OVERLAP * busy:
        yield (
            f"Kernels overlap: their times add up to {summed / busy:,.0%} of busy time. The "
            "breakdown splits each moment among the kernels that ran in it."
        )
    if len(spans.gpus) > 1:
        yield f"{len(spans.gpus)} GPUs worked, and a moment counts as busy if any of them was."
    if spans.mended:
        yield f"Not valid JSON, and so read without shapes: {_events(spans.mended)}."
    if not operators:
        yield (
            "It holds no operators. Record ProfilerActivity.CPU too, to learn what launched each "
            "kernel."
        )
    elif not any(operator.inputs for operator in operators):
        yield "It holds no shapes, so FLOPs and bytes are unknown. Record with record_shapes=True."
    if operators and not any(span.name.startswith(MODULE) for span in spans.host):
        yield (
            "It names no modules, so attention's projections cannot be told from feed-forward "
            "layers. Record with with_stack=True."
        )


def _events(count: int, kind: str = "") -> Message:
    return f"{count:,} {kind}{'event' if count == 1 else 'events'}"
