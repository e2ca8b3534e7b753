"""The `serving` section in a whole study, with real processes."""

import contextlib
import json

import numpy as np
import pytest

from project import STUDY, Project
from transformerbench.api import Runner
from transformerbench.errors import UserError
from transformerbench.experiments.serving import run, search

# The limit is so generous that the tests hold on any machine.
SERVING = {"requests_per_second": 5, "p99_ms": 60_000, "seconds": 0.02, "batch_sizes": [4]}
SERVING |= {"waits_ms": [0], "gpus": ["T4"]}
ONLY = {"profile": None, "finetune": None, "inference": None, "datasets": STUDY["datasets"][:1]}


@pytest.fixture(autouse=True)
def few_trials(monkeypatch):
    monkeypatch.setattr(run, "CURVE_SHARES", (0.8,))
    monkeypatch.setattr(run, "CONFIRMING_TIMES", 1)
    monkeypatch.setattr(search, "CONFIRMATIONS", 2)


def steps(titles):
    return sorted(title.partition(":")[0] for title in titles)


def handed_over(project, row):
    names = {}
    with contextlib.chdir(project.folder):
        exec(row["code"], names)
    return names["batcher"]


@pytest.mark.slow
def test_each_model_is_served_as_recommended_and_only_a_new_limit_measures_again(tmp_path, models):
    inference = {"engines": ["sorted"], "max_rows": 4, "repeats": 1}
    study = ONLY | {"threads": 2, "inference": inference, "serving": SERVING}
    project = Project.create(tmp_path, models, **study)
    project.execute()
    measured, predicted = project.table("capacity")
    assert (measured["source"], measured["engine"], measured["replicas"]) == (
        "measured",
        "sorted",
        "1",
    )
    assert (predicted["source"], predicted["target"]) == ("predicted", "T4")
    rates = [float(predicted[f"requests_per_second{end}"]) for end in ("_low", "", "_high")]
    assert 0 < rates[0] < rates[1] < rates[2]
    (highest, _) = (row for row in project.table("serving_trials") if row["stage"] == "highest")
    assert highest["requests_per_second"] == measured["requests_per_second"]
    assert int(measured["processes"]) * int(measured["threads"]) == 2
    with handed_over(project, measured) as batcher:
        found = batcher.submit("good").result()
    np.testing.assert_allclose(found, Runner(models["bert"])(["good"])[0], atol=1e-5)

    def due(serving=(), **changes):
        project.study(**study | changes | {"serving": SERVING | dict(serving)})
        return [step for step in steps(project.due()) if step in ("serving", "replay")]

    assert due({"requests_per_second": 900, "headroom": "30%"}) == []
    assert due({"gpus": ["L4"]}) == ["replay"]
    assert due({"p99_ms": 50}) == ["replay", "serving"]
    assert due(models=["bert", "gpt2"]) == ["replay", "serving"]
    # A price could change the recommended setting, so only a run shows that the trials are kept.
    due({"gpus": [{"name": "T4", "price_per_hour": 1}]})
    project.execute()
    again, priced = project.table("capacity")
    assert (again["requests_per_second"], again["p99_ms"]) == (
        measured["requests_per_second"],
        measured["p99_ms"],
    )
    assert float(priced["cost_per_million"]) == pytest.approx(1e6 / 5 / 3600)


@pytest.mark.slow
@pytest.mark.parametrize("blend", [False, True])
def test_the_saved_classifier_is_served_in_place_of_the_models(tmp_path, models, blend):
    screen = {"folds": 2, "blend": blend, "models": "bert"}
    project = Project.create(tmp_path, models, **ONLY, screen=screen, serving=SERVING)
    project.execute()
    (answer,) = json.loads((project.results / "summary.json").read_text())["answers"]
    row, *predicted = project.table("capacity")
    assert row["model"] == answer["model"] == ("bert + TF-IDF" if blend else "TF-IDF")
    assert [each["status"] for each in predicted] == ["ok"] * blend
    assert answer["claims"][-1]["text"].startswith("This machine is enough")
    with handed_over(project, row) as batcher:
        assert batcher.submit("good").result().label in ("no", "yes")


@pytest.mark.slow
def test_a_limit_that_no_text_meets_gives_no_rate(tmp_path, models):
    project = Project.create(tmp_path, models, **ONLY, serving=SERVING | {"p99_ms": 0.001})
    project.execute()
    assert [row["requests_per_second"] for row in project.table("capacity")] == ["0", "0"]
    assert "Nothing that was tried serves" in (project.results / "summary.json").read_text()


def test_a_study_with_nothing_to_serve_says_so(tmp_path, models):
    project = Project.create(tmp_path, models, **ONLY, models=None, serving=SERVING)
    with pytest.raises(UserError, match="nothing to serve on 'one'"):
        project.due()
