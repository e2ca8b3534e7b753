"""Loading a model in fp32, with pretrained or seeded random weights."""

from pathlib import Path
from typing import Any, cast

import torch
import transformers
from transformers import (
    MODEL_FOR_CAUSAL_LM_MAPPING,
    MODEL_FOR_MASKED_LM_MAPPING,
    MODEL_FOR_SEQUENCE_CLASSIFICATION_MAPPING,
    AutoModel,
    AutoModelForSequenceClassification,
    PreTrainedModel,
)

from transformerbench.errors import UnsupportedModelError, UserError
from transformerbench.models.config import explaining_remote_code, load_config

# A model is loaded in fp32. Inference may convert it to these, and training may autocast to them.
HALVES = {"fp16": torch.float16, "bf16": torch.bfloat16}
DEFAULT_INIT_STD = 0.02

transformers.logging.disable_progress_bar()


def load_encoder(
    folder: Path, random_weights: bool, seed: int, device: str, remote_code: bool = False
) -> PreTrainedModel:
    """The model without a head, ready to give hidden states."""
    config = load_config(folder, remote_code)
    model = _load(AutoModel, folder, config, random_weights, seed, remote_code)
    torch.nn.Module.to(model, device).eval()
    return model


def load_trained(
    head: str, folder: Path, random_weights: bool, seed: int, device: str, remote_code: bool = False
) -> PreTrainedModel:
    """The model with the head that its checkpoint has: `SequenceClassification` or `CausalLM`."""
    config = load_config(folder, remote_code)
    if head == "CausalLM":
        if not _generates(config, remote_code):
            raise UnsupportedModelError("the checkpoint has no head for generating text")
    else:
        if not any(kind.endswith(head) for kind in getattr(config, "architectures", None) or []):
            raise UnsupportedModelError("the checkpoint has no head for classification")
        name_padding(config)
    auto = getattr(transformers, f"AutoModelFor{head}")
    model = _load(auto, folder, config, random_weights, seed, remote_code, new_head=False)
    torch.nn.Module.to(model, device).eval()
    return model


def _generates(config: Any, remote_code: bool) -> bool:
    if remote_code and "AutoModelForCausalLM" in getattr(config, "auto_map", {}):
        return True
    if type(config) not in MODEL_FOR_CAUSAL_LM_MAPPING:
        return False
    # Encoders such as BERT have a causal class too, which only a decoder's config may use.
    if type(config) in MODEL_FOR_MASKED_LM_MAPPING:
        return bool(getattr(config, "is_decoder", True))
    return True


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
    torch.nn.Module.to(model, device).train()
    return model


def name_padding(config: Any) -> None:
    """GPT-2 has no padding id. A classifier skips whichever one is named here."""
    text = config.get_text_config()
    if getattr(text, "pad_token_id", None) is None:
        end = getattr(text, "eos_token_id", None)
        text.pad_token_id = end[0] if isinstance(end, list) else end or 0
    config.pad_token_id = text.pad_token_id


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
    for layer in model.modules():
        if (
            layer not in body
            and isinstance(layer, torch.nn.Linear)
            and layer.out_features == classes
        ):
            torch.nn.init.normal_(layer.weight, std=std, generator=generator)
            if layer.bias is not None:
                torch.nn.init.zeros_(layer.bias)


def _load(
    auto: Any,
    folder: Path,
    config: Any,
    random_weights: bool,
    seed: int,
    remote_code: bool,
    new_head: bool = True,
) -> PreTrainedModel:
    transformers.set_seed(seed)
    # Left alone, Transformers would keep the precision that the checkpoint was saved in.
    options = {"dtype": torch.float32, "trust_remote_code": remote_code}
    with explaining_remote_code():
        if random_weights:
            return cast(PreTrainedModel, auto.from_config(config, **options))
        model, loaded = auto.from_pretrained(
            folder, config=config, ignore_mismatched_sizes=True, output_loading_info=True, **options
        )
    # Transformers fills what a checkpoint lacks with random numbers. Only a head may be new.
    body = "" if model.base_model is model else f"{model.base_model_prefix}."
    absent = [*loaded["missing_keys"], *(key for key, *_ in loaded["mismatched_keys"])]
    if not new_head and any(not key.startswith(body) or "pooler" in key for key in absent):
        raise UnsupportedModelError("the checkpoint lacks the weights of its head")
    if absent := sorted(key for key in absent if key.startswith(body) and "pooler" not in key):
        hint = " It may need `trust_remote_code: true`." if hasattr(config, "auto_map") else ""
        raise UserError(
            f"The checkpoint in {folder} does not fit its config.json: {len(absent)} weights, "
            f"such as {absent[0]}, are missing or have another shape.{hint}"
        )
    return cast(PreTrainedModel, model)
