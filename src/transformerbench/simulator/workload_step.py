"""The step that a frontier is about. The same code runs on a device and on fake tensors."""

import copy
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from inspect import signature
from typing import Any

import torch
import transformers
from torch import Tensor
from transformers import AttentionInterface, PreTrainedModel
from transformers.integrations.sdpa_attention import sdpa_attention_forward

from transformerbench.checkpoints.loading import HALVES, enable_checkpointing, name_padding
from transformerbench.engines.layouts import replaced_attention
from transformerbench.errors import UnsupportedModelError
from transformerbench.simulator.quantized import hold_in_nf4
from transformerbench.simulator.records import Workload
from transformerbench.training.lora import add_lora, linear_layers

HEADS = {
    "classification": "SequenceClassification",
    "masked-lm": "MaskedLM",
    "causal-lm": "CausalLM",
}
LEARNING_RATE = 5e-5
CLIP_NORM = 1.0
# Transformers builds no mask for an attention that it does not know, as for flash attention.
UNMASKED = "transformerbench_unmasked"
AttentionInterface.register(UNMASKED, sdpa_attention_forward)

Batch = dict[str, Tensor]


def build_model(config: Any, workload: Workload, remote_code: bool = False) -> PreTrainedModel:
    """With random weights, on torch's default device. No cost depends on their values."""
    model = stock_model(config, workload, remote_code)
    adapt(model, workload)
    return model


def stock_model(config: Any, workload: Workload, remote_code: bool) -> PreTrainedModel:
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
    model: PreTrainedModel = auto.from_config(
        config,
        dtype=HALVES.get(workload.loaded_in, torch.float32),
        # Left to itself, Transformers takes sdpa where the model has it.
        attn_implementation="eager" if workload.attention == "eager" else None,
        trust_remote_code=remote_code,
    )
    return model


def adapt(
    model: PreTrainedModel, workload: Workload, on_meta: bool = False, **checkpointing: Any
) -> None:
    """Adds the workload's LoRA, quantization and gradient checkpointing."""
    layers = linear_layers(model)
    if workload.lora_rank:
        add_lora(model, workload.lora_rank, workload.lora_modules, on_meta)
        # peft trains in fp32, whatever the frozen weights are in.
        replace_weights(model, lambda weight: weight.float() if weight.requires_grad else weight)
    if workload.weights == "nf4":
        hold_in_nf4(layers.values(), HALVES[workload.dtype])
    model.train(workload.mode == "training")
    if workload.gradient_checkpointing and workload.mode == "training":
        enable_checkpointing(model, **checkpointing)


def replace_weights(model: PreTrainedModel, convert: Callable[[Tensor], Tensor]) -> None:
    for module in model.modules():
        for name, weight in module.named_parameters(recurse=False):
            if (converted := convert(weight)) is not weight:
                setattr(module, name, torch.nn.Parameter(converted, weight.requires_grad))


def runs_unmasked(model: PreTrainedModel, workload: Workload) -> bool:
    """On a GPU that has flash attention. Language models are nearly always run with it."""
    decoder = workload.head == "causal-lm" and not model.config.is_encoder_decoder
    fused = model.config._attn_implementation == "sdpa" and model.is_backend_compatible()
    return decoder and fused and workload.half


class WorkloadStep:
    """`entering` is told of each phase as it begins, such as forward, backward and update.

    `flash` says whether the device has flash attention.
    """

    def __init__(
        self,
        model: PreTrainedModel,
        workload: Workload,
        entering: Callable[[str], None] = lambda _: None,
        flash: bool = False,
    ) -> None:
        self.model, self.workload, self.entering = model, workload, entering
        self.outputs: object = None
        self._unmasked = flash and runs_unmasked(model, workload)
        device = model.device.type
        weights = self.trained = [weight for weight in model.parameters() if weight.requires_grad]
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

    def batch(self, rows: int, length: int) -> Batch:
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

    def __call__(self, inputs: Batch) -> None:
        with replaced_attention(self.model, UNMASKED) if self._unmasked else nullcontext():
            if self.workload.optimizes:
                self._train(inputs)
            elif self.workload.mode == "training":
                self.model.zero_grad()
                with self._forward_pass():
                    self.outputs = outputs = self.model(**inputs)  # the last ones lived until here
                self.entering("backward")
                outputs.logits.sum().backward()
            else:
                with self._forward_pass(), torch.no_grad():
                    if self.workload.new_tokens:
                        self._generate(inputs, self.workload.new_tokens)
                    else:
                        self.model(**inputs)

    def _forward_pass(self) -> AbstractContextManager[object]:
        self.entering("forward")
        mixed = HALVES.get(self.workload.dtype)
        return torch.autocast(self.model.device.type, mixed, enabled=self.workload.autocasts)

    def _generate(self, inputs: Batch, count: int) -> None:
        """The prompt, the next token, and the last. Those between only make the cache grow."""
        taken = signature(self.model.forward).parameters
        options = {"logits_to_keep": 1} if "logits_to_keep" in taken else {}
        name = "cache" if "cache" in taken else "past_key_values"  # as it was called earlier
        cache = options[name] = self.model(**inputs, **options).get(name)
        if self.model.config.is_encoder_decoder or not hasattr(cache, "layers"):
            raise UnsupportedModelError(
                "generation is predicted only for decoders with a key-value cache, and not for "
                f"{self.model.config.model_type} models"
            )

        def feed_back(number: int) -> None:
            self.model(
                input_ids=inputs["input_ids"][:, -1:],
                attention_mask=torch.nn.functional.pad(
                    inputs["attention_mask"], (0, number), value=1
                ),
                **options,
            )

        self.entering("first_token")
        if count > 1:
            feed_back(1)
        self.entering("between_tokens")
        for layer in cache.layers if count > 3 else []:
            if getattr(layer, "keys", None) is not None:
                layer.update(*(_filler(each, count - 3) for each in (layer.keys, layer.values)))
        self.entering("last_token")
        if count > 2:
            feed_back(count - 1)
        self.entering("generated")

    def _train(self, inputs: Batch) -> None:
        """As the Transformers Trainer does by default."""
        with self._forward_pass():
            loss = self.model(**inputs).loss
        self.entering("backward")
        self.scaler.scale(loss).backward()
        del loss
        self.entering("update")
        self.scaler.unscale_(self.optimizer)
        torch.nn.utils.clip_grad_norm_(self.trained, CLIP_NORM, foreach=True)
        self.scaler.step(self.optimizer)
        self.scaler.update()
        self.optimizer.zero_grad(set_to_none=not self.workload.accumulates)


def _filler(cached: Tensor, tokens: int) -> Tensor:
    """Keys or values for so many tokens, in no memory of their own."""
    return cached[..., -1:, :].expand(*cached.shape[:-2], tokens, -1)
