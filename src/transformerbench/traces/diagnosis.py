"""One trace held to a device's ceilings: its verdict, and the same for each group."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

from transformerbench.traces.records import Traced
from transformerbench.traces.roofline import (
    COMPUTE,
    OVERHEAD,
    UNRATED,
    Peaks,
    Portion,
    advertised_peaks,
    rate,
)
from transformerbench.traces.timeline import BETWEEN_OPERATORS, HOST, QUEUED

PROFILER = "the profiler itself (estimate)"
PROFILER_OR_HOST = "the profiler, and any real gaps that it hides"
ABOVE_CEILING = 1.1
ROUNDING_MS = 1e-6
ROOFLINE = [
    *("group", "ms", "flops", "bytes", "flops_per_byte", "gflops_per_s", "gb_per_s"),
    *("bound", "ceiling_share", "most_gain"),
]


class Cost(NamedTuple):
    name: str
    ms: float
    calls: int


@dataclass(frozen=True)
class Diagnosis:
    traced: Traced
    roof: Peaks | None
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
        rated = [rate(line, self.roof, self.traced.clock) for line in self.traced.lines]
        return Portion(
            rated,
            sum(
                ms
                for cause, ms in self.idle_ms.items()
                if cause not in (PROFILER, PROFILER_OR_HOST)
            ),
        )

    @cached_property
    def groups(self) -> dict[str, Portion]:
        """Costliest first."""
        members = defaultdict(list)
        for each in self.whole.rated:
            members[each.line.group].append(each)
        portions = {group: Portion(rated) for group, rated in members.items()}
        return dict(sorted(portions.items(), key=lambda item: -item[1].ms))

    @cached_property
    def bound(self) -> str | None:
        return self.whole.bound() if self.computes else None

    def verdict(self) -> dict[str, Any]:
        whole = self.whole
        limited = whole.limited_by(self.bound or "")
        flops, moved, _ = whole.work() or (None, None, None)
        # Overhead has no ceiling of its own. What it costs shows in the share of the whole run.
        reaching = whole if self.bound == OVERHEAD else limited
        return {
            "bound": self.bound,
            "bound_share": self.bound and limited.ms / whole.ms,
            "ceiling_share": self.bound and reaching.ceiling_share(),
            "most_gain": self.bound and limited.most_gain(whole.ms),
            "unrated_share": whole.limited_by(UNRATED).ms / whole.ms if self.computes else None,
            "flops": flops,
            "bytes": moved,
            "ceilings": self.roof and self.roof.source,
        }

    def roofline(self) -> list[dict[str, Any]]:
        rows = []
        for group, portion in self.groups.items():
            flops, moved, ms = portion.work() or (None, None, 0)
            row: dict[str, Any] = dict.fromkeys(ROOFLINE)
            row |= {"group": group, "ms": portion.ms, "flops": flops, "bytes": moved}
            if flops is not None and moved and ms:
                row["flops_per_byte"] = flops / moved
                if self.computes:
                    row |= {"gflops_per_s": flops / ms / 1e6, "gb_per_s": moved / ms / 1e6}
            if self.computes:
                row |= {"bound": portion.bound(), "ceiling_share": portion.ceiling_share()}
                row["most_gain"] = portion.most_gain(self.whole.ms)
            rows.append(row)
        return rows

    def beats_its_ceiling(self) -> bool:
        products = self.whole.limited_by(COMPUTE)
        needed = sum((each.reached or 0) * each.line.busy_ms for each in products.rated)
        return self.computes and needed > ABOVE_CEILING * products.ms

    def notes(self) -> list[str]:
        above = (
            "Its matrix products ran faster than the ceiling, so the shares of it are too high. "
            "The ceiling is too low, or the trace has other types or fewer products than it shows."
        )
        return self.traced.notes + [above] * self.beats_its_ceiling()

    def matrix_dtype(self) -> str | None:
        """The one that most time is spent multiplying in."""
        lines = self.traced.lines
        dtypes = ranked(Cost(x.matrix_dtype, x.ms, x.calls) for x in lines if x.matrix_dtype)
        return dtypes[0].name if dtypes else None

    def operators(self) -> list[Cost]:
        return ranked(Cost(line.operator, line.ms, line.calls) for line in self.traced.lines)

    def kernels(self) -> list[Cost]:
        return ranked(Cost(k.name, k.ms, k.calls) for x in self.traced.lines for k in x.kernels)


def ranked(costs: Iterable[Cost]) -> list[Cost]:
    """One for each name, costliest first."""
    totals: dict[str, Cost] = {}
    for name, ms, calls in costs:
        before = totals.get(name, Cost(name, 0, 0))
        totals[name] = Cost(name, before.ms + ms, before.calls + calls)
    return sorted(totals.values(), key=lambda cost: (-cost.ms, cost.name))


def imported(traced: Traced, here: Peaks | None = None) -> Diagnosis:
    """Of a user's trace. Without kernels, only the user can know that it ran on a CPU."""
    on_gpu = traced.clock == "gpu"
    return Diagnosis(traced, here or advertised_peaks(traced.gpu), on_gpu or here is not None)
