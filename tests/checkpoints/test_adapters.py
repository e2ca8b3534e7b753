"""A peft adapter gives the output that it gave when it was trained."""

import shutil

import peft
import pytest
import torch
import transformers

from architectures import LIMIT, ROWS, documented_outputs, save_checkpoint, worst_error
from recipes import edit_json, encoded, save_old_recipe
from transformerbench.api import Runner, UnsupportedModelError, UserError
from transformerbench.checkpoints.loading import load_classifier, load_trained
from transformerbench.engines.checks.reference import Reference
from transformerbench.study.models import ModelSettings
from transformerbench.study.pins import config_folder, pin_model

TEXTS = ROWS["mixed"]
CLASSIFIER = "AutoModelForSequenceClassification"


def adapt(base, folder, kind="AutoModel", config=None, tokens=0, **options):
    """Saves an adapter whose weights are all random, and returns the adapted model."""
    model = getattr(transformers, kind).from_pretrained(base, **options)
    if tokens:
        model.resize_token_embeddings(tokens, mean_resizing=False)
    adapted = peft.get_peft_model(model, config or peft.LoraConfig(target_modules="all-linear"))
    for weight in adapted.parameters():
        if weight.requires_grad:
            torch.nn.init.normal_(weight, std=0.1)
    adapted.save_pretrained(folder)
    return model.eval()


def fetched(folder):
    return pin_model(ModelSettings(source=str(folder)), {}).fetch(weights=True)


def check(folder, base, model, task="representations"):
    classifies = task == "classification"
    expected = documented_outputs(base, TEXTS, model if classifies else model.base_model)
    assert worst_error(Runner(folder, task=task)(TEXTS), expected) < 1e-5
    reference = Reference(fetched(folder), classifies, "cpu")
    assert worst_error(reference.outputs(TEXTS, LIMIT), expected) < 1e-5


@pytest.mark.parametrize("beside", [False, True])
@pytest.mark.parametrize(
    ("family", "saved", "trained"),
    [
        ("bert", "AutoModel", "AutoModel"),
        ("bert", "AutoModelForMaskedLM", "AutoModelForMaskedLM"),
        ("llama", "AutoModelForCausalLM", "AutoModel"),
        ("llama", "AutoModel", "AutoModelForCausalLM"),
        ("gpt2", "AutoModelForCausalLM", "AutoModelForCausalLM"),
    ],
)
def test_an_adapter_is_merged_whichever_class_it_was_trained_on(
    tmp_path, family, saved, trained, beside
):
    base = save_checkpoint(tmp_path / "base", family, saved)
    plain, folder = Runner(base)(TEXTS), base if beside else tmp_path / "adapter"
    tokenizer = shutil.copytree(base, tmp_path / "tokenizer")
    model = adapt(base, folder, trained)
    assert worst_error(Runner(folder)(TEXTS), plain) > 0.1
    check(folder, tokenizer, model)


@pytest.mark.parametrize(
    "config",
    [
        peft.LoraConfig(target_modules=["value"], use_dora=True, use_rslora=True, bias="lora_only"),
        peft.LoraConfig(target_modules=r"encoder\.layer\.1\..*query", lora_alpha=64),
        peft.IA3Config(target_modules=["key", "value"], feedforward_modules=[]),
    ],
    ids=["dora", "pattern", "ia3"],
)
def test_other_kinds_of_adapter_are_merged(tmp_path, config):
    base = save_checkpoint(tmp_path / "base", "bert")
    check(tmp_path / "adapter", base, adapt(base, tmp_path / "adapter", config=config))


def test_an_adapter_may_add_tokens(tmp_path):
    base = save_checkpoint(tmp_path / "base", "llama")
    config = peft.LoraConfig(target_modules=["embed_tokens", "v_proj"])
    model = adapt(base, folder := tmp_path / "adapter", config=config, tokens=210)
    tokenizer = transformers.AutoTokenizer.from_pretrained(base)
    tokenizer.add_tokens(["new"])
    tokenizer.save_pretrained(folder)
    check(folder, folder, model)
    expected = documented_outputs(folder, ["w1 new"], model)
    assert worst_error(Runner(folder)(["w1 new"]), expected) < 1e-5


@pytest.mark.parametrize("family", ["bert", "distilbert", "roberta", "llama"])
def test_an_adapter_brings_its_classification_head(tmp_path, family):
    base = save_checkpoint(tmp_path / "base", family)
    config = peft.LoraConfig(target_modules="all-linear", task_type="SEQ_CLS", bias="all")
    model = adapt(base, folder := tmp_path / "adapter", CLASSIFIER, config, num_labels=5)
    check(folder, base, model, "classification")
    check(folder, base, model)
    assert len(Runner(folder, task="classification").labels) == 5


@pytest.mark.parametrize(
    "options", [{"task_type": "TOKEN_CLS"}, {"modules_to_save": ["classifier"]}]
)
def test_a_head_that_labels_tokens_is_not_taken_for_a_classifier(tmp_path, options):
    base, config = save_checkpoint(tmp_path / "base", "bert"), peft.LoraConfig(**options)
    model = adapt(base, folder := tmp_path / "adapter", "AutoModelForTokenClassification", config)
    with pytest.raises(UnsupportedModelError, match="not for whole texts"):
        Runner(folder, task="classification")
    check(folder, base, model)


def test_fine_tuning_starts_from_the_adapted_weights_and_trains_them_all(tmp_path):
    base = save_checkpoint(tmp_path / "base", "bert")
    expected = documented_outputs(base, TEXTS, adapt(base, tmp_path / "adapter"))
    model = load_classifier(fetched(tmp_path / "adapter"), False, 0, "cpu", 2)
    assert worst_error(documented_outputs(base, TEXTS, model.bert), expected) < 1e-5
    assert all(weight.requires_grad for weight in model.parameters())


def test_merging_into_a_head_leaves_the_embeddings_that_it_is_tied_to(tmp_path):
    base = save_checkpoint(tmp_path / "base", "llama", "LlamaForCausalLM", tie_word_embeddings=True)
    config = peft.LoraConfig(target_modules=["lm_head", "q_proj"], task_type="CAUSAL_LM")
    trained = adapt(base, tmp_path / "adapter", "AutoModelForCausalLM", config)
    merged = load_trained("CausalLM", fetched(tmp_path / "adapter"), False, 0, "cpu")
    ids = torch.arange(5, 20)[None]
    assert torch.allclose(merged(ids).logits, trained(ids).logits, atol=1e-5)


def test_an_adapter_follows_its_bases_recipe(tmp_path):
    base = save_old_recipe(tmp_path / "base")
    adapt(base, folder := tmp_path / "adapter")
    merged = shutil.copytree(base, tmp_path / "merged")
    peft.AutoPeftModel.from_pretrained(folder).merge_and_unload().save_pretrained(merged)
    texts = ROWS["long"]
    assert worst_error(Runner(folder, task="embeddings")(texts), encoded(merged, texts)) < 1e-5


def test_an_adapter_on_the_hub_finds_its_base_there(tmp_path, monkeypatch):
    """Both are in the hub's cache, and it is offline."""
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path))
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)

    def cached(name, commit):
        (refs := tmp_path / f"models--me--{name}" / "refs").mkdir(parents=True)
        (refs / "main").write_text(commit)
        return refs.with_name("snapshots") / commit

    base, folder = save_checkpoint(cached("base", "a" * 40), "bert"), cached("lora", "b" * 40)
    model = adapt(base, folder)
    edit_json(folder / "adapter_config.json", base_model_name_or_path="me/base")
    assert worst_error(Runner("me/lora")(TEXTS), documented_outputs(base, TEXTS, model)) < 1e-5
    pin_model(ModelSettings(source="me/lora"), commits := {})
    assert commits == {"me/base@main": "a" * 40, "me/lora@main": "b" * 40}
    with pytest.warns(UserWarning, match="me/base may have a .* recipe"):
        Runner("me/base", task="embeddings")


def test_an_adapter_is_pinned_with_its_base(tmp_path):
    base = save_checkpoint(tmp_path / "base", "bert")
    pins = []
    for change in (lambda: None, lambda: save_checkpoint(base, "bert", initializer_range=0.2)):
        for _ in range(2):
            adapt(base, tmp_path / "adapter")
            pins.append(pin_model(ModelSettings(source=str(tmp_path / "adapter")), {}))
        change()
    last = pin_model(ModelSettings(source=str(tmp_path / "adapter")), {})
    assert (pins[0].revision != pins[1].revision, pins[0].base == pins[1].base) == (True, True)
    assert (last.revision == pins[-1].revision, last.base != pins[-1].base) == (True, True)
    assert (config_folder(str(tmp_path / "adapter"), False) / "config.json").is_file()


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"base_model_name_or_path": "./gone"}, "adapter whose base model cannot be loaded"),
        ({"base_model_name_or_path": None}, "names no base model"),
        ({"base_model_name_or_path": "./adapter"}, "names another adapter"),
        ({"base_model_name_or_path": "./other"}, "does not fit its base model"),
        ({"target_modules": ["value"]}, "does not fit its base model"),
        ({"r": 3}, "does not fit its base model"),
    ],
)
def test_an_adapter_that_does_not_fit_is_never_left_out_in_silence(here, changes, message):
    save_checkpoint(here / "other", "bert", num_hidden_layers=1)
    adapt(save_checkpoint(here / "base", "bert"), here / "adapter")
    edit_json(here / "adapter/adapter_config.json", **changes)
    with pytest.raises(UserError, match=message):
        Runner(here / "adapter")


@pytest.mark.parametrize(
    "config",
    [
        peft.PromptTuningConfig(task_type="CAUSAL_LM", num_virtual_tokens=2),
        peft.LoraConfig(layer_replication=[(0, 1), (0, 1)]),
    ],
    ids=["learned tokens", "repeated layers"],
)
def test_an_adapter_that_cannot_be_merged_is_refused(tmp_path, config):
    base = save_checkpoint(tmp_path / "base", "llama", "AutoModelForCausalLM")
    adapt(base, tmp_path / "adapter", "AutoModelForCausalLM", config)
    with pytest.raises(UnsupportedModelError, match="cannot be merged"):
        Runner(tmp_path / "adapter")
