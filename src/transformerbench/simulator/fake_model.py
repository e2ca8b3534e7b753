"""Tracing a model's step from its config alone: each block of memory and each operator."""

import logging
import weakref
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import replace
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.utils._python_dispatch import TorchDispatchMode
from transformers.initialization import no_init_weights

from transformerbench.checkpoints.loading import layer_stack
from transformerbench.engines.garbage import without_garbage_collection
from transformerbench.errors import UnsupportedModelError
from transformerbench.simulator import operators
from transformerbench.simulator.fake_tensors import HALVES, AsCuda, Fakes, Kernels, tensors_in
from transformerbench.simulator.recorded_step import Role
from transformerbench.simulator.records import Workload
from transformerbench.simulator.segments import GENERATING, Block, Operator, Segment, TracedStep
from transformerbench.simulator.workload_step import (
    WorkloadStep,
    adapt,
    replace_weights,
    stock_model,
)
from transformerbench.training.lora import target_modules


class Faking(TorchDispatchMode):
    """Sends every operator through `Fakes`, and tells `note` of it."""

    def __init__(self, fakes: Fakes) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self.fakes = fakes

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if func.namespace != "aten":  # a tensor's device, or a mark for the profiler
            return func(*args, **kwargs)
        inputs = tensors_in([*args, *kwargs.values()])
        output = self.fakes.run(func, args, kwargs, inputs)
        self.note(func, args, kwargs, inputs, output)
        return output

    def note(self, func: Any, args: Any, kwargs: Any, inputs: Any, output: Any) -> None:
        pass


class Recorder(Faking):
    """`weights` has each weight and buffer with its layer, if it belongs to one."""

    def __init__(
        self, fakes: Fakes, cuda: bool, weights: Sequence[tuple[Tensor, int | None]]
    ) -> None:
        super().__init__(fakes)
        self.cuda, self.weights = cuda, weights
        self.blocks: list[Block] = []
        self.segments = [Segment("loading", None)]
        self._owners: list[int | None] = []  # the layer that made each block
        self._live: dict[int, tuple[int, object]] = {}  # by storage: its block, and its watcher
        self._has_workspace: set[bool] = set()
        self._sum: tuple[int, int] | None = None  # the storages of a gradient and of a sum with it
        for weight, layer in weights:
            self._reach(layer)
            self._track(weight, Role.WEIGHTS)
        self._reach(None)
        self._loaded = 0  # blocks, before the step begins

    @property
    def phase(self) -> str:
        return self.segments[-1].phase

    def entering(self, phase: str) -> None:
        if phase == "forward":
            self._loaded = len(self.blocks)
        elif phase == "update":
            self._mark_gradients()
        elif phase in GENERATING:  # nothing else lasts from one token to the next
            for block, _ in self._live.values():
                if block >= self._loaded and self.blocks[block].role == Role.ACTIVATIONS:
                    self.blocks[block].role = Role.CACHE
        self.segments.append(Segment(phase, None))

    def note(self, func: Any, args: Any, kwargs: Any, inputs: Any, output: Any) -> None:
        self._follow_layers(inputs)
        if func.is_view:
            return
        name, outputs = func.overloadpacket.__name__, tensors_in(output)
        backward, segment, self._sum = self.phase == "backward", self.segments[-1], None
        for tensor in outputs:
            self._track(tensor, Role.ACTIVATIONS)
        if name == "add" and backward and _may_hold(inputs[0], output):
            self._sum = id(inputs[0].untyped_storage()), id(output.untyped_storage())
        borrowed = operators.borrowed(name, args, inputs, self.cuda)
        blocks = [self._allocate(Block(size, Role.ACTIVATIONS)) for size in borrowed]
        if self.cuda and (shape := operators.summed_columns(name, args, output)):
            blocks.append(self._allocate(Block(0, Role.PARTIAL_SUMS, shape)))
        if self.cuda and name in operators.MATMULS and backward not in self._has_workspace:
            self._has_workspace.add(backward)  # the backward pass has a thread of its own
            self._allocate(Block(0, Role.WORKSPACE))
        segment.events += [~block for block in blocks]
        if name not in operators.FREE and self.phase not in ("loading", "between_tokens"):
            kind, flops = operators.arithmetic(func, name, args, kwargs, output)
            moved = operators.traffic(name, inputs, outputs, bool(flops)) + 2 * sum(borrowed)
            halved = bool(flops) and inputs[0].dtype in HALVES
            segment.operators.append(Operator(kind, halved, flops, moved))

    def traced(self) -> TracedStep:
        """A copy, since tensors that die later go on being noted."""
        self._mark_gradients()
        return TracedStep(self.blocks, [replace(s, events=list(s.events)) for s in self.segments])

    def _follow_layers(self, inputs: list[Tensor]) -> None:
        """Between tokens no weight is read, but each layer's cache is."""
        telling = Role.CACHE if self.phase == "between_tokens" else Role.WEIGHTS
        known = filter(None, (self._live.get(id(tensor.untyped_storage())) for tensor in inputs))
        if layers := {self._owners[b] for b, _ in known if self.blocks[b].role == telling}:
            self._reach(layers.pop() if len(layers) == 1 else None)

    def _reach(self, layer: int | None) -> None:
        if layer != self.segments[-1].layer:
            self.segments.append(Segment(self.phase, layer))

    def _mark_gradients(self) -> None:
        for weight, _ in self.weights:
            if weight.grad is not None:
                self.blocks[self._live[id(weight.grad.untyped_storage())][0]].role = Role.GRADIENTS

    def _track(self, tensor: Tensor, role: Role) -> None:
        storage = tensor.untyped_storage()
        if id(storage) not in self._live:
            watcher = weakref.ref(storage, partial(self._free, id(storage)))
            self._live[id(storage)] = self._allocate(Block(storage.nbytes(), role)), watcher

    def _allocate(self, block: Block) -> int:
        self.segments[-1].events.append(number := len(self.blocks))
        self.blocks.append(block)
        self._owners.append(self.segments[-1].layer)
        return number

    def _free(self, storage: int, _: object) -> None:
        block, _ = self._live.pop(storage)
        if self._sum and self._sum[0] == storage and self._sum[1] in self._live:
            # Autograd adds to a gradient in place, but not under a dispatch mode such as this.
            needless, watcher = self._live[self._sum[1]]
            next(s for s in reversed(self.segments) if needless in s.events).events.remove(needless)
            self._live[self._sum[1]], self._sum = (block, watcher), None
        else:
            self.segments[-1].events.append(~block)


def _may_hold(gradient: Tensor, total: Tensor) -> bool:
    whole = gradient.untyped_storage().nbytes() == total.untyped_storage().nbytes()
    return whole and not (gradient._is_view() or torch.is_grad_enabled())


# It would log the traceback of each error that it raises.
logging.getLogger("torch._subclasses.fake_tensor").setLevel(logging.CRITICAL)


class FakeModel:
    """A model with fake weights, whose step can be traced at any shape.

    Each `period` of its layers count as one.
    """

    def __init__(self, config: Any, workload: Workload, remote_code: bool, period: int = 1) -> None:
        self.workload, self.fakes = workload, Fakes()
        self._device: AbstractContextManager[object] = nullcontext()
        with as_unsupported(config), no_init_weights():
            with Faking(self.fakes):
                self.model = model = stock_model(config, workload, remote_code)
            named = workload.lora_modules
            self.lora_modules = tuple(target_modules(model, named)) if workload.lora_rank else ()
            # The backward pass, which recomputes, runs outside any torch function mode.
            adapt(model, workload, True, context_fn=lambda: (nullcontext(), self._device))
        replace_weights(model, self.fakes.like)
        model.tie_weights()
        owners = {
            id(weight): number // period
            for number, layer in enumerate(layer_stack(model) or [])
            for weight in (*layer.parameters(), *layer.buffers())
        }
        self.weights = [(w, owners.get(id(w))) for w in (*model.parameters(), *model.buffers())]

    def trace(self, kernels: Kernels, rows: int, length: int) -> TracedStep:
        model, cuda = self.model, kernels != "cpu"
        recorder = Recorder(self.fakes, cuda, self.weights)
        self._device = AsCuda(kernels) if cuda else nullcontext()
        try:
            # The collector would free a tensor in a cycle at another point of each trace.
            with as_unsupported(model.config), without_garbage_collection(), recorder, self._device:
                step = WorkloadStep(model, self.workload, recorder.entering, kernels == "flash")
                inputs = step.batch(rows, length)
                step(inputs)
                return recorder.traced()
        finally:
            model.zero_grad()


@contextmanager
def as_unsupported(config: Any) -> Iterator[None]:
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
