"""Every engine gives what plain Transformers gives, or is refused for the true reason."""

import functools
from typing import NamedTuple

import numpy as np
import pytest
import torch
from transformers import AutoConfig

from architectures import LIMIT, ROWS, WINDOW, documented_outputs, save_checkpoint, worst_error
from tiny import DEVICES
from transformerbench.api import Runner, UnsupportedModelError
from transformerbench.engines.checks.reference import Reference
from transformerbench.kernels import building

TEXTS = [text for rows in ROWS.values() for text in rows]
FIXED = "do not let their attention be replaced"
MIXES = "depend on the other rows of its batch"
DIFFERS = "would not give the output of the model's own code"
LAYERS = 2
HEAD = "AutoModelForSequenceClassification"


class Case(NamedTuple):
    family: str
    changes: dict = {}  # noqa: RUF012
    unpacked: str | None = None  # why `packed` must be refused
    unpadded: tuple = ()  # the tasks in which padding changes a row's output
    body: str = "AutoModel"
    head: str | None = HEAD


BOTH = ("representations", "classification")
ROPE = {"rope_theta": 1e4, "original_max_position_embeddings": WINDOW}
LONG_ROPE = ROPE | {"rope_type": "longrope", "short_factor": [1.0] * 8, "long_factor": [4.0] * 8}
WINDOWED = {"use_sliding_window": True, "sliding_window": WINDOW}
WINDOWED |= {"layer_types": ["sliding_attention", "full_attention"]}
CASES = {
    **{
        family: Case(family)
        for family in (
            *("albert", "bert", "camembert", "distilbert", "electra", "ernie", "modernbert"),
            *("roberta", "xlm-roberta", "gemma", "gemma3_text", "gpt2", "gpt_neox", "llama"),
            *("starcoder2", "mistral", "mixtral", "opt", "phi", "qwen2", "qwen3"),
        )
    },
    **{
        family: Case(family, unpacked=FIXED)
        for family in ("bloom", "deberta", "deberta-v2", "falcon", "mpnet", "roformer")
    },
    "longformer": Case("longformer", {"attention_window": 16}, FIXED),
    "gpt_neo": Case("gpt_neo", {"attention_types": [[["global", "local"], 1]]}, FIXED),
    "mamba": Case("mamba", unpacked=FIXED, head=None),
    "gemma2": Case("gemma2", unpacked="attention takes softcap"),
    "mobilebert": Case("mobilebert", unpacked=MIXES),
    "convbert": Case("convbert", unpacked=FIXED, unpadded=BOTH),
    "fnet": Case("fnet", unpacked=FIXED, unpadded=BOTH),
    "funnel": Case("funnel", {"block_sizes": [1, 1]}, FIXED, ("representations",), "FunnelModel"),
    "xlnet": Case("xlnet", {"d_head": ...}, FIXED, ("classification",)),
    "bart": Case("bart", unpacked="encoder-decoder"),
    "t5": Case("t5", {"decoder_start_token_id": 1}, "replaced|encoder-dec", body="T5EncoderModel"),
    # These change with a row's length, or after an earlier call.
    "qwen2 with a window": Case("qwen2", WINDOWED),
    "qwen2_moe with a window": Case("qwen2_moe", WINDOWED, DIFFERS),
    "llama4_text": Case("llama4_text", unpacked=DIFFERS, head=None),
    "phi3 with longrope": Case(
        "phi3", {"rope_parameters": LONG_ROPE, "original_max_position_embeddings": WINDOW}
    ),
    "big_bird": Case("big_bird", {"block_size": 4, "num_random_blocks": 1}, FIXED),
}
# torch's exporter cannot translate these, with or without a head.
NOT_EXPORTED = {"funnel", "mixtral", "qwen2_moe", "xlnet"}
EACH = [
    pytest.param(name, task, id=f"{name}-{task}")
    for name, case in CASES.items()
    for task in BOTH
    if case.head or task == "representations"
]


@pytest.fixture(scope="module")
def checkpoint(tmp_path_factory):
    @functools.cache
    def made(name, task):
        case, changes = CASES[name], CASES[name].changes | {"layers": LAYERS}
        kind = case.head if task == "classification" else case.body
        folder = save_checkpoint(tmp_path_factory.mktemp("m"), case.family, kind, **changes)
        return folder, documented_outputs(folder, TEXTS)

    return made


def outputs_of(folder, task, engine, device="cpu"):
    """Short, long and mixed rows in turn, so that each call follows one of another kind."""
    run = Runner(folder, task=task, engine=engine, batch_size=4, device=device)
    return np.concatenate([run(rows) for rows in ROWS.values()]), run.engine


def refusal_of(case, task, engine):
    if engine == "packed":
        return case.unpacked
    if engine != "single" and task in case.unpadded:
        return MIXES
    if engine == "onnxruntime" and case.family in NOT_EXPORTED:
        return "cannot be exported"
    return "takes too long" if (engine, case.family) == ("compiled", "funnel") else None


def check(checkpoint, name, task, engine, device="cpu"):
    folder, expected = checkpoint(name, task)
    if reason := refusal_of(CASES[name], task, engine):
        with pytest.raises(UnsupportedModelError, match=reason):
            outputs_of(folder, task, engine, device)
    else:
        assert worst_error(outputs_of(folder, task, engine, device)[0], expected) < 1e-4


BERT_STYLE = ("bert", "camembert", "distilbert", "modernbert", "mpnet", "roberta", "xlm-roberta")


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize(("name", "task"), EACH)
def test_each_engine_is_exact_or_refused_and_auto_takes_the_fastest(checkpoint, name, task, device):
    for engine in ("single", "padded", "sorted", "packed"):
        check(checkpoint, name, task, engine, device)
    folder, expected = checkpoint(name, task)
    outputs, chosen = outputs_of(folder, task, "auto", device)
    assert worst_error(outputs, expected) < 1e-4
    exact = (e for e in ("packed", "sorted", "single") if not refusal_of(CASES[name], task, e))
    kind = AutoConfig.from_pretrained(folder).model_type
    assert chosen == ("native" if building.compiler() and kind in BERT_STYLE else next(exact))


@pytest.mark.parametrize(("name", "task"), EACH)
def test_the_studys_reference_is_what_the_documentation_gives(checkpoint, name, task):
    folder, expected = checkpoint(name, task)
    outputs = Reference(folder, task == "classification", "cpu").outputs(TEXTS, LIMIT)
    assert worst_error(outputs, expected) < 1e-5


# Tracing takes seconds for each model. These have the same operations as BERT, RoBERTa or Llama.
ALIKE = {"camembert", "ernie", "xlm-roberta", "mistral", "qwen2", "qwen3", "starcoder2", "gemma"}
NOT_TRACED = ALIKE | {"llama4_text", "longformer", "mamba"}  # and these take most of a minute


def is_traced(name, task):
    """A head runs its body too, so a body is traced by itself only where it differs."""
    case = CASES[name]
    differs = case.unpadded or case.body != "AutoModel" or not case.head
    is_wanted = task == "classification" or differs or name in ("bert", "gpt2")
    return is_wanted and name not in NOT_TRACED


TRACED = [each for each in EACH if is_traced(*each.values)]


@pytest.mark.slow
@pytest.mark.parametrize(("name", "task"), TRACED)
def test_onnx_runtime_is_exact_or_refused(checkpoint, name, task):
    check(checkpoint, name, task, "onnxruntime")


@pytest.mark.slow
@pytest.mark.parametrize(("name", "task"), TRACED)
def test_the_compiled_engine_is_exact_or_refused(checkpoint, name, task, monkeypatch):
    """The graphs are traced but not built, which would take a quarter of an hour for all."""
    torch.compiler.reset()
    monkeypatch.setattr(torch, "compile", functools.partial(torch.compile, backend="eager"))
    check(checkpoint, name, task, "compiled")
