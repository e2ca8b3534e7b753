"""A model in another dtype, with another attention, or with its linear layers fused."""

import copy
from collections.abc import Callable
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

import torch
from torch import Tensor, nn
from transformers import PreTrainedModel
from transformers.pytorch_utils import Conv1D

from transformerbench.checkpoints.loading import HALVES
from transformerbench.checkpoints.memory import release_free_memory
from transformerbench.engines.matmul import FloatLinear, Int8Linear
from transformerbench.errors import UnsupportedModelError

# The names of layers of one module that read the same activations.
SIBLINGS = [("query", "key", "value"), ("q_lin", "k_lin", "v_lin"), ("q_proj", "k_proj", "v_proj")]
# And of a layer, with the activation that only it feeds.
ACTIVATED = {"dense": "intermediate_act_fn", "lin1": "activation", "c_fc": "act"}
GELUS = {"GELUActivation": "none", "NewGELUActivation": "tanh", "GELUTanh": "tanh"}

LayerFactory = Callable[[Tensor, Tensor | None, str | None], nn.Module]


class Variant(NamedTuple):
    dtype: str = "fp32"
    attention: str = "sdpa"
    fused: bool = False


_made: WeakKeyDictionary[PreTrainedModel, dict[Variant, PreTrainedModel]] = WeakKeyDictionary()


@torch.inference_mode(False)
def shared_variant(model: PreTrainedModel, variant: Variant) -> PreTrainedModel:
    """A copy that shares the weights that it leaves alone, and that engines share in turn."""
    if variant.dtype == "tf32":  # that is a switch of torch, and its weights are fp32's
        variant = variant._replace(dtype="fp32")
    if variant == Variant():
        return model
    made = _made.setdefault(model, {})
    if variant not in made:
        shared = {id(buffer): buffer for buffer in model.buffers()}
        shared |= {id(w): nn.Parameter(w.data, False) for w in model.parameters()}
        made[variant] = convert(copy.deepcopy(model, shared), variant)
    return made[variant]


@torch.inference_mode(False)
@torch.no_grad()
def convert(model: PreTrainedModel, variant: Variant) -> PreTrainedModel:
    """In place."""
    _made.pop(model, None)  # its copies would keep the fp32 weights alive
    if variant.attention == "eager":
        model.set_attn_implementation("eager")
        if model.config._attn_implementation != "eager":
            raise UnsupportedModelError(f"{model.config.model_type} models keep their attention")
    if variant.dtype in HALVES:
        _halve(model, HALVES[variant.dtype], variant.fused)
    if variant.fused or variant.dtype == "int8":
        make: LayerFactory = Int8Linear if variant.dtype == "int8" else FloatLinear
        # A head is small, and loses most by rounding.
        inside = [m for name, m in model.base_model.named_modules() if "pooler" not in name]
        inside = [module for module in inside if not _is_linear(module)]
        replaced = 0
        for module in inside:
            replaced += _replace_layers(module, make, variant.fused)
            release_free_memory()
        if variant.dtype == "int8" and not replaced:
            raise UnsupportedModelError("the model has no plain linear layers to hold in int8")
    return model


def _halve(model: PreTrainedModel, dtype: torch.dtype, fused: bool) -> None:
    """As when the model is loaded in `dtype`: what its authors keep in fp32 stays so."""
    overflows = dtype == torch.float16 and not fused  # fused layers take one dtype
    kept = set(model._keep_in_fp32_modules or ()) if overflows else set()
    for name, weight in model.named_parameters():
        if kept.isdisjoint(name.split(".")):
            weight.data = weight.data.to(dtype)
            release_free_memory()
    buffers = model.named_buffers(remove_duplicate=False)
    # Rotary frequencies always stay in fp32. Of other buffers, only the model's code can say.
    if floats := [n for n, values in buffers if values.is_floating_point() and "freq" not in n]:
        with torch.device("meta"):
            loaded = type(model)._from_config(copy.deepcopy(model.config), dtype=dtype)
        for name in floats:
            owner, _, field = name.rpartition(".")
            converted = model.get_buffer(name).to(loaded.get_buffer(name).dtype)
            setattr(model.get_submodule(owner), field, converted)


def _is_linear(module: object) -> bool:
    return type(module) in (nn.Linear, Conv1D)


def _weights(layer: Any) -> tuple[Tensor, Tensor | None]:
    """Its matrix as (outputs, inputs), which GPT-2 keeps the other way round, and its bias."""
    matrix = layer.weight.T if isinstance(layer, Conv1D) else layer.weight
    return matrix.detach(), None if layer.bias is None else layer.bias.detach()


def _replace_layers(parent: nn.Module, make: LayerFactory, fuse: bool) -> int:
    layers = {name: child for name, child in parent.named_children() if _is_linear(child)}
    layers.pop("pooler", None)
    count = len(layers)
    for names in SIBLINGS:
        if fuse and all(name in layers for name in names):
            fused = _FusedLayers([layers.pop(name) for name in names], make)
            for index, name in enumerate(names):
                setattr(parent, name, SharedLinear(fused, index))
    for name, layer in layers.items():
        activation_name = ACTIVATED.get(name, "") if fuse else ""
        if gelu := GELUS.get(type(getattr(parent, activation_name, None)).__name__):
            setattr(parent, activation_name, nn.Identity())
        setattr(parent, name, make(*_weights(layer), gelu))
    return count


class _FusedLayers:
    """Several layers as one matmul. Each takes its part of the output once."""

    def __init__(self, layers: list[nn.Module], make: LayerFactory) -> None:
        pairs = list(map(_weights, layers))
        biases = [matrix.new_zeros(len(matrix)) if bias is None else bias for matrix, bias in pairs]
        self.layer = make(torch.cat([matrix for matrix, _ in pairs]), torch.cat(biases), None)
        self.widths = list(map(len, biases))
        self._parts: dict[int, tuple[Tensor, Tensor]] = {}  # input and output

    def part(self, index: int, activations: Tensor) -> Tensor:
        if index not in self._parts or self._parts[index][0] is not activations:
            outputs = self.layer(activations).split(self.widths, -1)
            self._parts = {i: (activations, output) for i, output in enumerate(outputs)}
        return self._parts.pop(index)[1]


class SharedLinear(nn.Module):
    def __init__(self, fused: _FusedLayers, index: int) -> None:
        super().__init__()
        self.fused, self.index, self.weight = fused, index, fused.layer.weight
        self.weight_bytes = 0 if index else fused.layer.weight_bytes

    def forward(self, activations: Tensor) -> Tensor:
        return self.fused.part(self.index, activations)
