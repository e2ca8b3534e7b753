"""What limits a trace on a device with known peaks, as a whole and in each group of operators."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from transformerbench.jobs.rows import grouped
from transformerbench.traces.records import Traced
from transformerbench.traces.roofline import (
    COMPUTE,
    OVERHEAD,
    UNRATED,
    Peaks,
    Portion,
    advertised_peaks,
    rate_line,
)
from transformerbench.traces.timeline import BETWEEN_OPERATORS, HOST, QUEUED

PROFILER = "the profiler itself (estimate)"
PROFILER_OR_HOST = "the profiler, and any real gaps that it hides"
ABOVE_PEAK = 1.1
ROUNDING_MS = 1e-6


class OperatorTime(NamedTuple):
    name: str
    ms: float
    calls: int


@dataclass(kw_only=True)
class Verdict:
    """Of a whole trace. The names are columns of profiles.csv, and keys of `trace --json`."""

    flops: int | None = None
    bytes: int | None = None
    bound: str | None = None  # what limits the most time
    bound_share: float | None = None  # of the run's time
    ceiling_share: float | None = None  # of the peak, that those operators reach
    most_gain: float | None = None  # the run's speed-up if they reached it
    unrated_share: float | None = None
    ceilings: str | None = None  # whether the peaks are measured or advertised


@dataclass(kw_only=True)
class RooflinePoint:
    """One group of operators. The names are columns of roofline.csv, and keys of `trace --json`."""

    group: str
    ms: float
    flops: int | None = None
    bytes: int | None = None
    flops_per_byte: float | None = None
    gflops_per_s: float | None = None
    gb_per_s: float | None = None
    bound: str | None = None
    ceiling_share: float | None = None
    most_gain: float | None = None


@dataclass(frozen=True)
class Diagnosis:
    traced: Traced
    peaks: Peaks | None
    computes: bool  # whether the trace's times are those of the arithmetic, and not of queuing it
    traced_ms: float | None = None  # a clock around the traced work, where we recorded it
    plain_ms: float | None = None  # the same work without the profiler

    @cached_property
    def idle_ms(self) -> dict[str, float]:
        """By cause. The profiler slows the host, and so mostly adds to the gaps."""
        idle = dict(self.traced.idle_ms)
        if self.traced_ms is None or self.plain_ms is None:
            return idle
        ends = self.traced_ms - self.traced.busy_ms - sum(idle.values())
        host = HOST if self.traced.clock == "gpu" else BETWEEN_OPERATORS
        idle[host] = idle.get(host, 0) + max(0, ends)
        hosts = sum(ms for cause, ms in idle.items() if cause != QUEUED)
        if (added := min(hosts, self.traced_ms - self.plain_ms)) > 0:
            idle = {c: ms if c == QUEUED else ms * (1 - added / hosts) for c, ms in idle.items()}
            idle[PROFILER if added < hosts else PROFILER_OR_HOST] = added
        return {cause: ms for cause, ms in idle.items() if ms > ROUNDING_MS}

    @cached_property
    def whole(self) -> Portion:
        """The run as it would have been without the profiler."""
        rated = [rate_line(line, self.peaks, self.traced.clock) for line in self.traced.lines]
        added = (PROFILER, PROFILER_OR_HOST)
        return Portion(rated, sum(ms for cause, ms in self.idle_ms.items() if cause not in added))

    @cached_property
    def groups(self) -> dict[str, Portion]:
        """Costliest first."""
        portions = map(Portion, grouped(self.whole.rated, lambda each: each.line.group))
        return {each.rated[0].line.group: each for each in sorted(portions, key=lambda p: -p.ms)}

    @cached_property
    def bound(self) -> str | None:
        return self.whole.bound() if self.computes else None

    def verdict(self) -> Verdict:
        whole = self.whole
        flops, moved, _ = whole.work() or (None, None, None)
        verdict = Verdict(bound=self.bound, flops=flops, bytes=moved)
        if self.peaks:
            verdict.ceilings = self.peaks.source
        if self.computes:
            verdict.unrated_share = whole.limited_by(UNRATED).ms / whole.ms
        if self.bound:
            limited = whole.limited_by(self.bound)
            verdict.bound_share = limited.ms / whole.ms
            # Overhead has no peak of its own. What it costs shows in the share of the whole run.
            verdict.ceiling_share = (whole if self.bound == OVERHEAD else limited).peak_share()
            verdict.most_gain = limited.most_gain(whole.ms)
        return verdict

    def roofline(self) -> list[RooflinePoint]:
        points = []
        for group, portion in self.groups.items():
            flops, moved, ms = portion.work() or (None, None, 0)
            point = RooflinePoint(group=group, ms=portion.ms, flops=flops, bytes=moved)
            if flops is not None and moved and ms:
                point.flops_per_byte = flops / moved
                if self.computes:
                    point.gflops_per_s, point.gb_per_s = flops / ms / 1e6, moved / ms / 1e6
            if self.computes:
                point.bound, point.ceiling_share = portion.bound(), portion.peak_share()
                point.most_gain = portion.most_gain(self.whole.ms)
            points.append(point)
        return points

    def exceeds_peak(self) -> bool:
        matmuls = self.whole.limited_by(COMPUTE)
        needed = sum((each.reached or 0) * each.line.busy_ms for each in matmuls.rated)
        return self.computes and needed > ABOVE_PEAK * matmuls.ms

    def notes(self) -> list[str]:
        notes = list(self.traced.notes)
        if self.exceeds_peak():
            notes.append(
                "Its matrix multiplications ran faster than the peak, so the shares of the peak "
                "are too high. Either the peak is too low, or the run used other types or fewer "
                "multiplications than the trace shows."
            )
        return notes

    def matrix_dtype(self) -> str | None:
        """The one that most time is spent multiplying in."""
        dtypes = ranked((x.matrix_dtype, x.ms, 0) for x in self.traced.lines if x.matrix_dtype)
        return dtypes[0].name if dtypes else None

    def operators(self) -> list[OperatorTime]:
        return ranked((line.operator, line.ms, line.calls) for line in self.traced.lines)

    def kernels(self) -> list[OperatorTime]:
        return ranked((k.name, k.ms, k.calls) for line in self.traced.lines for k in line.kernels)


def ranked(costs: Iterable[tuple[str, float, int]]) -> list[OperatorTime]:
    """The milliseconds and the calls of each name, costliest first."""
    totals: dict[str, OperatorTime] = {}
    for name, ms, calls in costs:
        before = totals.get(name, OperatorTime(name, 0, 0))
        totals[name] = OperatorTime(name, before.ms + ms, before.calls + calls)
    return sorted(totals.values(), key=lambda cost: (-cost.ms, cost.name))


def imported(traced: Traced, here: Peaks | None = None) -> Diagnosis:
    """Of a user's trace. Without kernels, only the user can know that it ran on a CPU."""
    on_gpu = traced.clock == "gpu"
    return Diagnosis(traced, here or advertised_peaks(traced.gpu), on_gpu or here is not None)
