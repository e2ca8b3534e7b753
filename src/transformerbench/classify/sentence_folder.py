"""Saving an encoder with a linear head as a sentence-transformers model that gives logits."""

import json
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import save_file
from transformers import PreTrainedModel

from transformerbench.checkpoints.config import load_config
from transformerbench.checkpoints.pooling import Projection
from transformerbench.checkpoints.recipe import (
    LIMIT_FILE,
    MODULES_FILE,
    POOLING_SWITCHES,
    PROMPTS_FILE,
    Layer,
    Recipe,
)
from transformerbench.checkpoints.tokenizer import Tokenizer, save_tokenizer
from transformerbench.errors import UnsupportedModelError


def for_classifying(recipe: Recipe, folder: Path, remote_code: bool) -> Recipe:
    """The recipe that gives a head its input: whole vectors of length 1."""
    config = load_config(folder, remote_code)
    if config.is_encoder_decoder and not (config.architectures or [""])[0].endswith("EncoderModel"):
        raise UnsupportedModelError(f"a {config.model_type} model is an encoder-decoder")
    layers = [layer for layer in recipe.layers if layer.kind != "Dropout"]
    if not layers or layers[-1].kind != "Normalize":
        layers.append(Layer("Normalize", folder, {}))
    return replace(recipe, layers=tuple(layers), width=None)


def save_with_head(
    folder: Path,
    encoder: PreTrainedModel,
    tokenizer: Tokenizer,
    projection: Projection,
    head: dict[str, torch.Tensor] | None,
    max_length: int | None,
) -> None:
    """`tokenizer` has the recipe of `for_classifying`, and any `head` a `weight` and a `bias`.

    The modules have their first names and settings, which every release can read.

    text-embeddings-inference would apply a head before the normalisation, or not at all. It refuses
    a folder without 1_Pooling, and an activation under a name that it does not know.
    """
    recipe, text_config = tokenizer.recipe, encoder.config.get_text_config()
    for weight in encoder.parameters():  # some old files hold transposed ones
        weight.data = weight.data.contiguous()
    encoder.save_pretrained(folder)
    stock = tokenizer.tokenizer
    stock.padding_side = "right"
    stock.pad_token = stock.pad_token or stock.eos_token or stock.convert_ids_to_tokens(0)
    save_tokenizer(stock, folder)
    limit = tokenizer.limit_with(max_length)
    _write(folder / LIMIT_FILE, {"max_seq_length": limit, "do_lower_case": recipe.lowercase})
    _write(
        folder / PROMPTS_FILE,
        {"prompts": recipe.prompts, "default_prompt_name": recipe.default_prompt},
    )
    pooling = {switch: mode in recipe.pooling for switch, mode in POOLING_SWITCHES.items()}
    if tuple(POOLING_SWITCHES[switch] for switch, on in pooling.items() if on) != recipe.pooling:
        pooling = {"pooling_mode": list(recipe.pooling)}  # type: ignore[dict-item]
    width = {"word_embedding_dimension": text_config.hidden_size}
    modules = [
        ("Pooling", width | pooling | {"include_prompt": recipe.pools_prompt}, {}),
        *(
            (layer.kind, layer.settings, module.state_dict())
            for layer, module in zip(recipe.layers, projection.layers, strict=True)
        ),
    ]
    if head:
        outputs, features = head["weight"].shape
        dense: dict[str, Any] = {"in_features": features, "out_features": outputs, "bias": True}
        dense["activation_function"] = "torch.nn.Identity"
        modules.append(("Dense", dense, {f"linear.{name}": t for name, t in head.items()}))
    paths = [("Transformer", "")]
    for place, (kind, settings, weights) in enumerate(modules, 1):
        own = folder / (f"{kind}_{place}" if head else f"{place}_{kind}")
        own.mkdir()
        if settings:
            _write(own / "config.json", settings)
        if weights:
            on_host = {name: t.detach().cpu().contiguous() for name, t in weights.items()}
            save_file(on_host, own / "model.safetensors")
        paths.append((kind, own.name))
    listed = [
        {"idx": i, "name": str(i), "path": path, "type": f"sentence_transformers.models.{kind}"}
        for i, (kind, path) in enumerate(paths)
    ]
    _write(folder / MODULES_FILE, listed)


def _write(path: Path, value: object) -> None:
    path.write_text(json.dumps(value, indent=2) + "\n", "utf-8")
