"""Checkpoints as users have them: fine-tuned, with code of their own, or only in the cache."""

import json
import os
import shutil
import socket
import subprocess
import sys

import numpy as np
import pytest
import torch
from transformers import AutoConfig, AutoModelForSequenceClassification

from tiny import save_model
from transformerbench.checkpoints.loading import load_classifier, load_encoder
from transformerbench.checkpoints.source import folder_revision
from transformerbench.checkpoints.tokenizer import Tokenizer
from transformerbench.errors import UnsupportedModelError, UserError
from transformerbench.training.padded import safe_padding_side

OWN_CODE = """
import pathlib
from transformers import BertConfig, BertModel

pathlib.Path("ran").touch()

class OwnConfig(BertConfig):
    model_type = "own"

class OwnModel(BertModel):
    config_class = OwnConfig
"""
FETCH = """
from transformerbench.study.pins import pin_model
from transformerbench.study.models import ModelSettings


model = ModelSettings(source="sentence-transformers/all-MiniLM-L6-v2", weights={!r})
folder = pin_model(model, {{}}).fetch(weights=True)
print(folder.name, *sorted(path.name for path in folder.iterdir()))
"""


def edit_config(folder, **changes):
    config = json.loads((folder / "config.json").read_text())
    (folder / "config.json").write_text(json.dumps(config | changes))


@pytest.mark.parametrize("classes", [2, 3])
def test_a_fine_tuned_classifier_keeps_its_body_and_gets_a_new_last_layer(models, here, classes):
    tuned = AutoModelForSequenceClassification.from_pretrained(models["bert"], num_labels=2)
    torch.nn.init.constant_(tuned.classifier.weight, 5)
    tuned.save_pretrained(here)
    model = load_classifier(here, False, 0, "cpu", classes)
    assert model.classifier.weight.shape == (classes, 32)
    assert model.classifier.weight.abs().max() < 1
    assert all(map(torch.equal, model.bert.parameters(), tuned.bert.parameters()))
    encoder = load_encoder(here, False, 0, "cpu")
    assert all(map(torch.equal, encoder.parameters(), tuned.bert.parameters()))


def test_a_models_own_code_runs_only_when_the_study_allows_it(models, here, monkeypatch):
    monkeypatch.setattr("transformers.dynamic_module_utils.HF_MODULES_CACHE", str(here / "code"))
    monkeypatch.setattr(sys, "path", sys.path.copy())
    folder = shutil.copytree(models["bert"], here / "own")
    (folder / "own.py").write_text(OWN_CODE)
    classes = {"AutoConfig": "own.OwnConfig", "AutoModel": "own.OwnModel"}
    edit_config(folder, model_type="own", auto_map=classes)
    for load in (Tokenizer, lambda folder: load_encoder(folder, False, 0, "cpu")):
        with pytest.raises(UserError, match="`trust_remote_code: true`"):
            load(folder)
    assert not (here / "ran").exists()
    assert Tokenizer(folder, remote_code=True).encode(["w1 w2"]).lengths.tolist() == [4]
    assert type(load_encoder(folder, False, 0, "cpu", remote_code=True)).__name__ == "OwnModel"
    assert (here / "ran").exists()
    before = folder_revision(folder, remote_code=True)
    (folder / "own.py").write_text(OWN_CODE + "EDITED = 1")
    assert folder_revision(folder, remote_code=True) != before


@pytest.mark.parametrize("key", ["attn_implementation", "_attn_implementation_internal"])
def test_a_config_cannot_ask_for_an_attention_kernel_from_the_hub(models, here, monkeypatch, key):
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    folder = shutil.copytree(models["bert"], here / "model")
    edit_config(folder, **{key: "someone/kernel"})
    assert load_encoder(folder, False, 0, "cpu").config._attn_implementation == "sdpa"


def test_a_models_own_body_is_never_swapped_for_the_stock_one_in_silence(models, here):
    folder = shutil.copytree(models["bert"], here / "own")
    edit_config(folder, auto_map={"AutoModel": "own.OwnModel"})
    assert Tokenizer(folder).own_code_unused
    with pytest.raises(UnsupportedModelError, match="no classifier"):
        load_classifier(folder, False, 0, "cpu", 2, remote_code=True)


@pytest.mark.parametrize(("family", "side"), [("bert", "right"), ("xlnet", "left"), ("fnet", None)])
def test_a_classifier_is_padded_where_that_changes_nothing(here, family, side):
    sizes = {"d_model": 32, "n_head": 2} if family == "xlnet" else {"hidden_size": 24}
    AutoConfig.for_model(family, vocab_size=50, num_hidden_layers=1, **sizes).save_pretrained(here)
    model = load_classifier(here, True, 0, "cpu", 3)
    assert safe_padding_side(model, [np.arange(10, 30, dtype=np.int32)]) == side
    assert model.training


def test_a_tokenizer_that_is_not_the_models_is_refused(here):
    folder = save_model(here, vocab_size=50)
    with pytest.raises(UserError, match="do not belong together"):
        Tokenizer(folder).encode(["w199"])


@pytest.mark.slow
def test_a_cached_model_needs_no_network_and_random_weights_need_no_download(here):
    def fetch(weights, **environment):
        done = subprocess.run(
            [sys.executable, "-P", "-c", FETCH.format(weights)],
            env=os.environ | {"HF_HUB_CACHE": str(here)} | environment,
            capture_output=True,
            text=True,
        )
        return done.stdout.split() or done.stderr

    assert not {"model.safetensors", "pytorch_model.bin"} & set(fetch("random"))
    assert "cannot be reached" in fetch("pretrained", HF_HUB_OFFLINE="1")
    commit, *files = online = fetch("pretrained")
    assert (len(commit), "model.safetensors" in files) == (40, True)
    assert fetch("pretrained", HF_HUB_OFFLINE="1") == online
    # A cache that `from_pretrained` filled has no listing of the repository.
    for listing in here.glob("*/trees"):
        shutil.rmtree(listing)
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        unreachable = f"http://127.0.0.1:{deaf.getsockname()[1]}"
        assert fetch("pretrained", HF_ENDPOINT=unreachable, no_proxy="127.0.0.1") == online


FETCH_THE_REST = """
import sys
from huggingface_hub import hf_hub_download
from transformerbench.study.pins import pin_model
from transformerbench.study.models import ModelSettings

for name in sys.argv[2:]:
    hf_hub_download(sys.argv[1], name)
print(*pin_model(ModelSettings(source=sys.argv[1]), {}).fetch(weights=True).glob("*.safetensors"))
"""


@pytest.mark.slow
def test_a_partly_cached_model_is_fetched_whole_for_offline_nodes(tmp_path):
    command = [sys.executable, "-P", "-c", FETCH_THE_REST, "sentence-transformers/all-MiniLM-L6-v2"]
    host = os.environ | {"HF_HUB_CACHE": str(tmp_path)}
    cached = ["config.json", "tokenizer.json", "tokenizer_config.json"]  # as AutoTokenizer leaves
    fetched = subprocess.check_output([*command, *cached], env=host, text=True)
    assert fetched.strip().endswith("model.safetensors")
    assert (
        subprocess.check_output(command, env=host | {"HF_HUB_OFFLINE": "1"}, text=True) == fetched
    )
