"""Whole studies: the method that wins is the one that is saved, scored and handed over."""

import html
import json
import random
import re
import shutil

import numpy as np
import pytest
import yaml
from sentence_transformers import SentenceTransformer
from transformers import pipeline

from classifiers import answer_of, long_or_short, project_on
from project import REPORT, planned
from recipes import dense, save_recipe
from tiny import DEVICES, labelled_rows, read_csv, save_table, shared
from transformerbench.api import Runner, UserError
from transformerbench.checkpoints.source import ModelPin
from transformerbench.classify.evaluation import Speed
from transformerbench.classify.methods.blend.evaluating import Blending
from transformerbench.classify.methods.frozen.vectors import EmbeddingCost
from transformerbench.classify.saved import SavedClassifier
from transformerbench.cli.main import main
from transformerbench.errors import DownloadError
from transformerbench.experiments.screen import config
from transformerbench.experiments.screen.sizing import Sizing
from transformerbench.pipeline.dispatch import Launch, fetch_models
from transformerbench.storage.files import model_folder
from transformerbench.study import lock
from transformerbench.study.encoders import CuratedEncoder

ROWS, TEST = long_or_short(300), long_or_short(100, seed=1)
TEXTS = [text for text, _ in TEST]
PLAIN_TRAINING = {"engines": ["packed"], "learning_rates": [3e-3], "epochs": [8], "folds": 2}


@pytest.fixture(scope="module")
def finished(tmp_path_factory, models):
    test = [*TEST, ROWS[0], (ROWS[1][0].upper(), "LONG"), ("w1 w2", "other"), ("w3", "")]
    project = project_on(
        tmp_path_factory.mktemp("frozen"), models, ROWS, test, {"clean": {"lowercase": True}}
    )
    project.execute(until="render")
    return project


@pytest.fixture
def project(finished, tmp_path):
    return finished.copy(tmp_path / "copy")


def accuracy_of_predict(project):
    out = project.top / "out.csv"
    main(["predict", str(saved(project)), str(project.folder / "test.csv"), "-o", str(out)])
    rows = [row for row in read_csv(out) if row["label"]]
    return np.mean([row["predicted"] == row["label"].lower() for row in rows]), rows


def saved(project):
    return project.folder / answer_of(project)["saved_model"]


def test_a_frozen_encoder_wins_and_predict_gives_the_reports_test_score(finished):
    answer, (score,) = answer_of(finished), finished.table("test_scores")
    assert (answer["model"], answer["method"], answer["learned"]) == ("bert", "frozen", True)
    assert answer["saved_model"] == "results/models/d"
    accuracy, rows = accuracy_of_predict(finished)
    assert float(score["accuracy"]) == accuracy > 0.75
    answered = [row for row in rows[:100] + rows[102:] if row["unsure"] == "false"]
    right = np.mean([row["predicted"] == row["label"] for row in answered])
    assert float(score["coverage"]) == len(answered) / 101
    assert answer["verdict"].endswith(
        f"{len(answered) / 101:.1%} of the test file's new texts by itself, and gets {right:.1%} "
        "of those right."
    )
    counts = [score[key] for key in ("rows", "train_rows", "overlap_rows", "unknown_label_rows")]
    assert counts == ["103", "300", "2", "1"]
    others = [row["predicted"] == row["label"] for row in rows[:100] + rows[102:]]
    assert float(score["accuracy_without_overlap"]) == np.mean(others)
    assert f"{np.mean(others):.1%} accuracy" in answer["claims"]["Test"]["text"]
    assert len(answer["claims"]["Test"]["warnings"]) == 1


def test_the_saved_encoder_runs_without_us_and_holds_no_pickle(finished):
    folder = saved(finished)
    endings = {path.suffix for path in folder.rglob("*") if path.is_file()}
    assert endings == {".json", ".safetensors", ".md"}
    assert not (folder / "1_Pooling").exists()  # so text-embeddings-inference refuses it
    assert yaml.safe_load((folder / "README.md").read_text().split("---")[1]) == {
        "pipeline_tag": "text-classification",
        "library_name": "sentence-transformers",
        "license": "unknown",
    }
    assert len({path.stat().st_mode for path in folder.rglob("*.*")}) == 1
    run = Runner(folder, device="cpu")
    assert run([text.upper() for text in TEXTS]) == pytest.approx(run(TEXTS))  # it cleans them
    theirs = SentenceTransformer(str(folder), device="cpu").encode(TEXTS)
    assert theirs == pytest.approx(run(TEXTS), abs=1e-3)
    vectors = Runner(folder, task="embeddings", device="cpu")(TEXTS)
    assert (vectors.shape, np.linalg.norm(vectors[0])) == ((100, 32), pytest.approx(1))


def test_the_code_of_the_report_and_of_the_model_card_runs(finished, monkeypatch, capsys):
    monkeypatch.chdir(finished.folder)
    page = (finished.results / "report.html").read_text()
    (code,) = map(html.unescape, re.findall(r'<pre class="runner">(.*?)</pre>', page, re.DOTALL))
    card = (saved(finished) / "README.md").read_text().replace("MODEL", "results/models/d")
    for block in [code, *re.findall(r"```python\n(.*?)```", card, re.DOTALL)]:
        exec(block)
    assert re.findall("^short", capsys.readouterr().out, re.MULTILINE) == ["short"] * 3


def test_a_test_file_is_never_used_to_choose(project):
    save_table(project.folder / "test.csv", long_or_short(20, seed=2))
    assert project.due() == {"prepare_test: d", "export: d (cpu)"} | REPORT


@pytest.mark.slow
def test_a_requirement_changes_the_saved_model_and_loses_no_file_of_the_user(
    tmp_path, models, monkeypatch
):
    slow = Speed(rows_per_s=1, latency_ms=1000, peak_mib=1)  # so that no timing decides
    monkeypatch.setattr(EmbeddingCost, "speed", lambda _: slow)
    rows = [(text if i % 3 else f"{text} {label}", label) for i, (text, label) in enumerate(ROWS)]
    project = project_on(tmp_path, models, rows)
    project.execute()
    assert answer_of(project)["method"] == "frozen"
    (saved(project) / "notes.txt").write_text("Ours.")
    project.study(**project.given, requirements={"min_accuracy": 0.99})
    assert project.execute() == {"winner: d", "aggregate: tables and findings"}
    assert (saved(project) / "notes.txt").exists()
    project.study(**project.given, requirements={"min_accuracy": 0.6})
    assert "screen: d (cpu)" not in project.execute()
    assert (answer_of(project)["model"], Runner(saved(project)).engine) == ("TF-IDF", "tfidf")
    assert project.table("choices")[0]["training"] == "a linear SVM"
    assert [path.read_text() for path in project.results.glob("earlier/*/notes.txt")] == ["Ours."]
    with pytest.raises(UserError, match="gives no embeddings"):
        Runner(saved(project), task="embeddings")


def test_a_winner_that_was_moved_away_is_copied_again(project):
    saved(project).rename(project.top / "deployed")
    assert project.execute() == {"aggregate: tables and findings"}
    assert Runner(saved(project), device="cpu").labels == ["long", "short"]


def test_a_failed_job_leaves_the_earlier_winner_and_says_so(project):
    (project.folder / "gpt2" / "model.safetensors").write_bytes(b"damaged")
    others = {"screen": {"folds": 3, "models": "bert"}, "inference": {"models": "gpt2"}}
    project.study(**project.given | others | {"models": ["bert", "gpt2"]})
    project.execute(fails=True)
    assert answer_of(project)["saved_model"] is None
    assert (
        "still holds the winner of an earlier run" in (project.results / "summary.json").read_text()
    )
    assert Runner(project.results / "models" / "d", device="cpu").labels == ["long", "short"]


def test_a_frozen_encoder_is_never_served_with_shorter_rows_than_it_was_scored_on(project):
    inference = {"engines": "packed", "max_lengths": [4], "max_rows": 8, "repeats": 1}
    project.study(**project.given | {"inference": inference})
    project.execute()
    assert "max_length" not in answer_of(project)["code"]
    assert "export: d (cpu)" not in project.due()
    shutil.rmtree(next(project.results.glob("runs/*/export/*.model")))
    assert "export: d (cpu)" in project.due()


def test_shuffled_labels_give_nothing_was_learned_and_take_the_old_model_away(project):
    labels = random.Random(0).sample([label for _, label in ROWS], len(ROWS))
    save_table(project.folder / "train.csv", zip(dict(ROWS), labels, strict=False))
    project.study(**project.given, requirements={"min_accuracy": 0.3})
    project.execute(until="render")
    answer = answer_of(project)
    assert "nothing was learned" in answer["verdict"]
    assert [answer[key] for key in ("learned", "meets_requirements", "saved_model")] == [
        False,
        False,
        None,
    ]
    assert all(row["misses"] for row in project.table("choices"))
    assert not list((project.results / "models").iterdir())
    assert Runner(project.folder / answer["earlier_model"], device="cpu").labels == [
        "long",
        "short",
    ]
    assert answer["earlier_model"] in (project.results / "report.html").read_text()


def imbalanced_rows(source):
    if source == "imbalanced.csv":
        return [(row["text"], row["label"]) for row in read_csv(shared("labels/imbalanced.csv"))]
    rows, draw = labelled_rows(400), random.Random(0)
    return [
        (
            f"{text} {'w199' * (i % 20 == 0 or draw.random() < 0.04)}",
            ["ok", "complaint"][i % 20 == 0],
        )
        for i, (text, _) in enumerate(rows)
    ]


@pytest.mark.parametrize("source", ["made up", "imbalanced.csv"])
@pytest.mark.slow
def test_imbalanced_classes_never_give_a_winner_of_one_class(tmp_path, models, source):
    rows = imbalanced_rows(source)
    finetune = {"engines": ["packed"], "learning_rates": [3e-3], "epochs": [1], "save": True}
    project = project_on(
        tmp_path, models, rows, finetune=finetune, requirements={"min_accuracy": 0.9}
    )
    project.execute()
    answer, (collapsed,) = answer_of(project), project.table("finetune_summary")
    assert (float(collapsed["accuracy"]) > 0.94, collapsed["collapsed"]) == (True, "True")
    assert (answer["metric"], answer["method"] != "fine-tuned") == ("f1", True)
    assert project.table("saved")[0]["status"] == "skipped"
    if source == "imbalanced.csv" and not answer["learned"]:  # the tiny model knows no English
        assert (answer["meets_requirements"], answer["saved_model"]) == (False, None)
        return
    predictions = Runner(saved(project), device="cpu").predict([text for text, _ in rows])
    assert {label for label, _ in predictions} == {"ok", "complaint"}


@pytest.mark.parametrize("device", DEVICES)
def test_the_best_encoder_is_fine_tuned_from_its_head_and_timed(tmp_path, models, device):
    project = project_on(
        *(tmp_path, models, ROWS, TEST),
        device=device,
        screen={"holdout": True},
        finetune={"from_screen": 1, "minutes": 1, "save": True},
        inference={"from_screen": 1, "max_rows": 8, "repeats": 1},
    )
    shutil.rmtree(project.folder / "bert")
    prompt = {"prompts": {"task": "w7 w8 "}, "default_prompt_name": "task"}
    after = [dense(64, 16)]
    save_recipe(project.folder / "bert", ("mean", "max"), after, include_prompt=False, **prompt)
    project.execute(until="render")
    (fold,), (frozen,) = project.table("finetune"), project.table("screen")
    assert (fold["model"], fold["head"], fold["warmup"]) == ("bert", "probe", "0.1")
    assert (fold["learning_rate"], fold["epochs"], fold["held_out_rows"]) == ("0.0005", "10", "60")
    assert float(fold["accuracy"]) >= float(frozen["accuracy"]) - 0.05
    assert {row["model"] for row in project.table("inference")} == {"bert"}
    assert "Fine-tuning bert gives" in answer_of(project)["claims"]["Train"]["text"]
    assert accuracy_of_predict(project)[0] == float(project.table("test_scores")[0]["accuracy"])
    tuned = project.folder / project.table("saved")[0]["folder"]
    (kept,) = project.results.glob("runs/*/finetune/*.model/model.safetensors")
    assert (tuned / kept.name).read_bytes() == kept.read_bytes()  # it is not trained again
    assert project.table("saved")[0]["train_rows"] == fold["train_rows"] == "240"
    theirs = SentenceTransformer(str(tuned), device="cpu").encode(TEXTS)
    with pytest.raises(UserError, match="holds a saved classifier"):  # its outputs are no vectors
        Runner(tuned, task="embeddings")
    SavedClassifier(method="fine-tuned", labels=["long", "short"]).write(tuned)
    assert theirs == pytest.approx(Runner(tuned)(TEXTS), abs=1e-3)
    assert np.mean(theirs.argmax(1) == [label == "short" for _, label in TEST]) > 0.8


@pytest.mark.slow
def test_a_fine_tuned_winner_is_trained_on_all_rows_and_a_sample_is_called_one(tmp_path, models):
    finetune = PLAIN_TRAINING | {"max_rows": 200}
    project = project_on(tmp_path, models, ROWS, TEST, screen=None, finetune=finetune)
    project.execute()
    answer, (score,) = answer_of(project), project.table("test_scores")
    assert (answer["method"], score["train_rows"]) == ("fine-tuned", "300")
    assert any("a sample of 200 rows" in text for text in answer["claims"]["Train"]["warnings"])
    accuracy, rows = accuracy_of_predict(project)
    assert accuracy == float(score["accuracy"])
    classify = pipeline("text-classification", model=str(saved(project)), device="cpu")
    assert [each["label"] for each in classify(TEXTS)] == [row["predicted"] for row in rows]


@pytest.mark.parametrize(("minutes", "train_rows"), [(None, "300"), (1, "150")])
@pytest.mark.slow
def test_a_frozen_winner_gets_all_rows_unless_time_is_limited(project, minutes, train_rows):
    project.study(
        **project.given | {"screen": {"max_rows": 150, "minutes": minutes, "blend": False}}
    )
    project.execute()
    assert project.table("test_scores")[0]["train_rows"] == train_rows
    assert [row["train_rows"] for row in project.table("learning_curve")][-4:] == [
        *("15", "30", "60", "120")
    ]


@pytest.mark.slow
def test_a_candidate_that_cannot_be_downloaded_is_a_warning(project, monkeypatch):
    sources = {"here": "./bert", "no config": "owner/gone", "no weights": "./gpt2"}
    curated = [CuratedEncoder(name, source, False, "MIT", "") for name, source in sources.items()]
    pin_model, fetch, refused = lock.pin_model, ModelPin.fetch, {"gpt2"}

    def pinning(model, *known):
        if model.source == "owner/gone":
            raise UserError("The hub did not supply it.")
        return pin_model(model, *known)

    def fetching(pin, weights):
        if pin.folder.name in refused:
            raise DownloadError("The hub cannot be reached.")
        return fetch(pin, weights)

    monkeypatch.setattr(config, "curated_encoders", lambda _: curated)
    monkeypatch.setattr(lock, "pin_model", pinning)
    monkeypatch.setattr(ModelPin, "fetch", fetching)
    project.study(**project.given | {"models": None})
    project.execute(until="render")
    statuses = {row["model"]: row["status"] for row in project.table("screen")}
    assert statuses == {"here": "ok", "no config": "skipped", "no weights": "skipped"}
    summary = json.loads((project.results / "summary.json").read_text())
    assert sum("could not be downloaded" in each["text"] for each in summary["warnings"]) == 2
    assert (summary["complete"], answer_of(project)["model"]) == (True, "here")
    assert "only if a model whose download failed" in project.explained()
    assert project.execute() == {"aggregate: tables and findings"}  # nothing is measured again
    refused.clear()
    assert "screen: d (cpu)" in project.execute()
    assert "skipped" not in {
        r["status"] for r in project.table("screen") if r["model"] != "no config"
    }
    assert project.due() == {"render: the report"}


def test_a_cluster_gets_each_candidates_recipe_and_every_machine_the_finalist(project, monkeypatch):
    shutil.rmtree(project.folder / "gpt2")
    save_recipe(project.folder / "gpt2")
    machines = [{"name": "small"}, {"name": "large", "device": "cuda"}]
    inference = {"from_screen": 1}
    project.study(
        **project.given | {"models": "gpt2", "machines": machines, "inference": inference}
    )
    monkeypatch.chdir(project.folder)
    jobs, fetched = list(planned(Launch(cluster=True)).plan.jobs.values()), []
    monkeypatch.setattr(ModelPin, "fetch", lambda pin, weights: fetched.append(pin.follows_recipe))
    fetch_models(jobs)
    assert fetched == [True]
    timed = [(job.step.name, job.spec.target.machine) for job in jobs if job.spec.target]
    assert timed == [
        ("screen", "large"),
        ("inference", "small"),
        ("inference", "large"),
        ("export", "large"),
    ]


@pytest.mark.parametrize("name", ["../x", "a/b", "..", ".hidden", "-rf", "$(x)", "a\nb", "好" * 99])
def test_a_datasets_name_stays_one_folder(name):
    folder = model_folder(name)
    assert (folder.parent.as_posix(), folder.name[0] in ".-") == ("results/models", False)
    assert len(folder.name.encode()) < 255
    assert folder != model_folder(folder.name.rpartition("-")[0])
    assert model_folder("fake news, 2.0").name == "fake news, 2.0"


@pytest.mark.slow
def test_a_fine_tuned_model_is_blended_on_the_rows_that_the_screen_chose(
    tmp_path, models, monkeypatch
):
    """Half of the rows have a word that tells their label, and the others only their length."""
    monkeypatch.setattr(Sizing, "_affordable", lambda *_: 640)
    rows = long_or_short(700)
    rows = [(f"{rows[i - 1][0]} {y}word" if i % 4 < 2 else x, y) for i, (x, y) in enumerate(rows)]
    screen = {"minutes": 60, "max_rows": "auto", "folds": 2}
    project = project_on(tmp_path, models, rows, TEST, screen=screen, finetune=PLAIN_TRAINING)
    every = Blending.__init__

    def without_heads(self, corpus, members, *more):
        every(self, corpus, [m for m in members if m.method in ("tfidf", "fine-tuned")], *more)

    monkeypatch.setattr(Blending, "__init__", without_heads)
    project.execute(until="render", pdf=False)
    answer = answer_of(project)
    assert (answer["model"], answer["values"]["accuracy"] > 0.8) == (
        "fine-tuned bert + TF-IDF",
        True,
    )
    assert len(project.table("predictions")) == int(project.table("screen")[0]["rows"]) == 640
    assert float(project.table("test_scores")[0]["accuracy"]) == accuracy_of_predict(project)[0]
