"""Loading a model in fp32, with pretrained or seeded random weights."""

from pathlib import Path
from typing import Any, cast

import torch
import transformers
from transformers import AutoConfig, AutoModel, AutoModelForSequenceClassification, PreTrainedModel

from transformerbench.errors import UserError

transformers.logging.disable_progress_bar()


def load_encoder(folder: Path, random_weights: bool, seed: int, device: str) -> PreTrainedModel:
    """The model without a head, ready to give hidden states."""
    model = _load(AutoModel, folder, _config(folder), random_weights, seed)
    torch.nn.Module.to(model, device).eval()
    return model


def load_classifier(
    folder: Path, random_weights: bool, seed: int, device: str, classes: int
) -> PreTrainedModel:
    """The model under a classification head, read afresh from disk on every call."""
    config = _config(folder)
    config.num_labels = classes
    config.problem_type = "single_label_classification"
    if config.pad_token_id is None:  # GPT-2 has none; the head skips whichever id is named here
        end = getattr(config, "eos_token_id", None)
        config.pad_token_id = end[0] if isinstance(end, list) else end or 0
    model = _load(AutoModelForSequenceClassification, folder, config, random_weights, seed)
    torch.nn.Module.to(model, device).train()
    return model


def _config(folder: Path) -> Any:
    config = AutoConfig.from_pretrained(folder, trust_remote_code=False)
    config.use_cache = False
    config.pad_token_id = getattr(config, "pad_token_id", None)
    return config


def _load(auto: Any, folder: Path, config: Any, random_weights: bool, seed: int) -> PreTrainedModel:
    transformers.set_seed(seed)
    # Left alone, Transformers would keep the precision that the checkpoint was saved in.
    options = {"dtype": torch.float32, "trust_remote_code": False}
    if random_weights:
        return cast(PreTrainedModel, auto.from_config(config, **options))
    model, loaded = auto.from_pretrained(
        folder, config=config, ignore_mismatched_sizes=True, output_loading_info=True, **options
    )
    # Transformers fills what a checkpoint lacks with random numbers. Only a head may be new.
    body = "" if model.base_model is model else f"{model.base_model_prefix}."
    absent = [*loaded["missing_keys"], *(key for key, *_ in loaded["mismatched_keys"])]
    if absent := sorted(key for key in absent if key.startswith(body) and "pooler" not in key):
        raise UserError(
            f"The checkpoint in {folder} does not fit its config.json: {len(absent)} weights, "
            f"such as {absent[0]}, are missing or have another shape."
        )
    return cast(PreTrainedModel, model)
