"""The step that a frontier is about. The same code runs on a device and on fake tensors."""

import copy
from collections.abc import Callable
from typing import Any, cast

import torch
import transformers
from transformers import PreTrainedModel

from transformerbench.errors import UnsupportedModelError
from transformerbench.models.loading import HALVES, enable_checkpointing, name_padding
from transformerbench.simulator.records import Workload

HEADS = {
    "classification": "SequenceClassification",
    "masked-lm": "MaskedLM",
    "causal-lm": "CausalLM",
}
LEARNING_RATE = 5e-5
CLIP_NORM = 1.0


def build_model(
    config: Any, workload: Workload, remote_code: bool = False, **checkpointing: Any
) -> PreTrainedModel:
    """With random weights, on torch's default device. No cost depends on their values."""
    config, head = copy.deepcopy(config), HEADS[workload.head]
    if config.is_encoder_decoder and workload.head != "classification":
        head = "Seq2SeqLM"
    auto = getattr(transformers, f"AutoModelFor{head}")
    own = getattr(config, "auto_map", {}) if remote_code else {}
    if auto.__name__ not in own and type(config) not in auto._model_mapping:
        raise UnsupportedModelError(f"{config.model_type} models have no {workload.head} head")
    if workload.head == "classification":
        config.num_labels = max(2, config.num_labels)
        config.problem_type = "single_label_classification"
        name_padding(config)
    for each in (config, config.get_text_config()):
        for name in [name for name in vars(each) if name.endswith("layerdrop")]:
            setattr(each, name, 0.0)  # the step in which no layer is dropped must fit too
        # A plain call of a language model returns its keys and values. The Trainer's does not.
        each.use_cache = workload.head == "causal-lm" and not workload.optimizes
    model = auto.from_config(
        config,
        dtype=HALVES[workload.dtype] if workload.half and not workload.optimizes else torch.float32,
        # Left to itself, Transformers takes sdpa where the model has it.
        attn_implementation="eager" if workload.attention == "eager" else None,
        trust_remote_code=remote_code,
    )
    model.train(workload.mode == "training")
    if workload.gradient_checkpointing and workload.mode == "training":
        enable_checkpointing(model, **checkpointing)
    return cast(PreTrainedModel, model)


class Step:
    """`entering` is told of each phase as it begins: forward, backward and update."""

    def __init__(
        self,
        model: PreTrainedModel,
        workload: Workload,
        entering: Callable[[str], None] = lambda _: None,
    ) -> None:
        self.model, self.workload, self.entering = model, workload, entering
        self.outputs: object = None
        device, weights = model.device.type, list(model.parameters())
        self.optimizer = (
            torch.optim.SGD(weights, LEARNING_RATE, foreach=True)
            if workload.optimizer == "sgd"
            else torch.optim.AdamW(weights, LEARNING_RATE, weight_decay=0, fused=True)
        )
        self.scaler = torch.amp.GradScaler(
            device, enabled=workload.dtype == "fp16" and device == "cuda"
        )
        if workload.accumulates:
            for weight in weights:
                weight.grad = torch.zeros_like(weight)

    def batch(self, rows: int, length: int) -> dict[str, torch.Tensor]:
        """Its last row ends in padding, as in nearly all real batches: attention gets a mask.

        A single row has none, and nor has training without an optimizer, like the benchmarks that
        it mirrors.
        """
        config, workload = self.model.config.get_text_config(), self.workload
        device = self.model.device
        # From the middle of the vocabulary, where no special tokens lie.
        words = max(1, getattr(config, "vocab_size", 0) // 4)
        ids = torch.arange(rows * length, device=device).view(rows, length) % words + 2 * words
        mask = torch.ones_like(ids)
        if min(rows, length) > 1 and (workload.optimizes or workload.mode == "inference"):
            mask[-1, -1] = 0
        inputs = {"input_ids": ids, "attention_mask": mask}
        if self.model.config.is_encoder_decoder:
            ids[:, -1] = config.eos_token_id  # which their classifiers read
            if workload.head != "classification" and not workload.optimizes:
                inputs["decoder_input_ids"] = ids
        if workload.optimizes:
            by_row = workload.head == "classification"
            inputs["labels"] = torch.arange(rows, device=device) % 2 if by_row else ids.clone()
        return inputs

    def __call__(self, inputs: dict[str, torch.Tensor]) -> None:
        if self.workload.mode == "inference":
            self.entering("forward")
            with torch.no_grad():
                self.model(**inputs)
        elif self.workload.optimizes:
            self._train(inputs)
        else:
            self.model.zero_grad()
            self.entering("forward")
            self.outputs = outputs = self.model(**inputs)  # the last ones lived until here
            self.entering("backward")
            outputs.logits.sum().backward()

    def _train(self, inputs: dict[str, torch.Tensor]) -> None:
        """As the Transformers Trainer does by default."""
        self.entering("forward")
        mixed = HALVES.get(self.workload.dtype)
        with torch.autocast(self.model.device.type, mixed, enabled=mixed is not None):
            loss = self.model(**inputs).loss
        self.entering("backward")
        self.scaler.scale(loss).backward()
        del loss
        self.entering("update")
        self.scaler.unscale_(self.optimizer)
        torch.nn.utils.clip_grad_norm_(self.model.parameters(), CLIP_NORM, foreach=True)
        self.scaler.step(self.optimizer)
        self.scaler.update()
        self.optimizer.zero_grad(set_to_none=not self.workload.accumulates)
