"""How large the inputs of each linear layer get, which int8 needs to know to smooth them.

The texts are fixed and unrelated to the user's, so that no row's output depends on another row.
"""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack

import torch
from torch import Tensor, nn
from transformers import PreTrainedModel

from transformerbench.checkpoints.tokenizer import Tokenizer
from transformerbench.engines.base import Options, using_threads
from transformerbench.engines.forward import padded_inputs
from transformerbench.engines.native.bert_style import layer_modules
from transformerbench.kernels.encoder_weights import InputRange
from transformerbench.storage.files import PACKAGE

TEXTS = "transformerbench/engines/native/int8_texts.txt"  # named so, it is in the keys of jobs
BATCH_ROWS = 9


def input_ranges(model: PreTrainedModel, options: Options) -> dict[nn.Module, InputRange]:
    """An engine that runs alone finds them itself, since its costs are being measured."""
    layers = [each for each in layer_modules(model).modules() if isinstance(each, nn.Linear)]
    kept = options.cache / "input-ranges.pt" if options.cache else None
    if kept and kept.exists() and not options.alone:
        pairs = torch.load(kept, weights_only=True)
    else:
        assert options.tokenizer, "int8 is calibrated on texts"
        pairs = list(_means_and_spreads(model, layers, options.tokenizer))
        if kept:
            torch.save(pairs, kept)
    return {layer: InputRange(*pair) for layer, pair in zip(layers, pairs, strict=True)}


def _means_and_spreads(
    model: PreTrainedModel, layers: Sequence[nn.Module], tokenizer: Tokenizer
) -> Iterator[tuple[Tensor, Tensor]]:
    texts = (PACKAGE.parent / TEXTS).read_text(encoding="utf-8").splitlines()
    rows = sorted(tokenizer.rows(texts), key=len)
    seen: dict[nn.Module, list[Tensor]] = {layer: [] for layer in layers}
    inputs: dict[str, Tensor] = {}

    def note(layer: nn.Module, given: tuple[Tensor]) -> None:
        values = given[0][inputs["attention_mask"].bool()]
        seen[layer].append(torch.stack([values.sum(0), values.amin(0), values.amax(0)]))

    # More threads could sum in another order, and every process must find the same scales.
    with ExitStack() as hooks, using_threads(1), torch.no_grad():
        for layer in layers:
            hooks.enter_context(layer.register_forward_pre_hook(note))
        for start in range(0, len(rows), BATCH_ROWS):
            inputs = padded_inputs(model, rows[start : start + BATCH_ROWS], "cpu")
            model.base_model(**inputs)
    for batches in seen.values():
        totals, lowest, highest = torch.stack(batches, 1)
        mean = totals.sum(0) / sum(map(len, rows))
        yield mean, torch.maximum(highest.amax(0) - mean, mean - lowest.amin(0))
