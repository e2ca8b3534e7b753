"""LoRA through peft: small trainable matrices beside a model's frozen linear layers."""

import warnings
from collections.abc import Callable, Sequence

from torch import nn
from transformers import PreTrainedModel
from transformers.pytorch_utils import Conv1D

from transformerbench.errors import UnsupportedModelError, suggest

# The update is scaled by this over the rank, so that one learning rate suits every rank.
ALPHA = 32
ALL_LINEAR = "all-linear"  # peft's name for every linear layer


def linear_layers(model: PreTrainedModel) -> dict[str, nn.Module]:
    """Those of the body, by name. The pooler counts as a part of the head."""
    return {
        name: module
        for name, module in model.base_model.named_modules()
        if isinstance(module, nn.Linear | Conv1D) and "pooler" not in name
    }


def target_modules(model: PreTrainedModel, named: Sequence[str] = ()) -> list[str]:
    """By default, peft's choice for the architecture or, if it has none, every linear layer."""
    from peft.utils import TRANSFORMERS_MODELS_TO_LORA_TARGET_MODULES_MAPPING as USUAL

    layers = linear_layers(model)
    known = list(dict.fromkeys(name.rpartition(".")[2] for name in layers))
    if not known:
        raise UnsupportedModelError("the model has no linear layers for LoRA")
    if ALL_LINEAR in named:
        return known
    for module in named:
        if not any(_ends_in(name, [module]) for name in layers):
            raise UnsupportedModelError(
                f"LoRA finds no linear layer called {module!r}. {suggest(module, known)}"
            )
    usual = [module for module in USUAL.get(model.config.model_type, []) if module in known]
    return list(named) or usual or known


def add_lora(
    model: PreTrainedModel, rank: int, named: Sequence[str] = (), on_meta: bool = False
) -> Callable[[], object]:
    """In place. A classifier's head stays trainable. Returns the function that merges LoRA in.

    With `on_meta`, the new matrices have shapes but no storage.
    """
    import peft  # slow, and most jobs need none

    modules, body = target_modules(model, named), model.base_model
    layers = [name for name in linear_layers(model) if _ends_in(name, modules)]
    config = peft.LoraConfig(r=rank, lora_alpha=ALPHA, target_modules=layers)
    with warnings.catch_warnings(action="ignore"):  # that GPT-2's weights are transposed
        adapted = peft.LoraModel(body, config, "default", low_cpu_mem_usage=on_meta)
    if pooler := getattr(body, "pooler", None):
        pooler.requires_grad_(True)
    if vocabulary := model.get_output_embeddings():
        vocabulary.requires_grad_(False)
    return adapted.merge_and_unload


def _ends_in(name: str, modules: Sequence[str]) -> bool:
    return any(f".{name}".endswith(f".{module}") for module in modules)
