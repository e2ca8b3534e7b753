"""Which models the native engine can run, and where each of them keeps its weights."""

from collections.abc import Callable, Iterator, Mapping
from functools import cache, partial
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
    "modernbert": ("attn.Wqkv", "attn.Wo", "mlp_norm", "mlp.Wi", "mlp.Wo"),
}
ACTIVATION_KEYS = {"distilbert": "activation", "modernbert": "hidden_activation"}


def check_bert_style(model: PreTrainedModel, longest: int | None = None) -> None:
    """`longest` is the most tokens that it will get in a row."""
    config, kind = model.config, model.config.model_type
    if kind not in MODULES:
        raise UnsupportedModelError(f"the native engine runs BERT-style encoders, and not {kind}")
    if not type(model).__module__.startswith("transformers.models."):
        raise UnsupportedModelError("the native engine cannot run a model's own code")
    needed = {
        ACTIVATION_KEYS.get(kind, "hidden_act"): "gelu",
        "is_decoder": False,
        "chunk_size_feed_forward": 0,
    }
    if kind != "modernbert":
        needed["position_embedding_type"] = "absolute"
    elif {each["rope_type"] for each in _ropes(config)} != {"default"}:
        raise UnsupportedModelError("the native engine lacks scaled rotary positions")
    elif (longest or 0) > config.max_position_embeddings:
        raise UnsupportedModelError("the native engine keeps to the config's positions")
    for name, value in needed.items():
        if (found := getattr(config, name, None)) not in (value, None):
            raise UnsupportedModelError(f"the native engine lacks `{name}: {found}`")
    if not layer_modules(model):
        raise UnsupportedModelError("the model has no layers")


def _ropes(config: Any) -> list[dict[str, Any]]:
    return [config.rope_parameters[kind] for kind in config.layer_types]


def reads_first_token(model: PreTrainedModel) -> bool:
    """Of a classifier's head. It may take the mean instead."""
    return model.config.model_type != "modernbert" or model.config.classifier_pooling == "cls"


def layer_modules(model: PreTrainedModel) -> nn.ModuleList:
    body: Any = model.base_model
    if model.config.model_type == "modernbert":
        return nn.ModuleList(body.layers)
    stack = body.transformer if model.config.model_type == "distilbert" else body.encoder
    layers: nn.ModuleList = stack.layer
    return layers


def each_layer(
    model: PreTrainedModel, free: bool, ranges: Mapping[nn.Module, InputRange] | None = None
) -> Iterator[LayerWeights]:
    """With `free`, the model loses each layer once the next is asked for."""
    names, rotary = MODULES[model.config.model_type], cache(partial(_rotary, model))
    for place, layer in enumerate(layer_modules(model)):
        parts = [
            _affine(part, (ranges or {}).get(part)) for part in map(layer.get_submodule, names)
        ]
        if model.config.model_type == "modernbert":
            yield _modern_layer(model, place, parts, rotary)
        else:
            weights, biases, input_ranges = zip(*parts[:3], strict=True)
            qkv = Affine(torch.cat(weights), torch.cat(biases), input_ranges[0])
            yield LayerWeights._make([qkv, *parts[3:], 0, None])
        if free:
            layer.to("meta")


def _modern_layer(
    model: PreTrainedModel, place: int, parts: list[Affine], rotary: Callable[[str], Tensor]
) -> LayerWeights:
    """The norm after its feed-forward step is the one with which the next layer starts."""
    body: Any = model.base_model
    is_last, kind = place + 1 == len(body.layers), model.config.layer_types[place]
    norm = _affine(body.final_norm if is_last else body.layers[place + 1].attn_norm)
    window = model.config.sliding_window if kind == "sliding_attention" else 0
    return LayerWeights._make([*parts, norm, window, rotary(kind)])


def _rotary(model: PreTrainedModel, kind: str) -> Tensor:
    body: Any = model.base_model
    like = body.embeddings.tok_embeddings.weight
    positions = torch.arange(model.config.max_position_embeddings, device=like.device)
    both = torch.stack(body.rotary_emb(like, positions[None], kind), 2)[0]
    return both[..., : both.shape[2] // 2].contiguous()


def encoder_weights(model: PreTrainedModel) -> EncoderWeights:
    body: Any = model.base_model
    config, embeddings = model.config, body.embeddings
    if config.model_type == "modernbert":
        words = _table(embeddings.tok_embeddings)
        nothing = words.new_zeros(config.max_position_embeddings, words.shape[1])
        sizes = len(body.layers), config.num_attention_heads, config.intermediate_size
        tables = words, nothing, nothing[:1]
        return EncoderWeights(
            *sizes, config.norm_eps, *tables, _affine(embeddings.norm), modern=True
        )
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
    weight = module.weight.detach()
    bias = weight.new_zeros(len(weight)) if module.bias is None else module.bias.detach()
    return Affine(weight, bias, input_range)


def _distance_bias(body: Any, positions: int) -> Tensor | None:
    if body.config.model_type != "mpnet":
        return None
    key_less_query = positions - torch.arange(2 * positions)
    buckets = body.encoder.relative_position_bucket(key_less_query)
    table = _table(body.encoder.relative_attention_bias)
    return table[buckets.to(table.device)].T
