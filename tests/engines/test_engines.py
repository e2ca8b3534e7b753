import json
import shutil

import numpy as np
import pytest
import torch
from transformers import AutoModel, AutoTokenizer

from engine_checks import plain_outputs
from tiny import DEVICES, FAMILIES, POSITIONS, WORDS, labelled_rows, save_model
from transformerbench.checkpoints.loading import load_classifier, load_encoder
from transformerbench.checkpoints.tokenizer import Tokenizer
from transformerbench.engines import varlen
from transformerbench.engines.base import Options
from transformerbench.engines.checks.agreement import disagreement, relative_error
from transformerbench.engines.registry import ENGINES
from transformerbench.errors import UnsupportedModelError, UserError

IN_TORCH = {name: ENGINES[name] for name in ("single", "padded", "sorted", "packed")}
TEXTS = [text for text, _ in labelled_rows(23)] + ["w5", "w7 [PAD] w8 w9"]


def encode(folder, texts):
    tokens = Tokenizer(folder).encode(texts)
    return tokens.rows(range(len(texts)))


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("family", FAMILIES)
def test_every_engine_gives_what_plain_transformers_code_gives(models, family, device):
    folder = models[family]
    tokenizer, stock = AutoTokenizer.from_pretrained(folder), AutoModel.from_pretrained(folder)
    with torch.no_grad():
        hidden = [stock(torch.tensor([tokenizer(t)["input_ids"]])).last_hidden_state for t in TEXTS]
    expected = torch.cat([each.mean(1) for each in hidden]).numpy()
    model, rows = load_encoder(folder, False, 0, device), encode(folder, TEXTS)
    assert relative_error(plain_outputs(model, rows).numpy(), expected) < 1e-5
    for size in (1, 7, 64):
        for name, engine in IN_TORCH.items():  # in turns, on one model
            assert relative_error(engine(model, size)(rows).numpy(), expected) < 1e-5, (name, size)


SPECIAL_IDS = {"bos_token_id": 0, "cls_token_id": 0, "eos_token_id": 2, "sep_token_id": 2}
LATER_FAMILIES = {
    "xlm-roberta": {},
    "modernbert": {"local_attention": 6, **SPECIAL_IDS},
    "llama": {"num_key_value_heads": 1},
    "mistral": {"num_key_value_heads": 1, "sliding_window": 4},
}


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("family", LATER_FAMILIES)
def test_windows_rotary_positions_and_shared_heads_survive_packing(tmp_path, family, device):
    folder = save_model(tmp_path, family, **LATER_FAMILIES[family])
    rows = encode(folder, TEXTS)
    expected = plain_outputs(AutoModel.from_pretrained(folder), rows).numpy()
    model = load_encoder(folder, False, 0, device)
    for name, engine in IN_TORCH.items():
        assert relative_error(engine(model, 7)(rows).numpy(), expected) < 1e-5, name


def test_packing_that_lets_rows_see_each_other_is_caught(models, monkeypatch):
    model, rows = load_encoder(models["bert"], False, 0, "cpu"), encode(models["bert"], TEXTS)
    honest = varlen.sdpa_attention_forward

    def leaking(module, q, k, v, mask, **options):
        return honest(module, q, k.roll(1, 0), v.roll(1, 0), mask, **options)

    monkeypatch.setattr(varlen, "sdpa_attention_forward", leaking)
    output = ENGINES["packed"](model, 32)(rows).numpy()
    assert "differs" in disagreement(output, plain_outputs(model, rows).numpy())


def test_relative_error_is_the_ratio_of_norms():
    assert relative_error(np.array([[3.0, 4.5]]), np.array([[3.0, 4.0]])) == pytest.approx(0.1)


def test_many_right_rows_do_not_hide_a_wrong_one():
    reference = np.ones((10_000, 4))
    output = reference.copy()
    assert disagreement(output, reference) is None
    output[17] *= 1.001
    assert relative_error(output, reference) < 1e-4
    assert "1.0e-03" in disagreement(output, reference)
    output[17] = np.nan
    assert "not finite" in disagreement(output, reference)


@pytest.mark.parametrize(
    ("name", "positions", "largest"),
    [
        ("single", 21, [9]),
        ("padded", 10 + 4 + 9, [3, 5]),
        ("sorted", 18 + 6 + 2, [9, 5]),
        ("packed", 21, [9, 5]),
        ("compiled", 32 + 16 + 8, [9, 5]),
    ],
)
def test_padding_counts_as_positions_only_where_it_is_computed(models, name, positions, largest):
    engine, lengths = (
        ENGINES[name](load_encoder(models["bert"], False, 0, "cpu"), 2),
        [3, 5, 2, 2, 9],
    )
    assert engine.positions(lengths) == positions
    assert list(map(len, engine.largest_batch(["a" * length for length in lengths]))) == largest


def test_packed_declines_a_model_whose_attention_it_cannot_replace(tmp_path):
    folder = save_model(tmp_path, "mpnet")
    model, rows = load_encoder(folder, False, 0, "cpu"), encode(folder, TEXTS)
    with pytest.raises(UnsupportedModelError, match="mpnet"):
        ENGINES["packed"](model, 4)(rows)


@pytest.mark.parametrize(("family", "limit"), [("bert", 34), ("roberta", 32), ("gpt2", 34)])
def test_rows_are_truncated_to_what_the_positions_hold(models, family, limit):
    words = limit - (0 if family == "gpt2" else 2)
    texts = [" ".join(WORDS[:count]) for count in (words - 1, words, words + 1, 3 * POSITIONS)]
    tokens = Tokenizer(models[family]).encode(texts)
    assert tokens.lengths.tolist() == [limit - 1, limit, limit, limit]
    assert Tokenizer(models[family]).untruncated_lengths(texts, tokens) == [
        limit - 1,
        limit,
        limit + 1,
        3 * POSITIONS + limit - words,
    ]
    rows = tokens.rows(range(4))
    assert rows[3].tolist() == rows[1].tolist()
    model = load_encoder(models[family], False, 0, "cpu")
    assert ENGINES["packed"](model, 4)(rows).shape == (4, 32)


def test_a_folder_without_a_tokenizer_is_refused(models, tmp_path):
    shutil.copy(models["bert"] / "config.json", tmp_path)
    with pytest.raises(UserError, match="tokenizer"):
        Tokenizer(tmp_path)


def test_a_checkpoint_saved_in_fp16_runs_in_fp32(models, tmp_path):
    AutoModel.from_pretrained(models["bert"]).half().save_pretrained(tmp_path)
    assert load_encoder(tmp_path, False, 0, "cpu").dtype == torch.float32


@pytest.mark.parametrize("change", [{"num_hidden_layers": 3}, {"intermediate_size": 48}])
def test_weights_that_the_checkpoint_lacks_are_not_made_up(models, tmp_path, change):
    folder = shutil.copytree(models["bert"], tmp_path / "model")
    config = json.loads((folder / "config.json").read_text())
    (folder / "config.json").write_text(json.dumps(config | change))
    with pytest.raises(UserError, match="does not fit"):
        load_encoder(folder, False, 0, "cpu")
    with pytest.raises(UserError, match="does not fit"):
        load_classifier(folder, False, 0, "cpu", 2)


def test_random_weights_need_only_the_config_and_follow_the_seed(models, tmp_path):
    shutil.copy(models["bert"] / "config.json", tmp_path)
    a, b, c = (next(load_encoder(tmp_path, True, seed, "cpu").parameters()) for seed in (1, 1, 2))
    assert torch.equal(a, b)
    assert not torch.equal(a, c)


@pytest.mark.parametrize(("device", "lengths"), [("cpu", {7}), ("cuda", {7, 5, 2})])
def test_warming_up_on_a_gpu_meets_every_shape_of_a_pass(models, device, lengths, monkeypatch):
    engine, seen = ENGINES["packed"](load_encoder(models["bert"], False, 0, "cpu"), 1), set()
    engine.device = torch.device(device)
    monkeypatch.setattr(type(engine), "__call__", lambda _, rows: seen.update(map(len, rows)))
    engine.warm_up(["a" * length for length in (5, 7, 2)])
    assert seen == lengths


@pytest.mark.parametrize(
    ("name", "options", "reason"),
    [
        ("packed", Options(attention="eager"), "only fused attention"),
        ("compiled", Options("int8"), "no int8 on cpu"),
        ("onnxruntime", Options("bf16"), "no bf16 on cpu"),
    ],
)
def test_an_engine_refuses_what_it_does_not_declare(models, name, options, reason):
    with pytest.raises(UnsupportedModelError, match=f"the {name} engine has {reason}"):
        ENGINES[name](load_encoder(models["bert"], False, 0, "cpu"), 4, options)
