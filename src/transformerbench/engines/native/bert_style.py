"""Which models the native engine can run, and where each of them keeps its weights."""

from collections.abc import Iterator, Mapping
from typing import Any

import torch
from torch import Tensor, nn
from transformers import PreTrainedModel

from transformerbench.errors import UnsupportedModelError
from transformerbench.kernels.encoder_weights import (
    Affine,
    EncoderWeights,
    InputRange,
    LayerWeights,
)

# The modules of a layer, in the order of `LayerWeights`. The first three make up its `qkv`.
BERT = (
    *("attention.self.query", "attention.self.key", "attention.self.value"),
    *("attention.output.dense", "attention.output.LayerNorm"),
    *("intermediate.dense", "output.dense", "output.LayerNorm"),
)
DISTILBERT = (
    *("attention.q_lin", "attention.k_lin", "attention.v_lin"),
    *("attention.out_lin", "sa_layer_norm"),
    *("ffn.lin1", "ffn.lin2", "output_layer_norm"),
)
MPNET = (
    *("attention.attn.q", "attention.attn.k", "attention.attn.v"),
    *("attention.attn.o", "attention.LayerNorm"),
    *("intermediate.dense", "output.dense", "output.LayerNorm"),
)
MODULES = {
    **dict.fromkeys(("bert", "camembert", "roberta", "xlm-roberta"), BERT),
    "distilbert": DISTILBERT,
    "mpnet": MPNET,
}


def check_bert_style(model: PreTrainedModel) -> None:
    config, kind = model.config, model.config.model_type
    if kind not in MODULES:
        raise UnsupportedModelError(f"the native engine runs BERT-style encoders, and not {kind}")
    if not type(model).__module__.startswith("transformers.models."):
        raise UnsupportedModelError("the native engine cannot run a model's own code")
    needed = {
        "activation" if kind == "distilbert" else "hidden_act": "gelu",
        "position_embedding_type": "absolute",
        "is_decoder": False,
        "chunk_size_feed_forward": 0,
    }
    for name, value in needed.items():
        if (found := getattr(config, name, None)) not in (value, None):
            raise UnsupportedModelError(f"the native engine lacks `{name}: {found}`")
    if not layer_modules(model):
        raise UnsupportedModelError("the model has no layers")


def layer_modules(model: PreTrainedModel) -> nn.ModuleList:
    body: Any = model.base_model
    stack = body.transformer if model.config.model_type == "distilbert" else body.encoder
    layers: nn.ModuleList = stack.layer
    return layers


def each_layer(
    model: PreTrainedModel, free: bool, ranges: Mapping[nn.Module, InputRange] | None = None
) -> Iterator[LayerWeights]:
    """With `free`, the model loses each layer once the next is asked for."""
    for layer in layer_modules(model):
        yield _layer_weights(layer, MODULES[model.config.model_type], ranges or {})
        if free:
            layer.to("meta")


def _layer_weights(
    layer: nn.Module, names: tuple[str, ...], ranges: Mapping[nn.Module, InputRange]
) -> LayerWeights:
    parts = [_affine(part, ranges.get(part)) for part in map(layer.get_submodule, names)]
    weights, biases, input_ranges = zip(*parts[:3], strict=True)
    return LayerWeights(Affine(torch.cat(weights), torch.cat(biases), input_ranges[0]), *parts[3:])


def encoder_weights(model: PreTrainedModel) -> EncoderWeights:
    body: Any = model.base_model
    config, embeddings = model.config, body.embeddings
    words, positions = _table(embeddings.word_embeddings), _table(embeddings.position_embeddings)
    segments = getattr(embeddings, "token_type_embeddings", None)
    return EncoderWeights(
        depth=len(layer_modules(model)),
        heads=config.num_attention_heads,
        wide=config.hidden_dim if config.model_type == "distilbert" else config.intermediate_size,
        epsilon=embeddings.LayerNorm.eps,
        words=words,
        positions=positions,
        segments=_table(segments) if segments else words.new_zeros(1, words.shape[1]),
        after_embedding=_affine(embeddings.LayerNorm),
        distance_bias=_distance_bias(body, len(positions)),
    )


def _table(embedding: nn.Embedding) -> Tensor:
    return embedding.weight.detach().contiguous()


def _affine(module: Any, input_range: InputRange | None = None) -> Affine:
    return Affine(module.weight.detach(), module.bias.detach(), input_range)


def _distance_bias(body: Any, positions: int) -> Tensor | None:
    if body.config.model_type != "mpnet":
        return None
    key_less_query = positions - torch.arange(2 * positions)
    buckets = body.encoder.relative_position_bucket(key_less_query)
    table = _table(body.encoder.relative_attention_bias)
    return table[buckets.to(table.device)].T
