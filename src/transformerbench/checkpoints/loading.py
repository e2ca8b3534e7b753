"""Loading a model in fp32, with pretrained or seeded random weights."""

import math
import random
from collections.abc import Iterator
from contextlib import contextmanager
from inspect import signature
from pathlib import Path
from typing import Any, cast

import numpy as np
import torch
import transformers
from torch import nn
from transformers import (
    MODEL_FOR_CAUSAL_LM_MAPPING,
    MODEL_FOR_MASKED_LM_MAPPING,
    MODEL_FOR_SEQ_TO_SEQ_CAUSAL_LM_MAPPING,
    MODEL_FOR_SEQUENCE_CLASSIFICATION_MAPPING,
    AutoModel,
    AutoModelForSequenceClassification,
    PreTrainedModel,
)

from transformerbench.checkpoints.adapters import adapter_in
from transformerbench.checkpoints.config import (
    DECODES_ITS_INPUT,
    explaining_remote_code,
    load_config,
    stock_class,
)
from transformerbench.checkpoints.memory import detach_from_files
from transformerbench.checkpoints.pooling import stored_weights
from transformerbench.checkpoints.recipe import is_dpr
from transformerbench.errors import UnsupportedModelError, UserError

# A model is loaded in fp32. Inference may convert it to these, and training may autocast to them.
HALVES = {"fp16": torch.float16, "bf16": torch.bfloat16}
DEFAULT_INIT_STD = 0.02
NO_TOKEN = -1

transformers.logging.disable_progress_bar()


def load_encoder(
    folder: Path, random_weights: bool, seed: int, device: str, remote_code: bool = False
) -> PreTrainedModel:
    """The model without a head, ready to give hidden states."""
    config = load_config(folder, remote_code)
    body = _body_class(config, remote_code)
    model = _load(body, folder, config, random_weights, seed, remote_code)
    has_decoder = "decoder_input_ids" in signature(model.forward).parameters
    if has_decoder and model.config.model_type not in DECODES_ITS_INPUT:
        model = cast(PreTrainedModel, model.get_encoder())
    return _ready(model, device)


def _ready(model: PreTrainedModel, device: str) -> PreTrainedModel:
    nn.Module.to(model, device).eval()
    if model.device.type == "cpu":
        detach_from_files(model)
    return model


def _body_class(config: Any, remote_code: bool) -> Any:
    """AutoModel may have parts that the checkpoint lacks, such as the decoder of a T5 encoder."""
    name = (config.architectures or [""])[0]
    bare = name.endswith("Model") and not name.endswith(("HeadModel", "HeadsModel"))
    if config.model_type == "funnel" and name.endswith(("SequenceClassification", "Choice")):
        name, bare = "FunnelBaseModel", True
    own_code = remote_code and getattr(config, "auto_map", None)
    return (bare and not own_code and stock_class(name, config)) or AutoModel


def load_trained(
    head: str, folder: Path, random_weights: bool, seed: int, device: str, remote_code: bool = False
) -> PreTrainedModel:
    """The model with the head that its checkpoint has: `SequenceClassification` or `CausalLM`."""
    config = load_config(folder, remote_code)
    if head == "CausalLM":
        if not _generates(config, remote_code):
            raise UnsupportedModelError("the checkpoint has no head for generating text")
    elif not random_weights and (adapter := adapter_in(folder)) and adapter.head_outputs():
        adapter.check_classifies_texts()
        config.num_labels = adapter.head_outputs()
    elif not any(kind.endswith(head) for kind in getattr(config, "architectures", None) or []):
        raise UnsupportedModelError("the checkpoint has no head for classification")
    auto = getattr(transformers, f"AutoModelFor{head}")
    model = _load(auto, folder, config, random_weights, seed, remote_code, new_head=False)
    pad_id = model.config.get_text_config().pad_token_id
    if head != "CausalLM" and not is_token(model.config, pad_id):
        _pad_with_no_token(model)
    return _ready(model, device)


def _pad_with_no_token(model: PreTrainedModel) -> None:
    """A decoder's head reads the last token that is not padding, so no real id may stand for that.

    The head sees `NO_TOKEN`. The body sees id 0 in its place, which the attention mask hides.
    """
    model.config.pad_token_id = model.config.get_text_config().pad_token_id = NO_TOKEN
    model.base_model.register_forward_pre_hook(_replace_no_token, with_kwargs=True)


def _replace_no_token(
    _: object, given: tuple[Any, ...], named: dict[str, Any]
) -> tuple[tuple[Any, ...], dict[str, Any]]:
    if given:
        return (given[0].clamp(min=0), *given[1:]), named
    return given, named | {"input_ids": named["input_ids"].clamp(min=0)}


def is_token(config: Any, token: int | None) -> bool:
    size = getattr(config.get_text_config(), "vocab_size", None) or math.inf
    return token is not None and 0 <= token < size


def padding_id(model: PreTrainedModel) -> int:
    named = getattr(model.config.get_text_config(), "pad_token_id", None)
    for_head = named == NO_TOKEN and model.base_model is not model
    return cast(int, named) if for_head or is_token(model.config, named) else 0


def _generates(config: Any, remote_code: bool) -> bool:
    if remote_code and "AutoModelForCausalLM" in getattr(config, "auto_map", {}):
        return True
    if config.is_encoder_decoder or type(config) not in MODEL_FOR_CAUSAL_LM_MAPPING:
        return False
    # Encoders such as BERT have a causal class too, which only a decoder's config may use.
    return type(config) not in MODEL_FOR_MASKED_LM_MAPPING or getattr(config, "is_decoder", True)


def load_for(
    task: str, folder: Path, random_weights: bool, seed: int, device: str, remote_code: bool = False
) -> PreTrainedModel:
    given = (folder, random_weights, seed, device, remote_code)
    if task == "classification":
        return load_trained("SequenceClassification", *given)
    return load_encoder(*given)


def load_classifier(
    folder: Path,
    random_weights: bool,
    seed: int,
    device: str,
    classes: int,
    remote_code: bool = False,
) -> PreTrainedModel:
    """The model under a new classification layer, read afresh from disk on every call."""
    config = load_config(folder, remote_code)
    if type(config) in MODEL_FOR_SEQ_TO_SEQ_CAUSAL_LM_MAPPING:
        raise UnsupportedModelError(
            f"a {config.model_type} classifier is an encoder-decoder, which cannot be trained here"
        )
    own = getattr(config, "auto_map", {}) if remote_code else {}
    stock = type(config) in MODEL_FOR_SEQUENCE_CLASSIFICATION_MAPPING
    # A stock classifier would put the stock body in place of the model's own.
    if "AutoModelForSequenceClassification" not in own and ("AutoModel" in own or not stock):
        raise UnsupportedModelError(f"there is no classifier for this {config.model_type} model")
    config.num_labels = classes
    config.problem_type = "single_label_classification"
    name_padding(config)
    auto = AutoModelForSequenceClassification
    model = _load(auto, folder, config, random_weights, seed, remote_code)
    _renew_last_layer(model, classes, seed)
    for weight in model.parameters():  # some old files hold transposed ones, which cannot be saved
        weight.data = weight.data.contiguous()
    nn.Module.to(model, device).train()
    return model


def name_padding(config: Any) -> None:
    """GPT-2 has no padding id. A classifier skips whichever one is named here."""
    text = config.get_text_config()
    if getattr(text, "pad_token_id", None) is None:
        end = getattr(text, "eos_token_id", None)
        text.pad_token_id = end[0] if isinstance(end, list) else end or 0
    config.pad_token_id = text.pad_token_id


def layer_stack(model: PreTrainedModel) -> nn.ModuleList | None:
    """Its transformer layers, if they lie in one list."""
    count = getattr(model.config, "num_hidden_layers", None)
    stacks = [m for m in model.modules() if isinstance(m, nn.ModuleList) and len(m) == count]
    return stacks[0] if len(stacks) == 1 else None


def enable_checkpointing(model: PreTrainedModel, **options: Any) -> None:
    if not model.supports_gradient_checkpointing:
        raise UnsupportedModelError(
            f"{model.config.model_type} models have no gradient checkpointing"
        )
    model.gradient_checkpointing_enable({"use_reentrant": False, **options})
    model.disable_input_require_grads()  # only the reentrant kind needs that hook


def _renew_last_layer(model: PreTrainedModel, classes: int, seed: int) -> None:
    """A checkpoint's own has the right size only by chance, and its classes mean other things."""
    body, generator = set(model.base_model.modules()), torch.Generator().manual_seed(seed)
    std = getattr(model.config, "initializer_range", None) or DEFAULT_INIT_STD
    for layer in (module for module in model.modules() if module not in body):
        if isinstance(layer, nn.Linear) and layer.out_features == classes:
            nn.init.normal_(layer.weight, std=std, generator=generator)
            if layer.bias is not None:
                nn.init.zeros_(layer.bias)


@contextmanager
def _without_load_report() -> Iterator[None]:
    """It would call a head random that an adapter is about to fill. `_load` checks the same."""
    before = transformers.logging.get_verbosity()
    transformers.logging.set_verbosity_error()
    try:
        yield
    finally:
        transformers.logging.set_verbosity(before)


def _load(
    auto: Any,
    folder: Path,
    config: Any,
    random_weights: bool,
    seed: int,
    remote_code: bool,
    new_head: bool = True,
) -> PreTrainedModel:
    # Weights are drawn on the host. A GPU's generator could not be put back without starting CUDA.
    random.seed(seed)
    np.random.seed(seed)
    torch.default_generator.manual_seed(seed)
    # Left alone, Transformers would keep the precision that the checkpoint was saved in.
    options = {"dtype": torch.float32, "trust_remote_code": remote_code}
    with explaining_remote_code(), _without_load_report():
        if random_weights:
            if hasattr(auto, "from_config"):
                return cast(PreTrainedModel, auto.from_config(config, **options))
            return cast(PreTrainedModel, auto._from_config(config, dtype=torch.float32))
        options |= {"config": config, "ignore_mismatched_sizes": True, "output_loading_info": True}
        if is_dpr(folder):  # `load_config` has taken it for the BERT inside it
            bert = auto._model_mapping[type(config)] if hasattr(auto, "from_config") else auto
            inside = stored_weights(folder, "bert_model.")
            model, loaded = bert.from_pretrained(None, state_dict=inside, **options)
        else:
            model, loaded = auto.from_pretrained(folder, **options)
    # Transformers fills what a checkpoint lacks with random numbers. Only a head may be new.
    body = "" if model.base_model is model else f"{model.base_model_prefix}."
    absent = [*loaded["missing_keys"], *(key for key, *_ in loaded["mismatched_keys"])]
    if adapter := adapter_in(folder):
        adapter.merge_into(model, with_head=not new_head)
        absent = [key for key in absent if key not in adapter.shapes]
    if not new_head and any(not key.startswith(body) or "pooler" in key for key in absent):
        raise UnsupportedModelError("the checkpoint lacks the weights of its head")
    if absent := sorted(key for key in absent if key.startswith(body) and "pooler" not in key):
        hint = " It may need `trust_remote_code: true`." if hasattr(config, "auto_map") else ""
        raise UserError(
            f"The checkpoint in {folder} does not fit its config.json: {len(absent)} weights, "
            f"such as {absent[0]}, are missing or have another shape.{hint}"
        )
    return cast(PreTrainedModel, model)
