"""The answer for a number, from records whose scores are known."""

import pytest

from made_up import Run
from transformerbench.jobs.manifest import Manifest

TRUTH = [float(value) for value in range(2000, 2040)]


@pytest.fixture
def run(here, monkeypatch):
    """`exact` has the order right but is 10 too high, and `close` is 3 off either way."""
    monkeypatch.setattr(Manifest, "label_kind", lambda *_: "number")
    made = Run()
    for fold in (1, 2):
        made.fold(fold, TRUTH, [value + 10 for value in TRUTH], "exact", classes=[])
        close = [value + 3 * (-1) ** int(value) for value in TRUTH]
        made.fold(fold, TRUTH, close, "close", classes=[])
    return made


@pytest.mark.parametrize(
    ("metric", "requirements", "winner"),
    [
        ("spearman", {}, "exact"),
        ("r2", {}, "close"),
        ("spearman", {"max_rmse": 5, "min_accuracy": 0.9}, "close"),
        ("r2", {"min_spearman": 0.99}, "exact"),
    ],
)
def test_the_metric_and_the_requirements_decide(run, metric, requirements, winner):
    run.study, run.metrics = {"requirements": requirements}, {"d": metric}
    rmse = {row["model"]: row["rmse"] for row in run.finish()["choices"]}
    (answer,) = run.aggregated.summary.answers
    assert (answer.model, answer.meets_requirements) == (winner, bool(requirements) or None)
    assert rmse == pytest.approx({"exact": 10, "close": 3})
    assert "against 11.5 for always answering 2,019.5." in answer.verdict
