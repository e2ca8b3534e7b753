"""The task `embeddings` gives what sentence-transformers gives."""

import json
import subprocess
import sys
from functools import partial

import numpy as np
import pytest
import torch
import transformers
from sentence_transformers import CrossEncoder
from sentence_transformers.sentence_transformer import modules

from architectures import ROWS, documented_outputs, save_checkpoint, texts_of, worst_error
from recipes import (
    RECIPE_LIMIT,
    dense,
    edit_json,
    encoded,
    save_old_recipe,
    save_recipe,
    write_json,
)
from tiny import DEVICES
from transformerbench.api import Runner, UnsupportedModelError, UserError
from transformerbench.checkpoints.pooling import load_projection
from transformerbench.checkpoints.recipe import POOLING_SWITCHES, read_recipe
from transformerbench.checkpoints.source import folder_revision
from transformerbench.engines.checks.reference import Reference

TEXTS = [*texts_of(1, 6, 30, 70), " w3  W4 ", "w7"]
PROMPTS = {"query": "w8 w9 ", "document": "w10 "}


def check(folder, texts=TEXTS, engines=("sorted", "packed"), device="cpu"):
    expected = encoded(folder, texts)
    for engine in engines:
        outputs = Runner(folder, task="embeddings", engine=engine, device=device)(texts)
        assert worst_error(outputs, expected) < 1e-5, engine
    return expected


def check_with_reference(folder, **options):
    expected, recipe = check(folder, **options), read_recipe(folder)
    projection = load_projection(recipe, False, 0, "cpu")
    reference = Reference(folder, False, "cpu", recipe=recipe, projection=projection)
    assert worst_error(reference.outputs(TEXTS, RECIPE_LIMIT), expected) < 1e-5
    return expected


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("mode", [*POOLING_SWITCHES.values(), ("max", "cls")], ids=str)
def test_each_pooling_mode_is_followed(tmp_path, mode, device):
    check_with_reference(save_recipe(tmp_path / "m", mode), device=device)


def test_a_decoder_is_pooled_at_its_last_token_whichever_side_it_pads(tmp_path):
    folder = save_recipe(tmp_path / "m", "lasttoken", [modules.Normalize()], "qwen3")
    edit_json(folder / "tokenizer_config.json", padding_side="left")
    assert np.linalg.norm(check_with_reference(folder), axis=1) == pytest.approx(1)


def every_layer():
    norm = modules.LayerNorm(20)
    torch.nn.init.normal_(norm.norm.weight)
    return [
        dense(32, 24),
        modules.Dropout(0.5),
        dense(24, 20, bias=False, activation_function=torch.nn.GELU(), use_residual=True),
        norm,
        modules.Normalize(),
    ]


@pytest.mark.parametrize("device", DEVICES)
def test_the_layers_after_pooling_are_applied_in_order(tmp_path, device):
    folder = save_recipe(tmp_path / "m", "cls", every_layer(), truncate_dim=12)
    assert check_with_reference(folder, device=device).shape == (len(TEXTS), 12)


@pytest.mark.slow
@pytest.mark.parametrize("engine", ["compiled", "onnxruntime"])
def test_the_engines_that_compile_follow_a_recipe(tmp_path, engine, monkeypatch):
    monkeypatch.setattr(torch, "compile", partial(torch.compile, backend="eager"))  # only traced
    options = {"prompts": PROMPTS, "default_prompt_name": "query", "include_prompt": False}
    modes = tuple(POOLING_SWITCHES.values())
    folder = save_recipe(tmp_path / "m", modes, [dense(32 * len(modes), 8)], **options)
    check(folder, engines=[engine])


@pytest.mark.parametrize("include_prompt", [True, False])
def test_the_default_prompt_is_used_and_another_can_be_named(tmp_path, include_prompt):
    options = {"prompts": PROMPTS, "default_prompt_name": "query", "include_prompt": include_prompt}
    folder = save_recipe(tmp_path / "m", ("cls", "weightedmean", "max", "mean"), **options)
    check_with_reference(folder)
    run = Runner(folder, task="embeddings")
    expected = encoded(folder, TEXTS, prompt_name="document")
    assert worst_error(run(TEXTS, prompt_name="document"), expected) < 1e-5
    with pytest.raises(UserError, match="Did you mean 'query'"):
        run(TEXTS, prompt_name="qeury")


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"lowercase": True},
        {"inner": "0_Transformer"},
        {"mean_tokens": True, "max_tokens": True, "cls_token": True, "lasttoken": False},
    ],
    ids=str,
)
def test_the_folders_of_older_versions_are_followed(tmp_path, options):
    check(save_old_recipe(tmp_path, **options))


def test_dense_weights_may_be_in_the_older_file_format(tmp_path):
    folder = save_old_recipe(tmp_path, after=["Dense"])
    (folder / "2_Dense").mkdir()
    dense(32, 8).save(str(folder / "2_Dense"), safe_serialization=False)
    assert check(folder).shape[1] == 8
    before = folder_revision(folder)
    (folder / "2_Dense/pytorch_model.bin").unlink()
    assert folder_revision(folder) != before
    with pytest.raises(UserError, match="2_Dense lacks its weights"):
        Runner(folder, task="embeddings")


def test_a_recipe_may_go_beyond_rotary_positions_and_a_long_text_leaves_no_trace(tmp_path):
    folder = save_old_recipe(tmp_path, after=(), mean_tokens=True)
    rope = {"rope_type": "dynamic", "factor": 4.0, "rope_theta": 1e4}
    save_checkpoint(folder, "llama", rope_parameters=rope, max_position_embeddings=16)
    texts = texts_of(38, 25, 3, 14, 15)
    expected = documented_outputs(folder, texts)
    for engine in ("padded", "packed"):
        assert worst_error(Runner(folder, task="embeddings", engine=engine)(texts), expected) < 1e-5


def test_without_a_recipe_embeddings_are_the_mean(tmp_path):
    folder, texts = save_checkpoint(tmp_path, "bert"), ROWS["mixed"]
    outputs = Runner(folder, task="embeddings")(texts)
    assert worst_error(outputs, documented_outputs(folder, texts)) < 1e-5


def test_representations_ignore_a_recipe_and_say_so(tmp_path):
    folder = save_old_recipe(tmp_path)
    with pytest.warns(UserWarning, match="pooling of its own.*task `embeddings` gives"):
        run = Runner(folder)
    assert worst_error(run(TEXTS), documented_outputs(folder, TEXTS)) < 1e-5


def add_module(folder, kind, path="3_Other"):
    listed = json.loads((folder / "modules.json").read_text())
    write_json(folder / "modules.json", [*listed, {"path": path, "type": kind}])


def add_dense(folder, **settings):
    add_module(folder, "sentence_transformers.models.Dense")
    write_json(folder / "3_Other/config.json", {"in_features": 32, "out_features": 4} | settings)


def first_module(**changes):
    return lambda folder: edit_json(folder / "sentence_bert_config.json", **changes)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda folder: add_module(folder, "sentence_transformers.models.LSTM"), "LSTM"),
        (lambda folder: add_module(folder, "own_code.Normalize"), "own_code.Normalize"),
        (lambda folder: add_dense(folder, activation_function="os.abort"), "os.abort"),
        (lambda folder: add_dense(folder, module_input_name="token_embeddings"), "token_emb"),
        (first_module(modality_config={"message": {}}), "chat template"),
        (first_module(tokenizer_args={"add_eos_token": True}), "add_eos_token"),
        (lambda folder: edit_json(folder / "1_Pooling/config.json", pooling_mode="new"), "'new'"),
    ],
)
def test_a_recipe_that_cannot_be_followed_whole_is_refused(tmp_path, change, message):
    change(folder := save_old_recipe(tmp_path))
    with pytest.raises(UnsupportedModelError, match=message):
        Runner(folder, task="embeddings")


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda folder: (folder / "1_Pooling/config.json").unlink(), "lacks .*1_Pooling"),
        (lambda folder: (folder / "modules.json").write_text("[{"), "not valid JSON"),
        (lambda folder: write_json(folder / "modules.json", ["Pooling"]), "must list modules"),
        (lambda folder: add_module(folder, "Dense", "../other"), "outside the checkpoint"),
    ],
)
def test_a_damaged_recipe_names_its_file(tmp_path, change, message):
    change(folder := save_old_recipe(tmp_path))
    with pytest.raises(UserError, match=message):
        Runner(folder, task="embeddings")


def test_a_cross_encoders_prompt_and_limit_are_followed(tmp_path):
    body = save_checkpoint(tmp_path / "body", "bert", "BertForSequenceClassification", num_labels=1)
    options = {"prompts": PROMPTS, "default_prompt_name": "query", "max_length": 21}
    theirs = CrossEncoder(str(body), activation_fn=torch.nn.Identity(), device="cpu", **options)
    theirs.save_pretrained(str(folder := tmp_path / "m"), create_model_card=False)
    pairs = [tuple(texts_of(2, 3)), tuple(texts_of(30, 40))]
    scores = Runner(folder, task="classification")(pairs)
    assert scores[:, 0] == pytest.approx(theirs.predict(pairs), abs=1e-5)
    first_module(modality_config={"message": {}})(folder)
    with pytest.warns(UserWarning, match="differ from CrossEncoder's.*chat template"):
        scores = Runner(folder, task="classification")(pairs)
    assert scores == pytest.approx(documented_outputs(folder, pairs), abs=1e-5)


SENTENCES = ["How long does delivery take?", " Très bon.", "The parcel came late. " * 200, "ok"]


@pytest.mark.slow
@pytest.mark.parametrize(
    "name",
    [
        "sentence-transformers/all-MiniLM-L6-v2",
        "intfloat/e5-small-v2",
        "sentence-transformers/all-mpnet-base-v2",
    ],
)
def test_real_checkpoints_match_sentence_transformers(name):
    assert np.linalg.norm(check(name, SENTENCES, ["auto"]), axis=1) == pytest.approx(1, abs=1e-5)


@pytest.mark.slow
def test_a_real_reranker_matches_cross_encoder():
    name = "cross-encoder/ms-marco-MiniLM-L6-v2"
    pairs = [(first, second) for first in SENTENCES[::2] for second in SENTENCES]
    expected = CrossEncoder(name, device="cpu").predict(pairs)
    for engine in ("auto", "padded"):
        scores = Runner(name, task="classification", engine=engine, device="cpu")(pairs)
        assert scores[:, 0] == pytest.approx(expected, abs=1e-4)


WITHOUT_THE_LIBRARY = """
import sys
sys.modules["sentence_transformers"] = None
from transformerbench.api import Runner
print(*Runner("intfloat/e5-small-v2", task="embeddings")(["A text"])[0])
"""


@pytest.mark.slow
def test_a_recipe_is_fetched_for_offline_use_and_needs_no_sentence_transformers(here, monkeypatch):
    expected = encoded("intfloat/e5-small-v2", ["A text"])[0]
    monkeypatch.setenv("HF_HUB_CACHE", str(here))
    for offline in "01":
        monkeypatch.setenv("HF_HUB_OFFLINE", offline)
        printed = subprocess.check_output([sys.executable, "-P", "-c", WITHOUT_THE_LIBRARY])
        assert list(map(float, printed.split())) == pytest.approx(expected, abs=1e-5)


@pytest.mark.parametrize(
    ("kind", "projection_dim"), [("DPRQuestionEncoder", 0), ("DPRContextEncoder", 8)]
)
def test_a_dpr_encoder_gives_its_pooler_output(tmp_path, kind, projection_dim):
    sizes = {"hidden_size": 32, "num_hidden_layers": 2, "num_attention_heads": 2}
    config = transformers.DPRConfig(vocab_size=204, projection_dim=projection_dim, **sizes)
    model = getattr(transformers, kind)(config).eval()
    model.save_pretrained(save_checkpoint(tmp_path, "bert"))
    tokenizer = transformers.AutoTokenizer.from_pretrained(tmp_path)
    with torch.no_grad():
        outputs = [model(**tokenizer(text, return_tensors="pt")).pooler_output for text in TEXTS]
    expected = pytest.approx(torch.cat(outputs).numpy(), abs=1e-4)
    for engine in ("auto", "padded"):
        assert Runner(tmp_path, task="embeddings", engine=engine)(TEXTS) == expected
    recipe = read_recipe(tmp_path)
    projection = load_projection(recipe, False, 0, "cpu")
    assert (
        Reference(tmp_path, False, "cpu", False, recipe, projection).outputs(TEXTS, 96) == expected
    )
