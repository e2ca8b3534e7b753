"""The outputs that every engine must reproduce, computed as Transformers' documentation shows.

It loads the class that the checkpoint names, and calls it on one raw text at a time. It uses none
of the engines' code for loading, tokenizing or pooling, so that it can show their mistakes. It does
share what they read from a checkpoint's files; the tests check that against the authors' libraries.
"""

import copy
from collections.abc import Callable, Sequence
from inspect import signature
from pathlib import Path
from typing import Any

import numpy as np
import torch
import transformers
from torch import Tensor, nn

from transformerbench.checkpoints.adapters import Adapter, Headless, embedding_rows
from transformerbench.checkpoints.config import DECODES_ITS_INPUT, has_segments, stock_class
from transformerbench.checkpoints.recipe import NO_RECIPE, Recipe
from transformerbench.checkpoints.source import ADAPTER_FOLDER
from transformerbench.data.examples import Text
from transformerbench.engines.checks.agreement import Matrix
from transformerbench.engines.cuda_settings import cuda_settings

POOLINGS: dict[str, Callable[[Tensor, Tensor], Tensor]] = {  # of states, and their places from 1
    "cls": lambda states, _: states[0],
    "lasttoken": lambda states, _: states[-1],
    "max": lambda states, _: states.amax(0),
    "mean": lambda states, _: states.mean(0),
    "mean_sqrt_len_tokens": lambda states, _: states.sum(0) / len(states) ** 0.5,
    "weightedmean": lambda states, places: places @ states / places.sum(),
}


class Reference:
    """`model` is only for random weights, which no checkpoint holds."""

    def __init__(
        self,
        folder: Path,
        classifies: bool,
        device: str,
        remote_code: bool = False,
        recipe: Recipe = NO_RECIPE,
        projection: nn.Module | None = None,
        model: Any = None,
    ) -> None:
        self.classifies, self.device, self.recipe = classifies, device, recipe
        self.projection = projection or nn.Identity()
        self.tokenizer = transformers.AutoTokenizer.from_pretrained(
            folder, trust_remote_code=remote_code
        )
        self.model = (model or _load(folder, classifies, remote_code)).to(device).eval()
        self._known: dict[tuple[int, Text], Matrix] = {}

    @torch.inference_mode()
    def outputs(
        self, texts: Sequence[Text], limit: int | None, tick: Callable[[int], object] = int
    ) -> Matrix:
        """`tick` is told how many texts are done."""
        lengths = [self._inputs(text, limit)["input_ids"].shape[1] for text in texts]
        cases = list(zip(lengths, texts, strict=True))
        model, last = self.model, None
        for done, (length, text) in enumerate(sorted(cases, key=lambda case: case[0])):
            tick(done)
            if (length, text) in self._known:  # a text that two limits leave alone runs once
                continue
            if length != last:  # some models are changed by the length of an earlier row
                model, last = _unused_copy(self.model), length
            with cuda_settings("fp32"):
                output = self._output(model, self._inputs(text, limit))
            self._known[length, text] = output.cpu().numpy().copy()  # a view would keep all states
        return np.stack([self._known[case] for case in cases])

    def _inputs(self, text: Text, limit: int | None, prompt: str | None = None) -> dict[str, Any]:
        prepared = self.recipe.prepared(text, self.recipe.prompt() if prompt is None else prompt)
        inputs = self.tokenizer(
            *([part] for part in prepared),
            truncation=bool(limit),
            max_length=limit,
            return_tensors="pt",
            verbose=False,
        )
        if not has_segments(self.model.config.get_text_config()):
            inputs.pop("token_type_ids", None)
        return dict(inputs.to(self.device))

    def _output(self, model: Any, inputs: dict[str, Any]) -> Tensor:
        if self.classifies:
            return torch.as_tensor(model(**inputs).logits[0])
        states = _hidden_states(model, inputs)[0]
        places = torch.arange(1.0, len(states) + 1, device=states.device)
        skipped = 0
        if (prompt := self.recipe.prompt()) and not self.recipe.pools_prompt:
            ids = self._inputs(prompt, None, prompt="")["input_ids"][0].tolist()
            skipped = len(ids) - (ids[-1] in self.tokenizer.all_special_ids)
        pooled = [POOLINGS[m](states[skipped:], places[skipped:]) for m in self.recipe.pooling]
        return torch.as_tensor(self.projection(torch.cat(pooled)[None])[0])


def _hidden_states(model: Any, inputs: dict[str, Any]) -> Tensor:
    body = getattr(model.base_model, "bert_model", model.base_model)  # as DPR calls its own
    has_decoder = "decoder_input_ids" in signature(body.forward).parameters
    if has_decoder and model.config.model_type not in DECODES_ITS_INPUT:
        body = body.get_encoder()
    return torch.as_tensor(body(**inputs).last_hidden_state)


def _unused_copy(model: Any) -> Any:
    """It shares the weights, and nothing else."""
    return copy.deepcopy(model, {id(t): t for t in (*model.parameters(), *model.buffers())})


def _load(folder: Path, classifies: bool, remote_code: bool) -> Any:
    config = transformers.AutoConfig.from_pretrained(folder, trust_remote_code=remote_code)
    config._attn_implementation = None  # config.json could name a kernel on the hub
    config.return_dict = True
    named = stock_class((config.architectures or [""])[0], config)
    auto = transformers.AutoModelForSequenceClassification if classifies else transformers.AutoModel
    own_code = remote_code and getattr(config, "auto_map", None)
    if own_code or named is None or (classifies and "Classification" not in named.__name__):
        named = auto
    options = {"config": config, "dtype": torch.float32, "trust_remote_code": remote_code}
    if (folder / ADAPTER_FOLDER).is_dir():
        return _adapted(named, folder, classifies, options)
    return named.from_pretrained(folder, **options)


def _adapted(named: Any, folder: Path, classifies: bool, options: dict[str, Any]) -> Any:
    """With the adapter loaded as peft's documentation shows, and not merged."""
    import peft

    adapter = Adapter(folder / ADAPTER_FOLDER)
    classes = classifies and adapter.head_outputs()
    if classes:
        options["config"].num_labels = classes
    model = named.from_pretrained(folder, ignore_mismatched_sizes=True, **options)
    if rows := embedding_rows(model, adapter.shapes):
        model.resize_token_embeddings(rows, mean_resizing=False)
    root = model.base_model
    if classes or any(name.startswith(f"{model.base_model_prefix}.") for name in adapter.shapes):
        root = model if classifies else Headless(model)
    if not classes:  # peft would look for the head that `task_type` names
        adapter.config.task_type = None
    peft.PeftModel.from_pretrained(root, adapter.folder, config=adapter.config, torch_device="cpu")
    return model  # peft has put the adapter's layers into it
