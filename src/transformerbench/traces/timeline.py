"""What called what on the host, and when the device was busy or idle. Times are nanoseconds."""

import re
from bisect import bisect_right
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from transformerbench.errors import UserError
from transformerbench.traces.groups import operator_group, scope_group
from transformerbench.traces.spans import CALL, OPERATOR, SCOPE, Span

HOST = "waiting for the host"
SYNCHRONISATION = "synchronisation"
QUEUED = "between queued kernels"
BETWEEN_OPERATORS = "between operators"
UNKNOWN = "cause unknown"
LAUNCH_LATENCY_NS = 50_000  # a kernel that starts later than this waited for something else
BLOCKING = re.compile(r"Synchronize|Memcpy(?!.*Async)|^(cuda|hip)Free$")


def nest(host: list[Span]) -> None:
    """Sort the spans by start, and give each its `parent` and its `group`."""
    # Among spans that start together and are equally long, the outer kind comes first.
    host.sort(key=lambda span: (span.start, span.kind == CALL, -span.end, span.kind))
    # Two stacks for each thread, since a scope need not nest with the operators.
    stacks: dict[object, tuple[list[Span], list[Span]]] = defaultdict(lambda: ([], []))
    by_id: dict[int | None, Span] = {}
    forward: dict[int, str | None] = {}
    for span in host:
        operators, scopes = stacks[span.thread]
        span.parent, scope = _innermost(operators, span), _innermost(scopes, span)
        if span.kind == CALL and not span.parent:
            span.parent = _named_by(span, by_id)
        inner = max(filter(None, (scope, span.parent)), key=lambda s: s.start, default=None)
        forward_pass = span.kind == SCOPE or (span.sequence is not None and not span.backward)
        # Gradient checkpointing runs a forward pass again, inside whichever node first needs it.
        span.group = inner.group if inner and not (inner.backward and forward_pass) else None
        if span.kind == SCOPE:
            span.group = scope_group(span.name, scope.name if scope else "", span.group)
            scopes.append(span)
        elif span.kind == OPERATOR:
            if span.parent:  # a clock of whole microseconds lets a child outlast its parent
                span.end = min(span.end, span.parent.end)
            if span.sequence is not None and span.backward:
                span.group = forward.get(span.sequence, span.group)
            span.group = operator_group(span.name) or span.group
            if span.sequence is not None and not span.backward:
                # Operators show the next number until one takes it, so the last is the one.
                forward[span.sequence] = span.group
            operators.append(span)
            by_id[span.external] = span


def _innermost(stack: list[Span], span: Span) -> Span | None:
    while stack and stack[-1].end <= span.start:
        stack.pop()
    return stack[-1] if stack else None


def _named_by(call: Span, by_id: dict[int | None, Span]) -> Span | None:
    """Some releases put calls on another thread than their operators. Some repeat another id."""
    own_id = call.external not in (None, 0, call.correlation)
    operator = by_id.get(call.external) if own_id else None
    return operator if operator and call.start <= operator.end else None


def launches(host: list[Span], name: str) -> dict[int | None, Span]:
    found: dict[int | None, Span] = {}
    for call in host:
        if call.kind == CALL and call.correlation is not None:
            first = found.setdefault(call.correlation, call)
            if first.thread[0] != call.thread[0]:
                raise UserError(
                    f"{name} merges the traces of several processes, whose kernels cannot be told "
                    "apart. Give the trace of one process."
                )
    return found


def own_stretches(operators: list[Span]) -> Iterator[tuple[Span, int, int]]:
    """The stretches in which each operator ran and none that it called did."""
    resumed = {operator: operator.start for operator in operators}
    for operator in operators:
        if parent := operator.parent:
            yield parent, resumed[parent], operator.start
            resumed[parent] = operator.end
    for operator, start in resumed.items():
        yield operator, start, operator.end


class Idle(NamedTuple):
    causes: dict[str, int]
    waits_most_in: str | None = None


def fair_shares(starts: Sequence[int], ends: Sequence[int]) -> list[float]:
    """Each stretch's length, where a moment is split equally among all that cover it."""
    edges, places = np.unique(np.array([*starts, *ends], np.int64), return_inverse=True)
    first, last = places[: len(starts)], places[len(starts) :]
    running = np.cumsum(np.bincount(first, None, len(edges)) - np.bincount(last, None, len(edges)))
    each = np.where(running[:-1] > 0, np.diff(edges) / np.maximum(running[:-1], 1), 0)
    so_far = np.concatenate([[0], np.cumsum(each)])
    return list((so_far[last] - so_far[first]).tolist())


def covered(spans: Iterable[Span]) -> int:
    """The length of the union of spans, which are sorted by start."""
    total, reached = 0, None
    for span in spans:
        start = span.start if reached is None else max(span.start, reached)
        reached = max(start, span.end)
        total += reached - start
    return total


def gpu_idle(work: Sequence[Span], launches: dict[int | None, Span], host: list[Span]) -> Idle:
    """Why the GPU stood still in each gap of `work`, which is sorted by start."""
    pageable = {span.correlation for span in work if "Pageable" in span.name}
    launching = {launches[s.correlation].thread for s in work if s.correlation in launches}
    waits = [
        call
        for call in host
        if call.kind == CALL
        and call.thread in launching
        and (BLOCKING.search(call.name) or call.correlation in pageable)
    ]
    waits.sort(key=lambda call: call.end)
    ends = [call.end for call in waits]
    causes: Counter[str] = Counter()
    culprits: Counter[str] = Counter()
    reached, counted = work[0].start, 0
    for span in work:
        gap, launch = span.start - reached, launches.get(span.correlation)
        if launch is None:
            causes[UNKNOWN] += max(0, gap)
        else:
            over = max(counted, bisect_right(ends, launch.start))
            after_launch = span.start - max(launch.end, reached)
            if gap > 0 and (launch.end <= reached or after_launch > LAUNCH_LATENCY_NS):
                causes[QUEUED] += after_launch
                gap -= after_launch
            if gap > 0:
                # Had it not waited for the GPU, the host would have been ahead by that long.
                for wait in waits[counted:over]:
                    lost = max(0, min(gap, min(wait.end, reached) - wait.start))
                    causes[SYNCHRONISATION] += lost
                    culprits[_outermost(wait).name] += lost
                    gap -= lost
                causes[HOST] += gap
            counted = over
        reached = max(reached, span.end)
    return Idle(+causes, next((name for name, _ in (+culprits).most_common(1)), None))


def _outermost(call: Span) -> Span:
    """The one of torch's operators that the user's code called, such as `aten::item`."""
    while call.parent and call.parent.name.startswith("aten::"):
        call = call.parent
    return call
