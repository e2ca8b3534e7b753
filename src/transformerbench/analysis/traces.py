"""Self time by operator and by kernel, from a PyTorch profiler trace."""

import gzip
import json
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

LAUNCHES = ("cuda_runtime", "cuda_driver")
GPU_WORK = ("kernel", "gpu_memcpy", "gpu_memset")
NO_OPERATOR = "(outside any operator)"

Event = dict[str, Any]


class Cost(NamedTuple):
    name: str
    self_ms: float
    calls: int


@dataclass(frozen=True)
class Costs:
    """Each list is costliest first, and counts every moment once."""

    host_operators: list[Cost]  # time in an operator, less the operators that it calls
    gpu_operators: list[Cost]  # GPU time that an operator launched itself
    kernels: list[Cost]  # the same GPU time, by kernel


def read_costs(path: Path) -> Costs:
    return costs(json.loads(gzip.decompress(path.read_bytes()))["traceEvents"])


def costs(events: Iterable[Event]) -> Costs:
    spans = [event for event in events if event.get("ph") == "X"]
    operators: list[Event] = []
    self_us: list[float] = []
    launcher: dict[int, int | None] = {}  # a launch's correlation id to its operator's index
    open_by_thread: dict[object, list[tuple[int, int]]] = defaultdict(list)  # (index, end)
    host = (span for span in spans if span.get("cat") in ("cpu_op", *LAUNCHES))
    for span in sorted(host, key=lambda s: (s["ts"], s["cat"] != "cpu_op", -s["dur"])):
        # In whole nanoseconds, so that rounding cannot turn a neighbour into a child.
        start = round(span["ts"] * 1000)
        enclosing = open_by_thread[span["pid"], span["tid"]]
        while enclosing and enclosing[-1][1] <= start:
            enclosing.pop()
        parent = enclosing[-1][0] if enclosing else None
        if span["cat"] in LAUNCHES:
            launcher[span["args"]["correlation"]] = parent
            continue
        if parent is not None:
            self_us[parent] -= span["dur"]
        enclosing.append((len(operators), start + round(span["dur"] * 1000)))
        operators.append(span)
        self_us.append(span["dur"])

    # Work whose launch is not in the trace began before the recording did.
    work = [s for s in spans if s.get("cat") in GPU_WORK and s["args"]["correlation"] in launcher]
    launched_us: dict[int | None, float] = defaultdict(float)
    for span in work:
        launched_us[launcher[span["args"]["correlation"]]] += span["dur"]
    return Costs(
        host_operators=_ranked((op["name"], us) for op, us in zip(operators, self_us, strict=True)),
        gpu_operators=_ranked(
            (NO_OPERATOR if index is None else operators[index]["name"], us)
            for index, us in launched_us.items()
        ),
        kernels=_ranked((span["name"], span["dur"]) for span in work),
    )


def _ranked(calls: Iterable[tuple[str, float]]) -> list[Cost]:
    by_name = defaultdict(list)
    for name, microseconds in calls:
        by_name[name].append(microseconds)
    totals = [Cost(name, sum(each) / 1000, len(each)) for name, each in by_name.items()]
    return sorted(totals, key=lambda cost: (-cost.self_ms, cost.name))
