"""Merging a peft adapter, such as a LoRA, into its base model's weights."""

import re
import warnings
from pathlib import Path
from typing import Any

import torch
from torch import nn
from transformers import PreTrainedModel

from transformerbench.checkpoints.source import ADAPTER_CONFIG, ADAPTER_FOLDER
from transformerbench.errors import UnsupportedModelError, UserError

SAVED_PREFIX = "base_model.model."  # of each weight's name in an adapter's file
LAST_LAYERS = [
    f"{name}.weight"
    for name in ("classifier", "classifier.out_proj", "classification_head.out_proj", "score")
]


class Adapter:
    def __init__(self, folder: Path) -> None:
        import peft  # slow, and most models need none

        self.folder = folder.resolve()
        try:
            self.config: Any = peft.PeftConfig.from_pretrained(str(self.folder))
        except (KeyError, TypeError, ValueError) as error:
            raise UserError(f"peft cannot read {self.folder / ADAPTER_CONFIG}: {error}") from error
        if self.config.is_prompt_learning or self.config.is_adaption_prompt:
            raise UnsupportedModelError(
                "the adapter adds learned tokens to the input, so it cannot be merged"
            )
        if getattr(self.config, "layer_replication", None):
            raise UnsupportedModelError("the adapter repeats layers, so it cannot be merged")
        saved = peft.load_peft_weights(str(self.folder), device="cpu")
        self.shapes = {name.removeprefix(SAVED_PREFIX): w.shape for name, w in saved.items()}

    def head_outputs(self) -> int | None:
        """How many logits the classification head has, if the adapter brings one."""
        return next((self.shapes[name][0] for name in LAST_LAYERS if name in self.shapes), None)

    def check_classifies_texts(self) -> None:
        """A head that labels each token has weights of the same name and shape."""
        trained_on = (self.config.auto_mapping or {}).get("base_model_class", "")
        kind = getattr(self.config.task_type, "value", self.config.task_type) or trained_on
        if kind and kind != "SEQ_CLS" and not kind.endswith("SequenceClassification"):
            raise UnsupportedModelError(
                f"the adapter's head is for {kind}, and not for whole texts"
            )

    def merge_into(self, model: PreTrainedModel, with_head: bool) -> None:
        """In place. Without `with_head`, only the body is adapted."""
        import peft

        body, prefix = model.base_model, model.base_model_prefix
        trained_with_head = any(name.startswith(f"{prefix}.") for name in self.shapes)
        root: Any = body
        if with_head and (trained_with_head or self.head_outputs()):
            root = model
        elif trained_with_head:  # its weights' names start as they do under a head
            root = Headless(model)
        self._fit_embeddings(model)
        self.config.task_type = None  # it would only add peft's own way of calling the model
        try:
            with warnings.catch_warnings(action="ignore"):  # what matters of them is checked below
                adapted = peft.PeftModel(root, self.config)
                loaded = adapted.load_adapter(str(self.folder), "default", torch_device="cpu")
                adapted.merge_and_unload()
        except NotImplementedError as error:
            raise UnsupportedModelError(f"the adapter cannot be merged ({error})") from error
        except (ValueError, RuntimeError) as error:
            if "memory" in str(error):
                raise
            raise self._misfit(reason=" ".join(str(error).split())[:300]) from error
        own = SAVED_PREFIX + (f"{prefix}." if isinstance(root, Headless) else "")
        # peft itself saves the bias of a head twice, and loads one of the two.
        spare = re.compile(r"\.(modules_to_save|original_module)\.")
        unused = [n for n in loaded.unexpected_keys if n.startswith(own) and not spare.search(n)]
        if loaded.missing_keys:
            raise self._misfit(reason=f"its file lacks the weight {loaded.missing_keys[0]}.")
        if unused:
            raise self._misfit(reason=f"the model has no layer for its weight {unused[0]}.")
        model.requires_grad_(True)  # peft has frozen it

    def _fit_embeddings(self, model: PreTrainedModel) -> None:
        if rows := embedding_rows(model, self.shapes):
            model.resize_token_embeddings(rows, mean_resizing=False)
        # Merging into one of two layers that share their weights would change both.
        head = model.get_output_embeddings()
        tied = head is not None and head.weight is model.get_input_embeddings().weight
        if tied and not getattr(self.config, "ensure_weight_tying", False):
            head.weight = nn.Parameter(head.weight.detach().clone())

    def _misfit(self, reason: str) -> UserError:
        return UserError(f"The adapter in {self.folder} does not fit its base model: {reason}")


class Headless(nn.Module):
    """A body under the name that it has in a model with a head."""

    def __init__(self, model: PreTrainedModel) -> None:
        super().__init__()
        self.add_module(model.base_model_prefix, model.base_model)
        self.config, self.get_input_embeddings = model.config, model.get_input_embeddings


def embedding_rows(model: PreTrainedModel, shapes: dict[str, torch.Size]) -> int | None:
    """The size of the vocabulary, if an adapter with weights of these shapes has changed it."""
    table = model.get_input_embeddings()
    name = next(name for name, module in model.base_model.named_modules() if module is table)
    for saved, shape in shapes.items():
        if saved.replace(".base_layer", "").endswith(f"{name}.weight"):
            return shape[0] if shape != table.weight.shape else None
    return None


def adapter_in(folder: Path) -> Adapter | None:
    return Adapter(folder / ADAPTER_FOLDER) if (folder / ADAPTER_FOLDER).is_dir() else None
