"""One traced step, in segments by layer. A model of a few layers can then stand for a deep one."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from itertools import groupby
from typing import NamedTuple

import numpy as np

from transformerbench.simulator.recorded_step import OperatorKind, Recording, Role, Stage

STEPS = 3  # the second has the optimizer's state, and the third meets the cache that it leaves
GENERATING = ("first_token", "between_tokens", "last_token", "generated")
PHASES = ("forward", *GENERATING, "backward", "update")
STAGES = {"first_token": Stage.FIRST_TOKEN, "last_token": Stage.LAST_TOKEN}
# The layers of a shallow model. The middle one is repeated, so it needs ordinary neighbours.
SHALLOW, MIDDLE = 5, 2


class Operator(NamedTuple):
    kind: OperatorKind
    halved: bool
    flops: float
    traffic: float


@dataclass
class Block:
    size: int
    role: Role
    summed: tuple[int, int] | None = None  # the rows and columns behind a block of partial sums


@dataclass
class Segment:
    """It begins with a phase, or where an operator first reads another layer's weight."""

    phase: str
    layer: int | None
    events: list[int] = field(default_factory=list)  # `n` makes block n, and `~n` frees it
    operators: list[Operator] = field(default_factory=list)


class TracedStep(NamedTuple):
    blocks: list[Block]
    segments: list[Segment]

    def recording(self) -> Recording:
        """The step, repeated. What it leaves behind lives as long as in a real run."""
        logs: dict[str, list[int]] = {phase: [] for phase in ("loading", *PHASES)}
        for segment in self.segments:
            logs[segment.phase] += segment.events
        roles = np.array([block.role for block in self.blocks])
        left = set(np.flatnonzero(roles != Role.WORKSPACE).tolist())
        left -= {~event for log in logs.values() for event in log}
        made = {phase: [block for block in log if block in left] for phase, log in logs.items()}
        roles[made["update"]] = Role.OPTIMIZER
        once = set(np.flatnonzero(np.isin(roles, (Role.OPTIMIZER, Role.WORKSPACE))).tolist())
        count, events = len(roles), list(logs["loading"])
        loaded = {~block for block in events if block >= 0}
        for step in range(STEPS):
            shift = step * count
            if step:
                events += [~(block + shift - count) for block in made["backward"]]
            for phase in PHASES:
                log = (e for e in logs[phase] if not (step and (e in once or e in loaded)))
                events += [event + shift if event >= 0 else event - shift for event in log]
                if step and phase == "forward":
                    events += [~(block + shift - count) for block in made["forward"]]
        # Blocks that are freed together go in no fixed order, and the allocator does not care.
        events = [e for _, run in groupby(events, lambda e: e < 0) for e in sorted(run)]
        operators = [
            (*operator, STAGES.get(segment.phase, Stage.STEP))
            for segment in self.segments
            for operator in segment.operators
        ]
        kinds, halved, flops, traffic, stages = map(np.array, zip(*operators, strict=True))
        sizes = np.array([block.size for block in self.blocks], float)
        summed = np.array([b.summed for b in self.blocks if b.summed], float).reshape(-1, 2)
        return Recording(
            events, roles, sizes, kinds, halved, 1.0 * flops, 1.0 * traffic, summed, stages
        )


class _Place(NamedTuple):
    """Of a block. Those of the middle layer and of its neighbours differ only in `layer`."""

    sweep: int  # which pass over the layers made it
    layer: int | None
    position: int  # among the blocks of its segment


def deepened(step: TracedStep, layers: int, trained_ratio: float) -> TracedStep:
    """The step of a shallow model, as it would be with `layers`. The caller must check that.

    The deep model has `trained_ratio` times as many weights to update. Raises `KeyError` where
    the layers prove to differ.
    """
    added, sweeps = layers - SHALLOW, list(_sweeps(step.segments))
    places = {
        block: _Place(sweep, segment.layer, position)
        for sweep, segment in zip(sweeps, step.segments, strict=True)
        for position, block in enumerate(event for event in segment.events if event >= 0)
    }

    def copies(layer: int | None) -> list[int | None]:
        if layer is None or layer < MIDDLE:
            return [layer]
        return list(range(layer, layer + added + 1)) if layer == MIDDLE else [layer + added]

    def owners(owner: int | None, layer: int | None, copy: int | None) -> list[int | None]:
        """Whose blocks a `copy` of `layer` frees, where `layer` itself frees one of `owner`."""
        if layer is None or owner is None or copy is None:
            return copies(owner)
        inner = abs(layer - MIDDLE) <= 1 and abs(owner - MIDDLE) <= 1
        return [copy + owner - layer] if inner else copies(owner)

    deep, live = TracedStep([], []), {}
    for index, segment in enumerate(step.segments):
        descends = segment.layer == MIDDLE and step.segments[index - 1].layer == MIDDLE + 1
        for copy in copies(segment.layer)[:: -1 if descends else 1]:
            events = []
            for event in segment.events:
                if event >= 0:
                    live[places[event]._replace(layer=copy)] = len(deep.blocks)
                    events.append(len(deep.blocks))
                    deep.blocks.append(step.blocks[event])
                else:
                    place = places[~event]
                    freed = owners(place.layer, segment.layer, copy)
                    events += [~live.pop(place._replace(layer=owner)) for owner in freed]
            operators = segment.operators
            if (segment.phase, segment.layer) == ("update", None):  # each is over all weights
                operators = [o._replace(traffic=trained_ratio * o.traffic) for o in operators]
            deep.segments.append(replace(segment, events=events, operators=operators))
    return deep


def _sweeps(segments: list[Segment]) -> Iterator[int]:
    """Numbers each segment by the pass over the layers that it is a part of."""
    sweep, seen = 0, set[int | None]()
    for segment in segments:
        if segment.layer is None or segment.layer in seen or None in seen:
            sweep, seen = sweep + 1, set()
        seen.add(segment.layer)
        yield sweep
