"""`Runner` on pairs, on streams of texts, and on checkpoints that lack something."""

import io
import sys

import numpy as np
import pandas as pd
import pytest
import sentencepiece
import torch
import transformers

from architectures import (
    LIMIT,
    ROWS,
    documented_outputs,
    save_checkpoint,
    save_tokenizer,
    texts_of,
    worst_error,
)
from recipes import edit_json
from tiny import DEVICES
from transformerbench import api
from transformerbench.api import Runner, UnsupportedModelError, UserError
from transformerbench.checkpoints.loading import load_classifier
from transformerbench.engines import packed
from transformerbench.engines.checks.reference import Reference
from transformerbench.models import text_model

CLASSIFIER = "AutoModelForSequenceClassification"
PAIRS = [tuple(texts_of(a, b)) for a, b in [(1, 2), (3, 40), (40, 3), (200, 150), (150, 200)]]


@pytest.fixture(scope="module")
def reranker(tmp_path_factory):
    return save_checkpoint(tmp_path_factory.mktemp("reranker"), "bert", CLASSIFIER)


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("max_length", [None, 12, 13])
def test_pairs_get_segment_ids_and_the_tokenizers_truncation(reranker, max_length, device):
    expected = documented_outputs(reranker, PAIRS, max_length=max_length)
    for engine in ("padded", "packed"):
        options = {"engine": engine, "max_length": max_length, "device": device}
        run = Runner(reranker, task="classification", **options)
        assert worst_error(run(PAIRS), expected) < 1e-5
    assert worst_error(run([f"{a} [SEP] {b}" for a, b in PAIRS[:1]]), expected[:1]) > 1e-2


def test_a_pair_may_be_a_list_or_a_row_of_an_array(reranker):
    run, table = Runner(reranker, task="classification"), pd.DataFrame(PAIRS, columns=["a", "b"])
    for pairs in (list(map(list, PAIRS)), table.to_numpy(), zip(table.a, table.b, strict=True)):
        assert np.array_equal(run(pairs), run(PAIRS))
    for texts, message in [
        (table, "one column"),
        (["w1", ("w1", "w2", "w3")], r"texts\[1\] .* not text or a pair"),
        ([("w1", None)], r"texts\[0\]"),
    ]:
        with pytest.raises(UserError, match=message):
            run(texts)
    with pytest.raises(UserError, match="no room"):
        Runner(reranker, task="classification", max_length=4)(PAIRS)


def test_a_cross_encoder_warns_unless_it_scores_pairs(tmp_path, reranker, recwarn):
    folder = save_checkpoint(tmp_path, "bert", CLASSIFIER, num_labels=1)
    run = Runner(folder, task="classification")
    run(PAIRS), Runner(reranker, task="classification")(PAIRS[0])
    assert not [warning for warning in recwarn if "cross-encoder" in str(warning.message)]
    with pytest.warns(UserWarning, match="Give a list of pairs") as caught:
        run(PAIRS[0])
    assert caught[0].filename == __file__
    with pytest.warns(UserWarning, match="task='classification'"):
        Runner(folder)(PAIRS)


def test_segment_ids_are_kept_from_a_model_that_has_no_weights_for_them(tmp_path):
    folder = save_checkpoint(tmp_path, "roberta", type_vocab_size=1)
    expected = documented_outputs(folder, PAIRS)
    save_tokenizer(folder, segments=True)
    assert worst_error(Runner(folder)(PAIRS), expected) < 1e-5


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("pad_token_id", [None, -1, 2])
@pytest.mark.parametrize("family", ["gpt2", "qwen3"])
def test_a_decoders_head_reads_the_token_that_it_reads_in_a_row_alone(
    tmp_path, family, pad_token_id, device
):
    """Each row ends with id 2. Only a config that calls that padding makes the head skip it."""
    folder = save_checkpoint(tmp_path, family, CLASSIFIER, pad_token_id=pad_token_id)
    save_tokenizer(folder, padding=False)
    expected = documented_outputs(folder, ROWS["mixed"])
    for engine in ("padded", "packed"):
        run = Runner(folder, task="classification", engine=engine, device=device)
        assert worst_error(run(ROWS["mixed"]), expected) < 1e-5


@pytest.mark.parametrize("family", ["t5", "pegasus"])
def test_an_encoder_decoder_that_needs_a_decoder_input_runs_its_encoder(tmp_path, family):
    folder = save_checkpoint(tmp_path, family, "AutoModelForSeq2SeqLM")
    encoder = transformers.AutoModel.from_pretrained(folder).get_encoder()
    expected = documented_outputs(folder, ROWS["mixed"], encoder)
    assert worst_error(Runner(folder)(ROWS["mixed"]), expected) < 1e-5
    with pytest.raises(UnsupportedModelError, match="encoder-decoder"):
        load_classifier(folder, False, 0, "cpu", 2)


@pytest.mark.parametrize("stale", ["RobertaModel", "NoSuchModel"])
def test_a_config_that_names_another_architectures_class_runs_as_its_own_type(tmp_path, stale):
    folder = save_checkpoint(tmp_path, "bert")
    expected = documented_outputs(folder, PAIRS)
    edit_json(folder / "config.json", architectures=[stale])
    assert worst_error(Runner(folder)(PAIRS), expected) < 1e-5
    assert worst_error(Reference(folder, False, "cpu").outputs(PAIRS, LIMIT), expected) < 1e-5


def test_a_tokenizer_with_only_a_sentencepiece_file_runs(tmp_path):
    folder = save_checkpoint(tmp_path, "deberta-v2", pad_token_id=0)
    (folder / "tokenizer.json").unlink()
    (folder / "tokenizer_config.json").write_text('{"vocab_type": "spm", "do_lower_case": false}')
    pieces = {"pad": "[PAD]", "bos": "[CLS]", "eos": "[SEP]", "unk": "[UNK]"}
    with (folder / "spm.model").open("wb") as file:
        sentencepiece.SentencePieceTrainer.train(
            sentence_iterator=iter(texts_of(*range(1, 60))),
            model_writer=file,
            vocab_size=50,
            minloglevel=2,
            **{f"{name}_id": number for number, name in enumerate(pieces)},
            **{f"{name}_piece": piece for name, piece in pieces.items()},
        )
    ids = sentencepiece.SentencePieceProcessor(str(folder / "spm.model")).encode("w12 w7 w150")
    states = transformers.AutoModel.from_pretrained(folder)(torch.tensor([[1, *ids, 2]]))[0]
    assert worst_error(Runner(folder)(["w12 w7 w150"]), states.mean(1).detach().numpy()) < 1e-5


@pytest.mark.parametrize("family", ["openai-gpt", "xglm"])
def test_half_precision_converts_the_buffers_that_transformers_converts(tmp_path, family):
    folder = save_checkpoint(tmp_path, family)
    outputs = Runner(folder, dtype="bf16")(ROWS["short"])
    assert 1e-4 < worst_error(outputs, documented_outputs(folder, ROWS["short"])) < 3e-2


def test_a_dtype_that_a_model_cannot_take_is_refused_when_it_is_loaded(tmp_path):
    with pytest.raises(UnsupportedModelError, match=r"fnet models do not run .* in bf16"):
        Runner(save_checkpoint(tmp_path, "fnet"), dtype="bf16", device="cpu")


def test_auto_loads_the_model_again_when_an_engine_has_spoilt_it(reranker, monkeypatch):
    def spoiling(engine, rows):
        engine.model.classifier.bias.data += 1

    monkeypatch.setattr(packed.Packed, "prepare", spoiling)
    monkeypatch.setattr("transformerbench.engines.native.cpu.Native.prepare", spoiling)
    run = Runner(reranker, task="classification")
    assert run.engine == "sorted"
    assert worst_error(run(PAIRS), documented_outputs(reranker, PAIRS)) < 1e-5


def test_rows_beyond_a_window_that_is_too_long_to_check_run_alone(tmp_path):
    windowed = {"use_sliding_window": True, "sliding_window": 300, "max_position_embeddings": 400}
    folder = save_checkpoint(
        tmp_path, "qwen2_moe", layer_types=["sliding_attention"] * 2, **windowed
    )
    transformers.AutoTokenizer.from_pretrained(folder, model_max_length=400).save_pretrained(folder)
    run, texts = Runner(folder), texts_of(5, 390, 9, 350)
    assert (run.engine, run._model.engine.batches([7, 392, 11, 352])) == (
        "packed",
        [[1], [3], [2, 0]],
    )
    assert worst_error(run(texts), documented_outputs(folder, texts)) < 1e-5


@pytest.fixture
def small_windows(monkeypatch):
    monkeypatch.setattr(text_model, "CHUNK_CHARACTERS", 100)
    monkeypatch.setattr(text_model, "WINDOW_ROWS", 8)


def test_texts_are_read_only_a_little_ahead_of_the_model(reranker, small_windows):
    run = Runner(reranker, engine="packed", batch_size=4)
    texts = texts_of(*[1 + n % 7 for n in range(100)])
    read, done, ahead = [], [], []

    def watch(_, __, output):
        ahead.append(len(read) - 4 * len(done))
        done.append(output)

    run._model.engine.runs.register_forward_hook(watch)
    outputs = run(read.append(text) or text for text in texts)
    assert (len(done), max(ahead) <= 16) == (25, True)
    assert worst_error(outputs, Runner(reranker, engine="single")(texts)) < 1e-5
    assert outputs.flags.writeable


def test_a_bad_text_in_a_list_is_found_before_any_work(reranker, small_windows):
    run, calls = Runner(reranker, engine="packed", batch_size=4), []
    run._model.engine.runs.register_forward_hook(lambda *_: calls.append(1))
    with pytest.raises(UserError, match=r"texts\[99\] is None"):
        run(["w1"] * 99 + [None])
    assert not calls


@pytest.mark.parametrize(
    ("terminal", "quiet_seconds", "shown"), [(True, 0, True), (False, 0, False), (True, 99, False)]
)
def test_progress_shows_on_a_terminal_once_a_call_is_long(
    reranker, monkeypatch, terminal, quiet_seconds, shown
):
    run, stream = Runner(reranker), io.StringIO()
    stream.isatty = lambda: terminal
    monkeypatch.setattr(sys, "stderr", stream)
    monkeypatch.setattr(api, "QUIET_SECONDS", quiet_seconds)
    run(["w1"] * 70)
    assert ("70/70" in stream.getvalue(), bool(stream.getvalue())) == (shown, shown)
