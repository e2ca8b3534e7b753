"""A device's peaks, what limits each line of a trace, and how short it could be at the peaks."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple

from transformerbench.measure.records import MeasuredPeaks
from transformerbench.simulator.catalogue import name_words, reported_gpu
from transformerbench.traces.groups import COMMUNICATION, TRANSFERS
from transformerbench.traces.records import Clock, Line, Traced

DTYPES = ("fp32", "tf32", "fp16", "bf16", "int8")

# What can limit an operator. It is unrated if its work, or the peak for that work, is unknown.
COMPUTE = "compute"
MEMORY = "memory"
OVERHEAD = "overhead"
TRANSFER = "transfer"
UNRATED = "unrated"

# A call of unknown work that is over this soon cannot have done much but start. On a GPU it also
# stands in for the launch overhead where that was not measured.
BRIEF_MS: dict[Clock, float] = {"gpu": 0.005, "host": 0.025}
LONGEST_BOOKKEEPING_MS = 1.0  # an operator that should do nothing, but takes longer, did something
NEARLY_ALL = 0.9  # of busy time. From less, a total or a throughput would mislead


@dataclass(frozen=True)
class Peaks:
    source: Literal["measured", "advertised"]
    flops_per_s: dict[str, float]  # by dtype
    bytes_per_s: float
    launch_seconds: float | None = None
    copy_bytes_per_s: float | None = None  # from the host
    read_bytes_per_s: float | None = None

    @property
    def read_only_bytes_per_s(self) -> float:
        """The limit of work that writes next to nothing. A CPU can write as much besides."""
        return self.read_bytes_per_s or self.bytes_per_s


def measured_peaks(measured: MeasuredPeaks) -> Peaks:
    best: dict[str, float] = {}
    for probe in measured.probes:
        if probe.seconds:
            key = probe.dtype or probe.quantity
            best[key] = max(best.get(key, 0), probe.amount / min(probe.seconds))
    memory, launches, copy = best.pop("memory"), best.pop("launch"), best.pop("copy", None)
    read = best.pop("read", None)
    return Peaks("measured", best, max(memory, read or 0), 1 / launches, copy, read)


def advertised_peaks(gpu: str | None) -> Peaks | None:
    if not (listed := reported_gpu(gpu)):
        return None
    flops_per_s = {dtype: peak for dtype in DTYPES if (peak := listed.flops_per_s(dtype))}
    return Peaks("advertised", flops_per_s, listed.gb_per_s * 1e9)


def device_of(traced: Traced, gpu_here: str | None) -> str | None:
    """Which device of this machine a trace can have been recorded on, if any."""
    if traced.clock == "host":
        return None if traced.launches else "cpu"
    same = gpu_here and name_words(traced.gpu or gpu_here) == name_words(gpu_here)
    return "cuda" if same else None


class Rated(NamedTuple):
    """A line of a trace, with what limits it."""

    line: Line
    bound: str
    reached: float | None  # its share of the peak. A cache can take it above 1

    @property
    def least_ms(self) -> float:
        """The part of its busy time that would remain at the peak."""
        share = 1 if self.bound == UNRATED else min(1, self.reached or 0)
        return share * self.line.busy_ms


def rate_line(line: Line, peaks: Peaks | None, clock: Clock) -> Rated:
    if line.group == COMMUNICATION:
        return Rated(line, COMMUNICATION, None)
    brief = line.ms <= line.calls * BRIEF_MS[clock]
    if line.group == TRANSFERS:
        reached = None
        if peaks and peaks.copy_bytes_per_s and line.bytes and line.ms:
            reached = 1e3 * line.bytes / peaks.copy_bytes_per_s / line.ms
        return Rated(line, OVERHEAD if brief else TRANSFER, reached)
    if line.flops == line.bytes == 0 or not line.ms:
        idle = line.ms <= line.calls * LONGEST_BOOKKEEPING_MS
        return Rated(line, OVERHEAD, 0) if idle else Rated(line, UNRATED, None)
    if peaks is None or line.flops is None or line.bytes is None:
        return Rated(line, OVERHEAD if brief else UNRATED, None)
    needs = {MEMORY: 1e3 * line.bytes / peaks.bytes_per_s}
    if line.matrix_dtype:
        if line.matrix_dtype not in peaks.flops_per_s:
            return Rated(line, OVERHEAD if brief else UNRATED, None)
        needs[COMPUTE] = 1e3 * line.flops / peaks.flops_per_s[line.matrix_dtype]
    bound = max(needs, key=needs.__getitem__)
    launch_ms = 1e3 * peaks.launch_seconds if peaks.launch_seconds else BRIEF_MS[clock]
    too_small = needs[bound] < line.calls * launch_ms
    return Rated(line, OVERHEAD if too_small else bound, needs[bound] / line.ms)


@dataclass(frozen=True)
class Portion:
    """Some lines of a run, and some of its idle time, which is overhead."""

    rated: Sequence[Rated]
    idle_ms: float = 0

    @property
    def ms(self) -> float:
        return self.idle_ms + sum(each.line.busy_ms for each in self.rated)

    @property
    def least_ms(self) -> float:
        return sum(each.least_ms for each in self.rated)

    def limited_by(self, bound: str) -> "Portion":
        lines = [each for each in self.rated if each.bound == bound]
        return Portion(lines, self.idle_ms if bound == OVERHEAD else 0)

    def bound(self) -> str | None:
        """What limits the most time, unless that is time of which nothing is known."""
        spent = defaultdict(float, {OVERHEAD: self.idle_ms})
        for each in self.rated:
            spent[each.bound] += each.line.busy_ms
        bound = max(spent, key=spent.__getitem__)
        return None if bound == UNRATED else bound

    def peak_share(self) -> float | None:
        """How much of its time would remain at the peaks, where nearly all of it has one."""
        rated = [each for each in self.rated if each.reached is not None or each.bound == OVERHEAD]
        known = Portion(rated, self.idle_ms)
        if not (any(each.reached for each in rated) and self._nearly_all(known)):
            return None
        return known.least_ms / known.ms

    def most_gain(self, whole_ms: float) -> float | None:
        """How many times as fast a run of `whole_ms` would be, with this at its peaks."""
        left = whole_ms - self.ms + self.least_ms
        return whole_ms / left if self.bound() and left > 1e-9 * whole_ms else None

    def work(self) -> tuple[int, int, float] | None:
        """FLOPs, bytes and their milliseconds, where nearly all of the work is known."""
        known = [each for each in self.rated if each.line.flops is not None]
        brief = [each for each in self.rated if each.line.flops is None and each.bound == OVERHEAD]
        counted, moved = Portion(known + brief), sum(each.line.bytes or 0 for each in known)
        if not (moved and self._nearly_all(counted)):
            return None
        return sum(each.line.flops or 0 for each in known), moved, counted.ms

    def _nearly_all(self, known: "Portion") -> bool:
        return known.ms - known.idle_ms >= NEARLY_ALL * (self.ms - self.idle_ms)
