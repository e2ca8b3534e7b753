"""The packed training engine, and all training engines by name."""

import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any

import numpy as np
import torch
from transformers import PreTrainedModel
from transformers.pytorch_utils import Conv1D
from transformers.trainer_pt_utils import get_length_grouped_indices

from transformerbench.data.tokens import Row, segment_ids, token_ids
from transformerbench.errors import UnsupportedModelError
from transformerbench.models.agreement import LOGIT_TOLERANCE, relative_error
from transformerbench.models.batching import (
    blaming_the_model,
    position_ids,
    replaced_attention,
    unequal_pair,
)
from transformerbench.models.config import first_position
from transformerbench.models.loading import layer_stack
from transformerbench.models.training.heap import keeping_free_memory
from transformerbench.models.training.layout import ATTENTION, Layout, quick_dropout
from transformerbench.models.training.linear import gains_from_onednn, quick_linear
from transformerbench.models.training.padded import TrainingEngine

FOR_ALL_TOKENS = re.compile(r"key|value|[kv]_(lin|proj)|kv|c_attn|in_proj", re.IGNORECASE)


class _UsedRows(torch.nn.Module):
    """The rows of an embedding table that the data uses, so the optimizer skips the rest."""

    def __init__(self, table: torch.nn.Embedding, used: torch.Tensor) -> None:
        super().__init__()
        self.weight = torch.nn.Parameter(table.weight.detach()[used])
        # Any other id is out of range, and so an error.
        self.places = torch.full((table.num_embeddings,), len(used), device=used.device)
        self.places[used] = torch.arange(len(used), device=used.device)
        padding = None if table.padding_idx is None else int(self.places[table.padding_idx])
        self.padding_idx = None if padding == len(used) else padding

    def forward(self, ids: torch.Tensor) -> torch.Tensor:
        return torch.nn.functional.embedding(self.places[ids], self.weight, self.padding_idx)


@contextmanager
def only_used_rows(model: PreTrainedModel, vocabulary: Row) -> Iterator[None]:
    table = model.get_input_embeddings()
    holders = [p for _, p in model.named_parameters(remove_duplicate=False) if p is table.weight]
    trained_alone = len(holders) == 1 and holders[0].requires_grad
    if type(table) is not torch.nn.Embedding or table.max_norm or not trained_alone:
        yield
        return
    used = torch.from_numpy(vocabulary).long().to(model.device)
    small = _UsedRows(table, used)
    model.set_input_embeddings(small)
    try:
        yield
    finally:
        table.weight.data[used] = small.weight.detach()
        model.set_input_embeddings(table)


@contextmanager
def packing(model: PreTrainedModel, vocabulary: Row | None) -> Iterator[None]:
    """What lets a model train on packed rows, and quickly."""
    with ExitStack() as stack:
        stack.enter_context(replaced_attention(model, ATTENTION))
        if vocabulary is not None:
            stack.enter_context(only_used_rows(model, vocabulary))
        if model.device.type == "cpu":
            stack.enter_context(keeping_free_memory())
            for module in model.modules():
                if type(module) is torch.nn.Dropout and module.p:
                    stack.enter_context(_forwarding(module, partial(_dropping, module)))
                elif isinstance(module, torch.nn.Linear) and gains_from_onednn(module):
                    stack.enter_context(_forwarding(module, partial(quick_linear, module)))
        yield


class PackedTrainingEngine(TrainingEngine):
    """Lays rows end to end. The last layer computes only the tokens that the head reads."""

    packs = True

    def __init__(self, model: PreTrainedModel, dtype: str, rows: Sequence[Row]) -> None:
        super().__init__(model, dtype, rows)
        self._reads_last = any(getattr(module, "is_causal", False) for module in model.modules())
        self._layout: Layout | None = None
        self._inputs: dict[str, Any] = {}
        layers = layer_stack(model)
        # By name, in a plain dict, so that these do not become modules of this one too.
        self._last_layer = dict(layers[-1].named_modules()) if layers else {}
        if not self._agrees(rows):
            self._last_layer = {}
            if not self._agrees(rows):
                raise UnsupportedModelError(
                    f"a {model.config.model_type} classifier gives other logits for packed rows"
                )

    @torch.no_grad()
    def _agrees(self, rows: Sequence[Row]) -> bool:
        probe = [*unequal_pair(rows), rows[0][:3]]
        self.eval()
        try:
            alone = torch.cat([TrainingEngine.logits(self, [row]) for row in probe])
            with self.installed(), blaming_the_model(self.model):
                packed = self.logits(probe)
        finally:
            self.train()
        return relative_error(packed.cpu().numpy(), alone.cpu().numpy()) < LOGIT_TOLERANCE

    @contextmanager
    def installed(self, vocabulary: Row | None = None) -> Iterator[None]:
        body = self.model.base_model
        with ExitStack() as stack:
            stack.enter_context(packing(self.model, vocabulary))
            stack.enter_context(body.register_forward_pre_hook(self._give_packed, with_kwargs=True))
            stack.enter_context(body.register_forward_hook(self._keep_read))
            for name, module in self._last_layer.items():
                if isinstance(module, torch.nn.Linear | Conv1D) and not FOR_ALL_TOKENS.search(name):
                    stack.enter_context(
                        _forwarding(module, partial(self._only_read, module.forward))
                    )
            yield

    def logits(self, rows: Sequence[Row]) -> torch.Tensor:
        order = sorted(range(len(rows)), key=lambda i: -len(rows[i]))
        rows = [rows[i] for i in order]
        lengths, read_at = [len(row) for row in rows], [self._read_at(row) for row in rows]
        self._layout = Layout.of(
            lengths, read_at, self.model.device, set(self._last_layer.values())
        )
        self._inputs = end_to_end(self.model, rows) | {"packed_layout": self._layout}
        ids = self._inputs["input_ids"]
        back = torch.tensor(order).argsort().to(self.model.device)
        # The head sees rows of one token each. Its body gets the whole batch in their place.
        return torch.as_tensor(self.model(input_ids=ids[0, self._layout.read, None]).logits[back])

    def _read_at(self, row: Row) -> int:
        if not self._reads_last:
            return 0
        return int(np.flatnonzero(token_ids(row) != self.model.config.pad_token_id).max(initial=0))

    def _give_packed(self, *_: object) -> tuple[tuple[()], dict[str, Any]]:
        return (), dict(self._inputs)

    def _keep_read(self, body: torch.nn.Module, _: object, output: Any) -> Any:
        assert self._layout
        output.last_hidden_state = output.last_hidden_state[0, self._layout.read, None]
        if pooler := getattr(body, "pooler", None):
            output.pooler_output = pooler(output.last_hidden_state)
        return output

    def _only_read(
        self, forward: Callable[..., torch.Tensor], activations: torch.Tensor
    ) -> torch.Tensor:
        """Zeros for the tokens that nothing will read."""
        assert self._layout
        if activations.shape[:-1] != self._inputs["input_ids"].shape:
            return forward(activations)
        read = forward(activations.index_select(1, self._layout.read))
        whole = read.new_zeros(1, activations.shape[1], read.shape[-1])
        return whole.index_copy_(1, self._layout.read, read)


def end_to_end(model: PreTrainedModel, rows: Sequence[Row]) -> dict[str, Any]:
    """The model's inputs, each as (1, tokens) on its device."""
    tokens = np.concatenate(rows)
    positions = np.concatenate([position_ids(first_position(model.config), row) for row in rows])
    inputs = {"input_ids": token_ids(tokens), "position_ids": positions}
    if (segments := segment_ids(tokens)).any():
        inputs["token_type_ids"] = segments
    packed = torch.from_numpy(np.stack(list(inputs.values()))).long().to(model.device)
    return dict(zip(inputs, packed.unsqueeze(1), strict=True))


def _dropping(module: torch.nn.Dropout, values: torch.Tensor) -> torch.Tensor:
    return quick_dropout(values, module.p) if module.training else values


@contextmanager
def _forwarding(module: torch.nn.Module, forward: Callable[..., torch.Tensor]) -> Iterator[None]:
    earlier, module.forward = vars(module).get("forward"), forward
    try:
        yield
    finally:
        del module.forward
        if earlier:
            module.forward = earlier


TRAINING_ENGINES: dict[str, type[TrainingEngine]] = {
    "padded": TrainingEngine,
    "sorted": TrainingEngine,
    "packed": PackedTrainingEngine,
}


def epoch_order(
    engine: str, rows: Sequence[Row], step_rows: int, seed: int, epoch: int
) -> list[int]:
    """From the seed and the epoch alone, so that a resumed run meets the same batches."""
    generator = torch.Generator().manual_seed(
        int(np.random.SeedSequence([seed, epoch]).generate_state(1)[0])
    )
    if engine == "sorted":
        return list(
            get_length_grouped_indices(list(map(len, rows)), step_rows, generator=generator)
        )
    return list(torch.randperm(len(rows), generator=generator).tolist())
