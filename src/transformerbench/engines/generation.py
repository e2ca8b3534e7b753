"""Greedy generation of a fixed number of tokens, in one of the generation engines."""

from collections.abc import Callable, Iterator
from functools import cache, partial
from pkgutil import resolve_name
from typing import Any

import numpy as np
import torch
from torch import Tensor
from transformers import GenerationConfig, PreTrainedModel

from transformerbench.checkpoints.tokenizer import Tokenizer
from transformerbench.engines.checks.agreement import Matrix
from transformerbench.engines.cuda_settings import cuda_settings
from transformerbench.engines.generation_traits import GENERATOR_TRAITS
from transformerbench.engines.static_cache import StaticDecoder
from transformerbench.engines.variants import Variant, shared_variant

# No time depends on the words. Plain prose makes a lossy dtype's agreement mean something.
PASSAGE = (
    "The ferry left the harbour an hour late, because a lorry had broken down on the ramp and "
    "nobody could find its driver. Most of the passengers went below to look for breakfast. A few "
    "stayed on deck and watched the town grow smaller behind them, until the rain came in from the "
    "west and hid the church tower. By noon the wind had dropped, and the first of the islands "
    "could be seen ahead: a low green hill, a row of white houses, and a pier on which two "
    "children were fishing. The captain announced that they would stop there for twenty minutes, "
    "to unload the post and take on water, and that anyone who wished to go ashore should be back "
    "before the bell rang for the second time."
)


def prompt_of(tokenizer: Tokenizer, tokens: int) -> Tensor:
    return torch.from_numpy(np.resize(tokenizer.encode([PASSAGE]).ids, (1, tokens))).long()


class _Streamer:
    def __init__(self, on_token: Callable[[], None]) -> None:
        self.on_token, self.begun = on_token, False

    def put(self, _: object) -> None:
        if self.begun:  # the prompt comes first
            self.on_token()
        self.begun = True

    def end(self) -> None:
        pass


class Generator:
    """Transformers' own `generate`, with its growing cache."""

    fused, cached = False, True

    def __init__(self, model: PreTrainedModel, dtype: str) -> None:
        self.model: Any = shared_variant(model, Variant(dtype, fused=self.fused))
        # A checkpoint's own may sample, penalise, or stop at an end of text.
        self.model.generation_config = GenerationConfig()
        self.dtype = dtype

    def __call__(self, prompt: Tensor, new_tokens: int, on_token: Callable[[], None]) -> None:
        self._generate(prompt, new_tokens, streamer=_Streamer(on_token))

    def logits(self, prompt: Tensor, new_tokens: int) -> tuple[Tensor, Matrix]:
        """All ids, and the logits from which each new one was chosen."""
        output = self._generate(
            prompt, new_tokens, output_logits=True, return_dict_in_generate=True
        )
        return output.sequences, torch.cat(output.logits).float().cpu().numpy()

    def _generate(self, prompt: Tensor, new_tokens: int, **options: Any) -> Any:
        ids = prompt.to(self.model.device)
        options |= {"max_new_tokens": new_tokens, "use_cache": self.cached}
        with torch.inference_mode(), cuda_settings(self.dtype):
            return self.model.generate(ids, attention_mask=torch.ones_like(ids), **options)

    def weight_bytes(self) -> int | None:
        """A token reads one row of an embedding, and only some of a model's experts."""
        if any("expert" in name for name, _ in self.model.named_modules()):
            return None
        return sum(
            getattr(module, "weight_bytes", None)
            or sum(weight.nbytes for weight in module.parameters(recurse=False))
            for module in self.model.modules()
            if not isinstance(module, torch.nn.Embedding)
        )


class UncachedGenerator(Generator):
    cached = False


class StaticGenerator(Generator):
    """It keeps a cache, and on a GPU a graph, for each total length."""

    fused = True  # each kernel counts, and GPT-2's own GELU takes eight

    def __init__(self, model: PreTrainedModel, dtype: str) -> None:
        super().__init__(model, dtype)
        self._decoder = cache(partial(StaticDecoder, self.model))

    def __call__(self, prompt: Tensor, new_tokens: int, on_token: Callable[[], None]) -> None:
        for _ in self._steps(prompt, new_tokens):
            on_token()

    def logits(self, prompt: Tensor, new_tokens: int) -> tuple[Tensor, Matrix]:
        steps = [(token, each.float().clone()) for token, each in self._steps(prompt, new_tokens)]
        tokens, logits = zip(*steps, strict=True)
        ids = torch.cat([prompt, torch.tensor([tokens])], 1).to(self.model.device)
        return ids, torch.cat(logits).cpu().numpy()

    def _steps(self, prompt: Tensor, new_tokens: int) -> Iterator[tuple[int, Tensor]]:
        with torch.inference_mode(), cuda_settings(self.dtype):
            decoder = self._decoder(prompt.shape[1] + new_tokens)
            yield from decoder(prompt.to(self.model.device), new_tokens)


GENERATORS: dict[str, type[Generator]] = {
    name: resolve_name(traits.code) for name, traits in GENERATOR_TRAITS.items()
}
