"""GPT-2 in C, Transformers' GPT-2 behind the same methods, and the perplexity of either.

All that could make the C code read out of bounds is refused here.
"""

import ctypes
import math
import weakref
from collections.abc import Callable, Sequence
from dataclasses import astuple, dataclass
from pydoc_data.topics import topics
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch.nn.functional import cross_entropy
from transformers import DynamicCache

from transformerbench.data.tokens import Tokens
from transformerbench.errors import UnsupportedModelError
from transformerbench.kernels.building import FUNCTIONS, VERSIONS, Gpt2Shape, longs, pointers

Floats = NDArray[np.float32]
LAYER_MODULES = ("ln_1", "ln_2", "attn.c_attn", "attn.c_proj", "mlp.c_fc", "mlp.c_proj")
SUPPORTED_CONFIG = {
    "activation_function": ("gelu_new", "gelu_pytorch_tanh"),
    "scale_attn_weights": (True,),
    "scale_attn_by_inverse_layer_idx": (False,),
    "add_cross_attention": (False,),
}
PERPLEXITY_TOKENS = 1600
PERPLEXITY_WINDOW = 400  # tokens


@dataclass(frozen=True)
class Weights:
    shape: Gpt2Shape
    epsilon: float
    tensors: list[Floats]  # in the order that gpt2_open takes them


def check_config(config: Any) -> None:
    if config.model_type != "gpt2":
        raise UnsupportedModelError(f"the kernels are for GPT-2, and this is {config.model_type}")
    for name, allowed in SUPPORTED_CONFIG.items():
        if getattr(config, name) not in allowed:
            raise UnsupportedModelError(f"the kernels lack `{name}: {getattr(config, name)}`")


def weights_of(model: Any) -> Weights:
    """Of a GPT2LMHeadModel on the CPU, which keeps its matrices as (inputs, outputs)."""
    check_config(config := model.config)
    body = model.transformer
    found = [body.wte.weight, body.wpe.weight, model.lm_head.weight, *body.ln_f.parameters()]
    for module in (layer.get_submodule(name) for layer in body.h for name in LAYER_MODULES):
        found += [module.weight.t(), module.bias]
    wide = config.n_inner or 4 * config.n_embd
    sizes = (config.n_layer, config.n_embd, config.n_head, wide)
    shape = Gpt2Shape(*sizes, config.vocab_size, config.n_positions)
    # Contiguous tensors are shared, and the others copied.
    tensors = [np.ascontiguousarray(tensor.detach().numpy()) for tensor in found]
    return Weights(shape, config.layer_norm_epsilon, tensors)


class NativeGpt2:
    """Holds one text at a time. `logits` are those after its last token."""

    def __init__(self, library: ctypes.CDLL, weights: Weights, version: str, threads: int) -> None:
        if version not in VERSIONS or threads < 1:
            raise ValueError(f"there is no version {version!r} on {threads} threads")
        self._library, self._weights, self._length = library, weights, 0
        self.logits = np.zeros(weights.shape.vocabulary, np.float32)
        given = (longs(astuple(weights.shape)), weights.epsilon, pointers(weights.tensors))
        self._handle = library.gpt2_open(version.encode(), *given, threads)
        if not self._handle:
            raise MemoryError("there is not enough memory for the weights")
        weakref.finalize(self, library.gpt2_close, self._handle)

    def start(self, ids: Sequence[int], seconds: dict[str, float] | None = None) -> None:
        """Read a new text. `seconds` is filled with the time of each function."""
        self._length = 0
        self.read(ids, seconds)

    def read(self, ids: Sequence[int], seconds: dict[str, float] | None = None) -> None:
        given, words = np.asarray(ids), self._weights.shape.vocabulary
        if given.ndim != 1 or not len(given) or given.dtype.kind not in "iu":
            raise ValueError("a prompt is a list of one or more whole numbers")
        if len(bad := given[(given < 0) | (given >= words)]):
            raise ValueError(f"token id {bad[0]} is not between 0 and {words - 1}")
        self._check_room(len(given))
        narrow, spent = np.ascontiguousarray(given, np.int32), np.zeros(len(FUNCTIONS))
        place = (self._handle, narrow.ctypes.data, self._length, len(narrow))
        noting = None if seconds is None else spent.ctypes.data
        self._library.gpt2_forward(*place, self.logits.ctypes.data, noting)
        self._length += len(narrow)
        if seconds is not None:
            seconds.update(zip(FUNCTIONS, spent.tolist(), strict=True))

    def decode(self, count: int) -> list[int]:
        """Choose and read the likeliest token, `count` times."""
        if not self._length or count < 0:
            raise ValueError("decoding needs a prompt, and a count from 0")
        self._check_room(count)
        chosen = np.zeros(count, np.int32)
        outputs = (self.logits.ctypes.data, chosen.ctypes.data)
        self._library.gpt2_decode(self._handle, self._length, count, *outputs)
        self._length += count
        return list(chosen.tolist())

    def _check_room(self, more: int) -> None:
        if self._length + more > (limit := self._weights.shape.positions):
            raise ValueError(f"{self._length + more:,} tokens are over the model's {limit:,}")


class TorchGpt2:
    """It too computes the last position's logits only, and is spared `generate`'s overhead."""

    def __init__(self, model: Any) -> None:
        self._model, self._cache = model, DynamicCache()
        self.logits = np.zeros(0, np.float32)

    def start(self, ids: Sequence[int], seconds: dict[str, float] | None = None) -> None:
        self._cache = DynamicCache()
        self.read(ids)

    @torch.inference_mode()
    def read(self, ids: Sequence[int]) -> None:
        # The cache goes by position, since its keyword differs between versions.
        output = self._model(
            torch.tensor([list(ids)]), self._cache, use_cache=True, logits_to_keep=1
        )
        self.logits = output.logits[0, -1].numpy()

    def decode(self, count: int) -> list[int]:
        chosen = []
        for _ in range(count):
            chosen.append(int(self.logits.argmax()))
            self.read(chosen[-1:])
        return chosen


def prose(encode: Callable[[list[str]], Tokens]) -> list[int]:
    """The start of Python's reference on its types, which every installation has."""
    paragraphs = [" ".join(lines.split()) for lines in topics["types"].split("\n\n")]
    sentences = [text for text in paragraphs if len(text) > 100 and text.endswith(".")]
    return list(encode(sentences).ids[:PERPLEXITY_TOKENS].tolist())


@torch.inference_mode()
def perplexities(runner: NativeGpt2, model: Any, ids: list[int]) -> tuple[float, float, int]:
    """The runner's, the plain model's, and how many tokens were predicted."""
    window, losses = min(PERPLEXITY_WINDOW, model.config.n_positions), []
    for start in range(0, len(ids) - 1, window):
        given = torch.tensor(ids[start : start + window])
        runner.start(given[:1].tolist())
        own = []
        for token in given[1:].tolist():
            own.append(runner.logits.copy())
            runner.read([token])
        both = (torch.from_numpy(np.stack(own)), model(input_ids=given[None, :-1]).logits[0])
        losses.append(torch.stack([cross_entropy(b, given[1:], reduction="none") for b in both]))
    ours, plain = torch.cat(losses, 1).double()
    return math.exp(ours.mean()), math.exp(plain.mean()), len(ours)
