"""The packed training engine, and all training engines by name."""

import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial
from pkgutil import resolve_name
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from transformers import PreTrainedModel
from transformers.pytorch_utils import Conv1D
from transformers.trainer_pt_utils import get_length_grouped_indices

from transformerbench.checkpoints.loading import layer_stack
from transformerbench.data.tokens import Row
from transformerbench.engines.layouts import replaced_attention
from transformerbench.errors import UnsupportedModelError
from transformerbench.training.grouped_attention import ATTENTION, Layout, quick_dropout
from transformerbench.training.heap import keeping_free_memory
from transformerbench.training.linear import gains_from_onednn, quick_linear
from transformerbench.training.padded import Batch, TrainingEngine, agree
from transformerbench.training.traits import TRAINING_TRAITS

FOR_ALL_TOKENS = re.compile(r"key|value|[kv]_(lin|proj)|kv|c_attn|in_proj", re.IGNORECASE)


@contextmanager
def only_used_rows(model: PreTrainedModel, vocabulary: Row) -> Iterator[None]:
    """Keeps the rows of the embedding table that the data uses, so the optimizer skips the rest."""
    table = model.get_input_embeddings()
    holders = [p for _, p in model.named_parameters(remove_duplicate=False) if p is table.weight]
    trained_alone = len(holders) == 1 and holders[0].requires_grad
    if type(table) is not nn.Embedding or table.max_norm or not trained_alone:
        yield
        return
    used = torch.from_numpy(vocabulary).long().to(model.device)
    # Any other id is out of range, and so an error.
    places = used.new_full((table.num_embeddings,), len(used))
    places[used] = torch.arange(len(used), device=used.device)
    padding = int(places[table.padding_idx]) if table.padding_idx in vocabulary else None
    rows = table.weight.detach()[used]
    small = nn.Embedding.from_pretrained(rows, freeze=False, padding_idx=padding)
    small.register_forward_pre_hook(lambda _, given: places[given[0]])
    model.set_input_embeddings(small)
    try:
        yield
    finally:
        table.weight.data[used] = small.weight.detach()
        model.set_input_embeddings(table)


@contextmanager
def packing(model: PreTrainedModel, vocabulary: Row | None) -> Iterator[ExitStack]:
    """What lets a model train on packed rows, and quickly. More can be put on the stack."""
    with ExitStack() as stack:
        stack.enter_context(replaced_attention(model, ATTENTION))
        if vocabulary is not None:
            stack.enter_context(only_used_rows(model, vocabulary))
        if model.device.type == "cpu":
            stack.enter_context(keeping_free_memory())
            for module in model.modules():
                if type(module) is nn.Dropout and module.p:
                    stack.enter_context(_forwarding(module, partial(_dropping, module)))
                elif isinstance(module, nn.Linear) and gains_from_onednn(module):
                    stack.enter_context(_forwarding(module, partial(quick_linear, module)))
        yield stack


class PackedTrainingEngine(TrainingEngine):
    """Lays rows end to end. The last layer computes only the tokens that the head reads."""

    packs = True
    _layout: Layout  # of the batch that is running

    def __init__(self, model: PreTrainedModel, dtype: str, rows: Sequence[Row]) -> None:
        super().__init__(model, dtype, rows)
        self.reads_last = any(getattr(module, "is_causal", False) for module in model.modules())
        layers = layer_stack(model)
        # By name, in a plain dict, so that these do not become modules of this one too.
        self._last_layer = dict(layers[-1].named_modules()) if layers else {}
        if not agree(*self.together_and_alone(rows)):
            self._last_layer = {}
            if not agree(*self.together_and_alone(rows)):
                raise UnsupportedModelError(
                    f"a {model.config.model_type} classifier gives other logits for packed rows"
                )

    @contextmanager
    def installed(self, vocabulary: Row | None = None) -> Iterator[None]:
        body = self.model.base_model
        with packing(self.model, vocabulary) as stack:
            stack.enter_context(body.register_forward_pre_hook(self._give_packed, with_kwargs=True))
            stack.enter_context(body.register_forward_hook(self._keep_read))
            for name, module in self._last_layer.items():
                if isinstance(module, nn.Linear | Conv1D) and not FOR_ALL_TOKENS.search(name):
                    only_read = partial(self._only_read, module.forward)
                    stack.enter_context(_forwarding(module, only_read))
            yield

    def outputs(self, batch: Batch) -> Tensor:
        layout = self._layout = self.layout(batch, self._last_layer.values())
        # The head sees rows of one token each. Its body gets the whole batch in their place.
        logits = self.model(input_ids=layout.tokens.ids[layout.read, None]).logits
        return torch.as_tensor(logits.index_select(0, layout.back))

    def _give_packed(self, *_: object) -> tuple[tuple[()], dict[str, Any]]:
        return (), self._layout.inputs()

    def _keep_read(self, body: nn.Module, _: object, output: Any) -> Any:
        read = output.last_hidden_state[0].index_select(0, self._layout.read)
        output.last_hidden_state = read[:, None]
        if pooler := getattr(body, "pooler", None):
            output.pooler_output = pooler(output.last_hidden_state)
        return output

    def _only_read(self, forward: Callable[..., Tensor], activations: Tensor) -> Tensor:
        """Zeros for the tokens that nothing will read."""
        if activations.shape[:-1] != (1, self._layout.shape.tokens):
            return forward(activations)
        read = forward(activations.index_select(1, self._layout.read))
        whole = read.new_zeros(1, activations.shape[1], read.shape[-1])
        return whole.index_copy_(1, self._layout.read, read)


def _dropping(module: nn.Dropout, values: Tensor) -> Tensor:
    return quick_dropout(values, module.p) if module.training else values


@contextmanager
def _forwarding(module: nn.Module, forward: Callable[..., Tensor]) -> Iterator[None]:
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
