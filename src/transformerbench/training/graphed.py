"""A packed training engine whose forward and backward passes are replayed from CUDA graphs.

The loss, the clipping and the fused optimizer stay outside the graphs. So the Trainer's gradient
accumulation, loss scaling, schedule and checkpoints work as they do for any other engine.
"""

import warnings
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from transformerbench.data.tokens import Row
from transformerbench.engines import graphs
from transformerbench.engines.graphs import CaptureError, GraphPool, StaticInput
from transformerbench.errors import Message, out_of_memory_reason
from transformerbench.training.grouped_attention import BatchShape, arrange
from transformerbench.training.padded import Batch, Trainable, TrainingEngine

# In a usual batch. With more, the GPU sets the pace, and graphs would only add padding and memory.
MOST_TOKENS = 4096
# The optimizer's state is still to come, and graphs hold the gradients and the activations twice.
MEMORY_FACTOR = 4


class _Step(NamedTuple):
    """The two graphs of one bucket, and the tensors through which they are used."""

    inputs: StaticInput
    forward: Callable[[], None]
    logits: Tensor
    gradient: Tensor  # of the loss, by the logits
    backward: Callable[[], None]
    sums: dict[Tensor, Tensor]  # to which `backward` adds the gradient of each weight


class GraphedTrainingEngine(Trainable):
    """Each training batch's backward pass must come before the next batch."""

    def __init__(self, engine: TrainingEngine) -> None:
        super().__init__()
        self.engine, self._device = engine, engine.model.device
        self._pool: GraphPool | None = GraphPool(self._device, may_wait=True)
        self._sums: dict[Tensor, Tensor] = {}  # all buckets share them
        self.steps: dict[BatchShape, _Step] = {}

    def forward(self, batch: Batch) -> Tensor:
        if self._pool and self.training and torch.is_grad_enabled():
            engine = self.engine
            shape, values = arrange(engine.model, batch.rows, engine.reads_last, bucketed=True)
            if shape not in self.steps:
                self._add_step(self._pool, batch.rows, shape, values)
            if step := self.steps.get(shape):
                step.inputs.fill(values)
                replay: Callable[..., Tensor] = _Replay.apply
                return replay(torch.empty(0, requires_grad=True), step)
        return torch.as_tensor(self.engine(batch))

    def _add_step(
        self, pool: GraphPool, rows: Sequence[Row], shape: BatchShape, values: NDArray[np.int64]
    ) -> None:
        reason: Message | None
        torch.clear_autocast_cache()  # its autograd nodes would tie a capture to another stream
        # A resumed run captures at other steps, and must still drop out the same values.
        gpus = [self._device] if self._device.type == "cuda" else []
        try:
            with torch.random.fork_rng(gpus), graphs.without_autocast(self._device):
                inputs = StaticInput(values, self._device)
                self.steps[shape] = self._capture(pool, Batch(rows, (shape, inputs.tensor)), inputs)
            return
        except CaptureError as error:
            reason = str(error)
        except RuntimeError as error:
            if not (reason := out_of_memory_reason(error)):
                raise
        self._pool = None
        self.steps.clear()  # which frees their memory
        self._sums.clear()
        message = f"Training goes on more slowly, without CUDA graphs: {reason}"
        warnings.warn(message, stacklevel=1)

    def _capture(self, pool: GraphPool, batch: Batch, inputs: StaticInput) -> _Step:
        weights: list[Tensor] = [each for each in self.engine.parameters() if each.requires_grad]

        def add_gradients(logits: Tensor, gradient: Tensor) -> dict[Tensor, Tensor]:
            found = torch.autograd.grad(logits, weights, gradient, allow_unused=True)
            reached = {w: each for w, each in zip(weights, found, strict=True) if each is not None}
            for weight in reached.keys() - self._sums.keys():
                self._sums[weight] = torch.zeros_like(weight)
            sums = {weight: self._sums[weight] for weight in reached}
            torch._foreach_add_(list(sums.values()), list(reached.values()))
            return sums

        # The warm-up adds zeros, so it leaves the sums of a step's earlier batches alone.
        logits = self.engine(batch)
        gradient = torch.zeros_like(logits)
        add_gradients(logits, gradient)
        del logits  # its autograd nodes would tie the capture to the warm-up's stream
        forward, logits = pool.capture(lambda: self.engine(batch))
        backward, sums = pool.capture(lambda: add_gradients(logits, gradient))
        return _Step(inputs, forward, logits.detach(), gradient, backward, sums)


class _Replay(torch.autograd.Function):
    """Stands for the whole model in autograd. It sets the weights' gradients itself."""

    @staticmethod
    def forward(context: Any, needs_gradient: Tensor, step: _Step) -> Tensor:
        context.step = step
        step.forward()
        return step.logits.clone()

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[None, None]:
        step: _Step = context.step
        if cleared := [total for weight, total in step.sums.items() if weight.grad is None]:
            torch._foreach_zero_(cleared)
        for weight, total in step.sums.items():
            if weight.grad is not total:
                weight.grad = total if weight.grad is None else total.copy_(weight.grad)
        step.gradient.copy_(gradient)
        step.backward()
        return None, None


def with_graphs(
    engine: TrainingEngine, rows: Sequence[Row], batch_size: int, checkpointing: bool = False
) -> Trainable:
    """`engine` itself, where graphs cannot help. Call it after a first backward pass.

    That pass shows whether the memory suffices. A graph would undo the saving of `checkpointing`.
    """
    model, tokens = engine.model, batch_size * np.mean([len(row) for row in rows])
    if not (engine.packs and graphs.has_graphs(model.device)) or tokens > MOST_TOKENS:
        return engine
    # The host draws the layers to drop, and a graph would repeat its first draw.
    if checkpointing or getattr(model.config, "layerdrop", None):
        return engine
    room = torch.cuda.mem_get_info()[0] + torch.cuda.memory_reserved()
    fits = MEMORY_FACTOR * torch.cuda.max_memory_allocated() <= room
    return GraphedTrainingEngine(engine) if fits else engine
