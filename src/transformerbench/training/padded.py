"""The stock training engine: padded token rows in, logits out, and one training step with it."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass
from typing import Literal

import torch
from torch import Tensor, nn
from torch.profiler import record_function
from transformers import PreTrainedModel

from transformerbench.checkpoints.loading import HALVES
from transformerbench.data.tokens import NOT_POOLED, Row
from transformerbench.engines.checks.agreement import LOGIT_TOLERANCE, relative_error
from transformerbench.engines.layouts import blaming_the_model, pad, to_device, unequal_pair
from transformerbench.errors import UserError
from transformerbench.training.clipping import clip_in_next_step
from transformerbench.training.grouped_attention import BatchShape, Layout, arrange

CLASSES = 2
LEARNING_RATE = 5e-5
CLIP_NORM = 1.0


@contextmanager
def evaluating(module: nn.Module) -> Iterator[None]:
    """Without dropout or gradients."""
    module.eval()
    try:
        with torch.no_grad():
            yield
    finally:
        module.train()


def agree(outputs: Tensor, expected: Tensor) -> bool:
    return relative_error(outputs.cpu().numpy(), expected.cpu().numpy()) < LOGIT_TOLERANCE


def padded_logits(model: PreTrainedModel, rows: Sequence[Row], left: bool = False) -> Tensor:
    padded = pad(rows, model.config.pad_token_id, left)
    return torch.as_tensor(model(**{k: v.to(model.device) for k, v in padded.items()}).logits)


def safe_padding_side(
    model: PreTrainedModel, rows: Sequence[Row]
) -> Literal["right", "left"] | None:
    """Where padding changes no row's logits, if anywhere. XLNet reads the last position."""
    pair = unequal_pair(rows)
    with evaluating(model):
        alone = torch.cat([padded_logits(model, [row]) for row in pair])
        if not alone.isfinite().all():
            raise UserError("The checkpoint gives values that are not finite, before any training.")
        if agree(padded_logits(model, pair), alone):
            return "right"
        return "left" if agree(padded_logits(model, pair, left=True), alone) else None


@dataclass(frozen=True)
class Batch:
    """Opaque to the Trainer, which would copy a list of rows to the device."""

    rows: Sequence[Row]
    arranged: tuple[BatchShape, Tensor] | None = None  # if already packed on the device


class Trainable(nn.Module):
    """Is called with a `Batch`."""

    def predict(self, rows: Sequence[Row], batch_size: int, by_length: bool) -> Tensor:
        """The logits in the rows' order, on the CPU, without dropout."""
        return self._in_batches(self, rows, batch_size, by_length).double()

    def _in_batches(
        self, run: Callable[[Batch], Tensor], rows: Sequence[Row], size: int, by_length: bool
    ) -> Tensor:
        order = list(range(len(rows)))
        if by_length:
            order.sort(key=lambda i: -len(rows[i]))
        batches = (order[i : i + size] for i in range(0, len(rows), size))
        with evaluating(self):
            outputs = torch.cat([run(Batch([rows[i] for i in batch])) for batch in batches])
        return outputs.cpu()[torch.tensor(order).argsort()]


class TrainingEngine(Trainable):
    """Pads each batch to its longest row. Weights stay in fp32 under mixed precision."""

    packs = False
    reads_last = False  # the head reads each row's last token, and not its first

    def __init__(self, model: PreTrainedModel, dtype: str, rows: Sequence[Row]) -> None:
        super().__init__()
        self.model, self.mixed = model, HALVES.get(dtype)
        self.padding_side = safe_padding_side(model, rows)

    @property
    def clips_in_step(self) -> bool:
        return self.packs and self.model.device.type == "cpu"

    def installed(self, vocabulary: Row | None = None) -> AbstractContextManager[object]:
        """Around all use. `vocabulary` has every id that will occur, where that is known."""
        return nullcontext()

    def together_and_alone(self, rows: Sequence[Row]) -> tuple[Tensor, Tensor]:
        """A few short rows' outputs: as one batch here, and one by one in the model's own code."""
        # They may hold only the prompt, so it is pooled here whatever the recipe says.
        short = [row & ~NOT_POOLED for row in (*unequal_pair(rows), rows[0][:3])]
        with evaluating(self):
            alone = torch.cat([self.padded([row]) for row in short])
            with self.installed(), blaming_the_model(self.model):
                return self.outputs(Batch(short)), alone

    def output_layer(self) -> nn.Linear:
        body = set(self.model.base_model.modules())
        linear = (each for each in self.modules() if isinstance(each, nn.Linear))
        return [layer for layer in linear if layer not in body][-1]

    def forward(self, batch: Batch) -> Tensor:
        with torch.autocast(self.model.device.type, self.mixed, enabled=self.mixed is not None):
            return self.outputs(batch).float()

    def outputs(self, batch: Batch) -> Tensor:
        return self.padded(batch.rows)

    def padded(self, rows: Sequence[Row]) -> Tensor:
        return padded_logits(self.model, rows, self.padding_side == "left")

    def layout(self, batch: Batch, last_layer: Iterable[nn.Module] = ()) -> Layout:
        """For an engine that packs."""
        if batch.arranged:
            return Layout(*batch.arranged, last_layer)
        shape, values = arrange(self.model, batch.rows, self.reads_last)
        return Layout(shape, to_device(values, self.model.device), last_layer)


def backward_pass(engine: Trainable, rows: Sequence[Row]) -> Tensor:
    """Gives the loss, without waiting for it. The labels are made up: no cost depends on them."""
    logits = engine(Batch(rows))
    loss = nn.functional.cross_entropy(
        logits, torch.arange(len(rows), device=logits.device) % logits.shape[1]
    )
    loss.backward()
    return loss.detach()


class TrainingStep:
    def __init__(self, engine: TrainingEngine) -> None:
        self.engine = engine
        self.optimizer = torch.optim.AdamW(
            engine.parameters(), LEARNING_RATE, weight_decay=0, fused=True
        )

    def __call__(self, rows: Sequence[Row]) -> Tensor:
        loss = backward_pass(self.engine, rows)
        with record_function("Optimizer.clip"):  # named as torch names the optimizer's own work
            if self.engine.clips_in_step:
                clip_in_next_step(self.optimizer, CLIP_NORM)
            else:
                nn.utils.clip_grad_norm_(self.engine.parameters(), CLIP_NORM)
        self.optimizer.step()
        self.optimizer.zero_grad()
        return loss

    def updated_parameters(self) -> int:
        """Known after the first step. A weight that the loss does not reach is never updated."""
        return sum(parameter.numel() for parameter in self.optimizer.state)
