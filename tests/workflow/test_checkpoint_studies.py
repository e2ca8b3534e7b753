"""Studies of checkpoints with a recipe, an adapter or a pair of texts."""

import json
import shutil

import numpy as np
import peft
import pytest
import transformers

from architectures import documented_outputs, save_checkpoint, texts_of, worst_error
from project import Project
from recipes import RECIPE_LIMIT, dense, edit_json, encoded, save_old_recipe, save_recipe
from tiny import WORDS, save_table
from transformerbench.checkpoints import loading
from transformerbench.checkpoints.tokenizer import Tokenizer

CLASSIFIER = "AutoModelForSequenceClassification"
QUICK = {"batch_sizes": [4], "repeats": 1, "requests": 0}
TEXTS = texts_of(3, 8, 50, 70)
PAIRS = [tuple(texts_of(a, b)) for a, b in [(1, 2), (3, 40), (200, 150), (150, 200)]]


@pytest.fixture
def project(tmp_path, models):
    made = Project.create(tmp_path, models)
    save_table(made.folder / "texts.csv", [[text] for text in TEXTS], ["text"])
    save_table(made.folder / "pairs.csv", PAIRS, ["query", "passage"])
    return made


def run(project, dataset=None, fails=False, **changes):
    dataset = dataset or {"path": "texts.csv", "text": "text"}
    usual = {"models": ["m"], "datasets": [dataset], "profile": None, "finetune": None}
    project.study(**usual | {"inference": QUICK} | changes)
    project.execute(fails=fails)
    return str(json.loads((project.results / "summary.json").read_text())["warnings"])


def recommended(project, monkeypatch):
    monkeypatch.chdir(project.folder)
    exec(project.table("recommendations")[0]["code"], names := {})
    return names["run"]


def statuses(project):
    return {row["status"] for row in project.table("inference")}


@pytest.mark.slow
def test_a_study_follows_a_recipe_unless_it_asks_for_representations(project, monkeypatch):
    prompted = {"prompts": {"query": "w8 "}, "default_prompt_name": "query"}
    folder = save_recipe(project.folder / "m", "cls", [dense(32, 8)], **prompted)
    edit_json(folder / "sentence_bert_config.json", max_seq_length=RECIPE_LIMIT)
    edit_json(folder / "tokenizer_config.json", model_max_length=60)
    warnings = run(project, profile={"modes": ["inference"], "engines": ["packed"]})
    assert (statuses(project), "recipe" in warnings) == ({"ok"}, False)
    assert project.table("inference")[0]["tokens"] == str(6 + 11 + 40 + 40)
    assert [
        (r["task"], r["length_limit"], r["truncated_rows"]) for r in project.table("tokens")
    ] == [
        ("embeddings", "40", "2"),
        ("", "60", "1"),
    ]
    assert sum(int(r["rows"]) for r in project.table("lengths") if r["unit"] == "tokens") == 4
    (answer,) = json.loads((project.results / "summary.json").read_text())["answers"]
    assert "only the start of 50.0% of the texts" in json.dumps(answer)
    assert worst_error(recommended(project, monkeypatch)(TEXTS), encoded(folder, TEXTS)) < 1e-5

    warnings = run(project, inference=QUICK | {"task": "representations"})
    assert "m has a sentence-transformers recipe" in warnings
    assert project.table("inference")[0]["tokens"] == str(5 + 10 + 52 + 60)


@pytest.mark.parametrize("module", ["LSTM", "Normalize"])
def test_a_recipe_that_cannot_be_followed_skips_only_a_study_that_asks_for_it(project, module):
    folder = save_old_recipe(project.folder / "m", after=[module])
    edit_json(folder / "sentence_bert_config.json", config_args={"is_decoder": True})
    cause = "LSTM" if module == "LSTM" else "is_decoder"
    assert cause in run(project)
    assert statuses(project) == {"ok"}
    run(project, inference=QUICK | {"task": "embeddings"})
    assert statuses(project) == {"skipped"}
    assert cause in project.table("inference")[0]["reason"]


def test_a_study_of_the_first_release_runs_on_the_cache_that_it_left(project, monkeypatch):
    """That cache lacks the recipe's subfolders, and the hub is offline."""
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(project.top))
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    cached, commit = project.top / "models--me--m", "a" * 40
    shutil.rmtree(save_old_recipe(cached / "snapshots" / commit) / "1_Pooling")
    (cached / "refs").mkdir()
    (cached / "refs/main").write_text(commit)
    assert "That task cannot run here" in run(project, models=["me/m"])
    assert [(r["task"], r["status"]) for r in project.table("inference")] == [
        ("representations", "ok")
    ] * 2


def test_pairs_are_measured_as_pairs_and_joined_columns_are_warned_of(project, monkeypatch):
    folder = save_checkpoint(project.folder / "m", "bert", CLASSIFIER, num_labels=1)
    inference = QUICK | {"task": "classification", "max_lengths": [13, "all"]}
    paired = {"path": "pairs.csv", "text": "query", "text_pair": "passage"}
    paired["clean"] = {"lowercase": True}
    assert "cross-encoder" not in run(project, paired, inference=inference)
    assert statuses(project) == {"ok"}
    assert {row["tokens"] for row in project.table("inference")} == {str(6 + 39), str(6 + 46 + 192)}
    assert "('A query', 'A passage')" in project.table("recommendations")[0]["code"]
    run(project, paired, inference=QUICK | {"task": "classification"})
    outputs = recommended(project, monkeypatch)(PAIRS)
    assert outputs == pytest.approx(documented_outputs(folder, PAIRS), abs=1e-5)
    joined = {"path": "pairs.csv", "text": ["query", "passage"]}
    assert "Move 'passage' to `text_pair`" in run(project, joined, inference=inference)


def test_a_study_runs_an_adapter_and_measures_again_when_its_base_changes(project):
    base = save_checkpoint(project.top / "base", "bert")
    config = peft.LoraConfig(target_modules=["value"], init_lora_weights=False)
    adapted = peft.get_peft_model(transformers.AutoModel.from_pretrained(base), config)
    adapted.save_pretrained(project.folder / "m")
    run(project)
    assert statuses(project) == {"ok"}
    assert not any(title.startswith("inference") for title in project.due())
    assert json.loads((project.results / "study.lock.json").read_text())["libraries"]["peft"]
    save_checkpoint(base, "bert", initializer_range=0.2)
    assert any(title.startswith("inference") for title in project.due())


def lose_the_segments(monkeypatch):
    honest = Tokenizer._ids

    def ids(*given):
        rows, segments = honest(*given)
        return rows, [[0] * len(each) for each in segments]

    monkeypatch.setattr(Tokenizer, "_ids", ids)


def load_a_wrong_weight(monkeypatch):
    honest = loading._load

    def load(*given, **named):
        model = honest(*given, **named)
        model.embeddings.LayerNorm.bias.data += 0.5
        return model

    monkeypatch.setattr(loading, "_load", load)


@pytest.mark.parametrize("fault", [lose_the_segments, load_a_wrong_weight])
def test_the_reference_shows_a_mistake_of_our_own_tokenizer_or_loader(project, monkeypatch, fault):
    save_checkpoint(project.folder / "m", "bert")
    fault(monkeypatch)
    run(project, {"path": "pairs.csv", "text": "query", "text_pair": "passage"}, fails=True)
    assert statuses(project) == {"failed"}
    assert "differs from the plain fp32 model's" in project.table("inference")[0]["reason"]


@pytest.mark.parametrize("engine", ["padded", "packed"])
@pytest.mark.slow
def test_a_classifier_of_pairs_is_trained_saved_and_served_with_its_segments(project, engine):
    """The label says which of the two texts holds w0."""
    save_checkpoint(project.folder / "m", "bert")
    generator, rows = np.random.default_rng(0), []
    for number in range(80):
        words = list(generator.choice(WORDS[1:], 4))
        sides = [words[:2], words[2:]]
        sides[number % 2][0] = "w0"
        rows.append([*map(" ".join, sides), ["first", "second"][number % 2]])
    save_table(project.folder / "pairs.csv", rows, ["a", "b", "label"])
    dataset = {"path": "pairs.csv", "text": "a", "text_pair": "b", "label": "label"}
    training = {"engines": [engine], "epochs": [25], "learning_rates": [3e-3], "folds": 2}
    run(project, dataset, finetune=training | {"batch_sizes": [16], "save": True})
    assert float(project.table("finetune_summary")[0]["accuracy"]) > 0.9
    assert {row["status"] for row in project.table("served")} == {"ok"}
    saved = project.folder / project.table("saved")[0]["folder"]
    predicted = documented_outputs(saved, [tuple(row[:2]) for row in rows]).argmax(1)
    assert predicted.tolist() == [0, 1] * 40
