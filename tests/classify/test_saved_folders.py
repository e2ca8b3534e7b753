"""A saved classifier's folder: as the last release wrote it, damaged, and in other libraries."""

import json
import pickle
import shutil
import tarfile
import unicodedata

import numpy as np
import pytest
import transformers

from project import ROOT
from recipes import edit_json
from transformerbench.api import Runner, UserError
from transformerbench.checkpoints.tokenizer import save_tokenizer
from transformerbench.classify.methods.tfidf.model import Tfidf
from transformerbench.classify.saved import SETTINGS_FILE, SavedClassifier, saved_classifier
from transformerbench.tasks.single_label import SingleLabel

TFIDF = ["words", "characters", "keywords", "similarity"]
TRANSFORMERS = ["frozen", "frozen-pairs", "fine-tuned"]


@pytest.fixture(scope="module")
def released(tmp_path_factory):
    folder = tmp_path_factory.mktemp("released")
    with tarfile.open(ROOT / "tests/stored/format-1-classifiers.tar.xz") as archive:
        archive.extractall(folder, filter="data")
    return folder


def copied(released, name, tmp_path):
    return shutil.copytree(released / "results/models" / name, tmp_path / name)


@pytest.mark.parametrize("name", TFIDF + TRANSFORMERS)
def test_a_released_model_and_its_pickle_give_the_released_predictions(released, name):
    stored = json.loads((released / "predictions.json").read_text())[name]
    loaded = Runner(released / "results/models" / name, device="cpu")
    for run in (loaded, pickle.loads(pickle.dumps(loaded))):
        assert run(stored["texts"]) == pytest.approx(np.array(stored["outputs"]), abs=1e-4)
        assert run.threshold == stored["threshold"]
        for new, old in zip(run.predict(stored["texts"]), stored["predictions"], strict=True):
            assert (list(new) if run.label_kind == "class" else new) == pytest.approx(old, abs=1e-4)


@pytest.mark.parametrize("name", ["words", *TRANSFORMERS])
def test_a_released_folder_with_any_file_lost_or_cut_gives_a_message(released, tmp_path, name):
    folder = copied(released, name, tmp_path)
    for path in [each for each in folder.rglob("*.*") if each.name != "README.md"]:
        whole = path.read_bytes()
        for damage in (lambda p: p.write_bytes(p.read_bytes()[:20]), lambda p: p.unlink()):
            damage(path)
            with pytest.raises(UserError):
                Runner(folder, device="cpu")
        path.write_bytes(whole)


@pytest.mark.parametrize("name", ["words", "frozen", "frozen-pairs"])
def test_a_classifier_is_known_without_its_settings_and_its_card(released, tmp_path, name):
    folder = copied(released, name, tmp_path)
    (folder / SETTINGS_FILE).unlink(), (folder / "README.md").unlink()
    with pytest.raises(UserError, match=r"lacks its classifier\.json"):
        Runner(folder, task="embeddings")


def test_the_files_of_two_models_do_not_pass_for_one(released, tmp_path):
    folder = copied(released, "frozen", tmp_path)
    saved = saved_classifier(folder)
    (folder / SETTINGS_FILE).unlink()
    (folder / "chat_template.jinja").write_text("{{ messages }}")
    saved.write(folder)
    assert pickle.loads(pickle.dumps(Runner(folder, device="cpu"))).labels == ["long", "short"]
    edit_json(folder / "sentence_bert_config.json", max_seq_length=5)
    with pytest.raises(UserError, match=r"sentence_bert_config\.json is missing, damaged or from"):
        Runner(folder)
    edit_json(folder / SETTINGS_FILE, sha256={}, labels=["a", "b", "c"])
    with pytest.raises(UserError, match="are not those of the model"):
        Runner(folder)


def test_a_text_is_read_as_its_cell_was_in_training(tmp_path):
    Tfidf.fit(["café", "cafe"] * 5, [0, 1] * 5, SingleLabel("ab"), False).save(tmp_path / "m")
    SavedClassifier(method="tfidf", labels=["a", "b"]).write(tmp_path / "m")
    outputs = Runner(tmp_path / "m")(["café", unicodedata.normalize("NFD", "café"), "\ufeffcafé\0"])
    assert (outputs == outputs[0]).all()


def test_a_tokenizer_is_saved_under_names_that_transformers_4_knows(models, tmp_path):
    tokenizer = transformers.AutoTokenizer.from_pretrained(models["bert"])
    tokenizer.add_special_tokens({"extra_special_tokens": ["<x>"]})
    save_tokenizer(tokenizer, tmp_path)
    settings = json.loads((tmp_path / "tokenizer_config.json").read_text())
    assert settings["tokenizer_class"] == "PreTrainedTokenizerFast"
    assert not isinstance(settings.get("extra_special_tokens"), list)
    again = transformers.AutoTokenizer.from_pretrained(tmp_path)
    assert (again("w1 <x>"), again.all_special_ids) == (
        tokenizer("w1 <x>"),
        tokenizer.all_special_ids,
    )
