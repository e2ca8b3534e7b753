"""The packed training engine, and all training engines by name."""

import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial
from pkgutil import resolve_name
from typing import Any

import numpy as np
import torch
from transformers import PreTrainedModel
from transformers.pytorch_utils import Conv1D
from transformers.trainer_pt_utils import get_length_grouped_indices

from transformerbench.checkpoints.loading import layer_stack
from transformerbench.data.tokens import Row
from transformerbench.engines.layouts import blaming_the_model, replaced_attention, unequal_pair
from transformerbench.errors import UnsupportedModelError
from transformerbench.training.grouped_attention import ATTENTION, Layout, quick_dropout
from transformerbench.training.heap import keeping_free_memory
from transformerbench.training.linear import gains_from_onednn, quick_linear
from transformerbench.training.padded import Batch, TrainingEngine, agree, evaluating
from transformerbench.training.traits import TRAINING_TRAITS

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
        self.reads_last = any(getattr(module, "is_causal", False) for module in model.modules())
        self._layout: Layout | None = None
        layers = layer_stack(model)
        # By name, in a plain dict, so that these do not become modules of this one too.
        self._last_layer = dict(layers[-1].named_modules()) if layers else {}
        if not self._agrees(rows):
            self._last_layer = {}
            if not self._agrees(rows):
                raise UnsupportedModelError(
                    f"a {model.config.model_type} classifier gives other logits for packed rows"
                )

    def _agrees(self, rows: Sequence[Row]) -> bool:
        short = [*unequal_pair(rows), rows[0][:3]]
        with evaluating(self):
            alone = torch.cat([TrainingEngine.logits(self, Batch([row])) for row in short])
            with self.installed(), blaming_the_model(self.model):
                packed = self.logits(Batch(short))
        return agree(packed, alone)

    @contextmanager
    def installed(self, vocabulary: Row | None = None) -> Iterator[None]:
        body = self.model.base_model
        with ExitStack() as stack:
            stack.enter_context(packing(self.model, vocabulary))
            stack.enter_context(body.register_forward_pre_hook(self._give_packed, with_kwargs=True))
            stack.enter_context(body.register_forward_hook(self._keep_read))
            for name, module in self._last_layer.items():
                if isinstance(module, torch.nn.Linear | Conv1D) and not FOR_ALL_TOKENS.search(name):
                    only_read = partial(self._only_read, module.forward)
                    stack.enter_context(_forwarding(module, only_read))
            yield

    def logits(self, batch: Batch) -> torch.Tensor:
        layout = self._layout = self.layout(batch, self._last_layer.values())
        # The head sees rows of one token each. Its body gets the whole batch in their place.
        logits = self.model(input_ids=layout.tokens.ids[layout.read, None]).logits
        return torch.as_tensor(logits.index_select(0, layout.back))

    def _give_packed(self, *_: object) -> tuple[tuple[()], dict[str, Any]]:
        assert self._layout
        return (), self._layout.inputs()

    def _keep_read(self, body: torch.nn.Module, _: object, output: Any) -> Any:
        assert self._layout
        read = output.last_hidden_state[0].index_select(0, self._layout.read)
        output.last_hidden_state = read[:, None]
        if pooler := getattr(body, "pooler", None):
            output.pooler_output = pooler(output.last_hidden_state)
        return output

    def _only_read(
        self, forward: Callable[..., torch.Tensor], activations: torch.Tensor
    ) -> torch.Tensor:
        """Zeros for the tokens that nothing will read."""
        assert self._layout
        if activations.shape[:-1] != (1, self._layout.shape.tokens):
            return forward(activations)
        read = forward(activations.index_select(1, self._layout.read))
        whole = read.new_zeros(1, activations.shape[1], read.shape[-1])
        return whole.index_copy_(1, self._layout.read, read)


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
    name: resolve_name(traits.code) for name, traits in TRAINING_TRAITS.items()
}


def epoch_order(
    engine: str, rows: Sequence[Row], step_rows: int, seed: int, epoch: int
) -> list[int]:
    """From the seed and the epoch alone, so that a resumed run meets the same batches."""
    own_seed = int(np.random.SeedSequence([seed, epoch]).generate_state(1)[0])
    generator, lengths = torch.Generator().manual_seed(own_seed), list(map(len, rows))
    if TRAINING_TRAITS[engine].sorts:
        return list(get_length_grouped_indices(lengths, step_rows, generator=generator))
    return list(torch.randperm(len(rows), generator=generator).tolist())
