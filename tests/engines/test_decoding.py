"""The `static` generation engine, against Transformers' own `generate`."""

import pytest
import torch

from tiny import DEVICES, save_model
from transformerbench.checkpoints.loading import load_trained
from transformerbench.engines.checks.agreement import relative_error
from transformerbench.engines.generation import Generator, StaticGenerator
from transformerbench.errors import UnsupportedModelError

PROMPTS = torch.randint(4, 200, (2, 1, 9), generator=torch.Generator().manual_seed(0))
SMALL = {"num_key_value_heads": 1, "tie_word_embeddings": False}


def decoder(folder, family, device="cpu", **changes):
    save_model(folder, family, **({} if family == "gpt2" else SMALL) | changes)
    return load_trained("CausalLM", folder, True, 0, device)


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("family", ["gpt2", "llama", "mistral", "gemma2"])
def test_a_graph_picks_the_same_tokens_whatever_was_generated_before(
    tmp_path, fake_graphs, family, device
):
    model = decoder(tmp_path, family, device)
    ours, theirs = StaticGenerator(model, "fp32"), Generator(model, "fp32")
    for prompt, count in [(PROMPTS[0], 12), (PROMPTS[1], 12), (PROMPTS[0, :, :1], 20)]:
        (ids, logits), (expected_ids, expected) = (g.logits(prompt, count) for g in (ours, theirs))
        assert torch.equal(ids, expected_ids)
        assert relative_error(logits, expected) < 1e-5
    # A fused layer reads a bias of zeros where the model has none.
    assert 1 <= ours.weight_bytes() / theirs.weight_bytes() < 1.02
    assert not fake_graphs or [graph.replays for graph in fake_graphs.made] == [11 + 11 + 19]


@pytest.mark.parametrize(
    ("family", "changes"), [("mistral", {"sliding_window": 4}), ("lfm2", {"full_attn_idxs": [1]})]
)
def test_a_cache_that_the_host_keeps_track_of_is_refused(tmp_path, family, changes):
    with pytest.raises(UnsupportedModelError, match="slides or holds more"):
        StaticGenerator(decoder(tmp_path, family, **changes), "fp32").logits(PROMPTS[0], 4)
