"""Tracing a model's step from its config alone: each block of memory and each operator."""

import gc
import logging
import weakref
from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from functools import partial
from itertools import groupby
from typing import Any

import numpy as np
import torch
from torch.utils._python_dispatch import TorchDispatchMode
from transformers.initialization import no_init_weights

from transformerbench.errors import UnsupportedModelError
from transformerbench.simulator import operators
from transformerbench.simulator.fakes import HALVES, AsCuda, Fakes, Kernels, tensors_in
from transformerbench.simulator.recording import Kind, Recording, Role
from transformerbench.simulator.records import Workload
from transformerbench.simulator.steps import Step, build_model

STEPS = 3  # the second has the optimizer's state, and the third meets the cache that it leaves
PHASES = ("forward", "backward", "update")


class Faking(TorchDispatchMode):
    """Sends every operator through `Fakes`, and tells `note` of it."""

    def __init__(self, fakes: Fakes) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self.fakes = fakes

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func.namespace != "aten":  # a tensor's device, or a mark for the profiler
            return func(*args, **kwargs or {})
        inputs = tensors_in([*args, *(kwargs or {}).values()])
        output = self.fakes.run(func, args, kwargs or {}, inputs)
        self.note(func, args, kwargs or {}, inputs, output)
        return output

    def note(self, func: Any, args: Any, kwargs: Any, inputs: Any, output: Any) -> None:
        pass


class Recorder(Faking):
    def __init__(self, fakes: Fakes, cuda: bool, weights: Iterable[torch.Tensor]) -> None:
        super().__init__(fakes)
        self.cuda, self.weights = cuda, list(weights)
        self.phase = "loading"
        self.events: dict[str, list[int]] = {phase: [] for phase in ("loading", *PHASES)}
        self.sizes: list[int] = []
        self.roles: list[Role] = []
        self.work: list[tuple[Kind, bool, float, int]] = []
        self.summed: list[tuple[int, int]] = []
        self._live: dict[int, tuple[int, object]] = {}  # by storage: its block, and its watcher
        self._has_workspace: set[str] = set()
        self._sum: tuple[int, int] | None = None  # the storages of a gradient and of a sum with it
        for weight in self.weights:
            self._track(weight, Role.WEIGHTS)

    def entering(self, phase: str) -> None:
        if phase == "update":
            self._mark_gradients()
        self.phase = phase

    def note(self, func: Any, args: Any, kwargs: Any, inputs: Any, output: Any) -> None:
        if func.is_view:
            return
        name, outputs = func.overloadpacket.__name__, tensors_in(output)
        self._sum = None
        for tensor in outputs:
            self._track(tensor, Role.ACTIVATIONS)
        if name == "add" and self.phase == "backward" and _may_hold(inputs[0], output):
            self._sum = id(inputs[0].untyped_storage()), id(output.untyped_storage())
        borrowed = operators.borrowed(name, args, inputs, self.cuda)
        blocks = [self._allocate(size, Role.ACTIVATIONS) for size in borrowed]
        if self.cuda and (shape := operators.summed_columns(name, args, output)):
            self.summed.append(shape)
            blocks.append(self._allocate(0, Role.PARTIAL_SUMS))
        if self.cuda and name in operators.MATMULS and self.phase not in self._has_workspace:
            self._has_workspace.add(self.phase)  # the backward pass has a thread of its own
            self._allocate(0, Role.WORKSPACE)
        self.events[self.phase] += [~block for block in blocks]
        if name not in operators.FREE and self.phase != "loading":
            kind, flops = operators.arithmetic(func, name, args, kwargs, output)
            moved = operators.traffic(name, inputs, outputs) + 2 * sum(borrowed)
            self.work.append((kind, bool(flops) and inputs[0].dtype in HALVES, flops, moved))

    def recording(self) -> Recording:
        """One step, repeated. What it leaves behind lives as long as in a real run."""
        self._mark_gradients()
        count, events = len(self.sizes), list(self.events["loading"])
        left = {block for block, _ in self._live.values()}
        made = {phase: [b for b in log if b in left] for phase, log in self.events.items()}
        for block in made["update"]:
            self.roles[block] = Role.OPTIMIZER
        once = {b for b, role in enumerate(self.roles) if role in (Role.OPTIMIZER, Role.WORKSPACE)}
        loaded = {~block for block in events if block >= 0}
        for step in range(STEPS):
            shift = step * count
            if step:
                events += [~(block + shift - count) for block in made["backward"]]
            for phase in PHASES:
                log = (e for e in self.events[phase] if not (step and (e in once or e in loaded)))
                events += [event + shift if event >= 0 else event - shift for event in log]
                if step and phase == "forward":
                    events += [~(block + shift - count) for block in made["forward"]]
        # Blocks that are freed together go in no fixed order, and the allocator does not care.
        events = [e for _, run in groupby(events, lambda e: e < 0) for e in sorted(run)]
        kinds, halved, flops, moved = map(np.array, zip(*self.work, strict=True))
        blocks = np.array(self.roles), np.array(self.sizes, float)
        summed = np.array(self.summed, float).reshape(-1, 2)
        return Recording(events, *blocks, kinds, halved, 1.0 * flops, 1.0 * moved, summed)

    def _mark_gradients(self) -> None:
        for weight in self.weights:
            if weight.grad is not None:
                self.roles[self._live[id(weight.grad.untyped_storage())][0]] = Role.GRADIENTS

    def _track(self, tensor: torch.Tensor, role: Role) -> None:
        storage = tensor.untyped_storage()
        if id(storage) not in self._live:
            watcher = weakref.ref(storage, partial(self._free, id(storage)))
            self._live[id(storage)] = self._allocate(storage.nbytes(), role), watcher

    def _allocate(self, size: int, role: Role) -> int:
        self.sizes.append(size)
        self.roles.append(role)
        self.events[self.phase].append(len(self.sizes) - 1)
        return len(self.sizes) - 1

    def _free(self, storage: int, _: object) -> None:
        block, _ = self._live.pop(storage)
        if self._sum and self._sum[0] == storage and self._sum[1] in self._live:
            # Autograd adds to a gradient in place, but not under a dispatch mode such as this.
            needless, watcher = self._live[self._sum[1]]
            self.events[self.phase].remove(needless)
            self._live[self._sum[1]], self._sum = (block, watcher), None
        else:
            self.events[self.phase].append(~block)


def _may_hold(gradient: torch.Tensor, total: torch.Tensor) -> bool:
    whole = gradient.untyped_storage().nbytes() == total.untyped_storage().nbytes()
    return whole and not (gradient._is_view() or torch.is_grad_enabled())


# It would log the traceback of each error that it raises.
logging.getLogger("torch._subclasses.fake_tensor").setLevel(logging.CRITICAL)


class Tracer:
    """A model with fake weights, whose step can be recorded at any shape."""

    def __init__(self, config: Any, workload: Workload, remote_code: bool = False) -> None:
        self.workload, self.fakes = workload, Fakes()
        self._device: AbstractContextManager[object] = nullcontext()
        with _as_unsupported(config), Faking(self.fakes), no_init_weights():
            self.model = build_model(
                config,
                workload,
                remote_code,
                # The backward pass, which recomputes, runs outside any torch function mode.
                context_fn=lambda: (nullcontext(), self._device),
            )
        for module in self.model.modules():
            for name, weight in module.named_parameters(recurse=False):
                if (fake := self.fakes.like(weight)) is not weight:
                    setattr(module, name, torch.nn.Parameter(fake, weight.requires_grad))
        self.model.tie_weights()

    def trace(self, kernels: Kernels, rows: int, length: int) -> Recording:
        model, cuda = self.model, kernels != "cpu"
        recorder = Recorder(self.fakes, cuda, [*model.parameters(), *model.buffers()])
        self._device = AsCuda(kernels) if cuda else nullcontext()
        try:
            with (
                _as_unsupported(model.config),
                _without_garbage_collection(),
                recorder,
                self._device,
            ):
                step = Step(model, self.workload, recorder.entering)
                inputs = step.batch(rows, length)
                step(inputs)
                return recorder.recording()
        finally:
            model.zero_grad()


@contextmanager
def _as_unsupported(config: Any) -> Iterator[None]:
    """A model's code can fail in any way on a setting that it does not support."""
    try:
        yield
    except (
        RuntimeError,
        ValueError,
        TypeError,
        AttributeError,
        LookupError,
        AssertionError,
        ArithmeticError,
        ImportError,
    ) as error:
        said = str(error).strip().partition("\n")[0] or type(error).__name__
        raise UnsupportedModelError(
            f"this {config.model_type} model fails in this step ({said})"
        ) from error


@contextmanager
def _without_garbage_collection() -> Iterator[None]:
    """It would free a tensor in a cycle at another point of each trace."""
    collecting = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if collecting:
            gc.enable()
