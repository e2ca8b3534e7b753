"""The threshold, the suspect rows and the learning curve, on records whose answers are known."""

import pytest

from transformerbench.checkpoints.source import ModelPin
from transformerbench.classify.evaluation import Blend, Blends, Evaluation, Fold, Member, Speed
from transformerbench.classify.finalists import Screened, ScreenedModel
from transformerbench.data.classes import ClassSize, LabelCounts
from transformerbench.tasks.kinds import metric_for

ROWS = 1000
TRUTH = [0, 1] * (ROWS // 2)


def fold(wrong, train_rows=800, confidence=()):
    predicted = [label ^ (row in wrong) for row, label in enumerate(TRUTH)]
    rows = {"held_out": range(ROWS), "clusters": range(ROWS), "truth": TRUTH}
    return Fold(
        **rows, predicted=predicted, confidence=confidence, train_rows=train_rows, train_seconds=2
    )


def answered(run, wrong_on_half=range(100), **study):
    """Of 800 sure rows, 8 are wrong. So are 12 of 100 fairly sure ones, and 60 of 100 unsure."""
    wrong = {*range(8), *range(800, 812), *range(900, 960)}
    confidence = [0.99] * 800 + [0.8] * 100 + [0.55] * 100
    run.floors(
        [fold(wrong, confidence=confidence)],
        texts={3: "the fourth text"},
        labelled_rows=1800,
        speed=Speed(rows_per_s=900, latency_ms=0.5, peak_mib=100),
        curve=[[fold(wrong | set(wrong_on_half), 400)]],
    )
    run.study = study
    tables = run.finish()
    (answer,) = run.aggregated.summary.answers
    return tables, answer, {claim.topic: claim.text for claim in answer.claims}


@pytest.mark.parametrize(
    ("target", "coverage", "accuracy"),
    [(0.9, 0.9, 880 / 900), (0.97, 0.9, 880 / 900), (0.985, 0.8, 0.99), (0.995, None, None)],
)
def test_the_threshold_answers_the_most_rows_that_reach_the_target(run, target, coverage, accuracy):
    tables, _, claims = answered(run, target_accuracy=target)
    assert [row["coverage"] for row in tables["thresholds"]] == [1, 0.9, 0.8]
    chosen = [(row["coverage"], row["accuracy"]) for row in tables["thresholds"] if row["chosen"]]
    assert chosen == ([(coverage, accuracy)] if coverage else [])
    assert ("No threshold" in claims["Unsure rows"]) == (not coverage)


def test_only_disagreements_of_the_usual_confidence_are_suspects(run):
    tables, _, _ = answered(run)
    suspects = tables["mislabelled"]
    assert [row["row"] for row in suspects] == [*range(1, 9)]
    assert [suspects[3][key] for key in ("label", "predicted", "text")] == [
        *("y", "x", "the fourth text")
    ]
    assert suspects[0]["confidence"] == pytest.approx(0.99, abs=0.01)


@pytest.mark.parametrize(
    ("wrong_on_half", "finding", "gain"),
    [(range(48), "would help", "+4.00"), (range(9), "would add little", "+0.100")],
)
def test_the_last_doubling_says_whether_more_labels_would_help(run, wrong_on_half, finding, gain):
    tables, _, claims = answered(run, wrong_on_half)
    assert claims["More labels"].startswith(f"More labels {finding}.")
    assert f"from 400 to 800 training rows gave {gain} points" in claims["More labels"]
    assert [row["train_rows"] for row in tables["learning_curve"]] == [400, 800]


def test_tfidf_is_a_choice_with_its_own_time_and_scores_by_class(run):
    tables, answer, _ = answered(run, price_per_hour=3600)
    known = {"accuracy": 0.92, "seconds": 2 * 1800 / 800 + 2, "cost": 6.5, "latency_ms": 0.5}
    assert {key: answer.values[key] for key in known} == pytest.approx(known)
    assert answer.verdict == (
        "Use a simple word-count model (TF-IDF) with a person for the unsure rows: it answers "
        "90.0% of unseen texts by itself, and should get about 97% of those right."
    )
    assert [(row["label"], row["rows"], row["recall"]) for row in tables["winner_classes"]] == [
        ("x", 500, 0.92),
        ("y", 500, 0.92),
    ]


@pytest.mark.parametrize(("metric", "winner"), [("auto", "finds"), ("accuracy", "misses")])
def test_imbalanced_classes_are_ranked_by_f1_unless_the_study_says_otherwise(run, metric, winner):
    truth = [0] * 950 + [1] * 50
    models = {"one class": 0, "misses": 15, "finds": 100}
    for model, complaints in models.items():
        for number in (1, 2):
            run.fold(number, truth, [0] * (1000 - complaints) + [1] * complaints, model)
    sizes = {"x": ClassSize(950, 950), "y": ClassSize(50, 50)}
    run.metrics = {"d": metric_for(metric, LabelCounts("class", 1000, 2, sizes))}
    tables = run.finish()
    assert [row["model"] for row in tables["finetune_summary"] if row["best"]] == [winner]
    assert [row["model"] for row in tables["choices"]] == [
        *sorted(["finds", "misses"], key=winner.__ne__)
    ]


def test_with_no_dominant_class_the_verdict_gives_the_accuracy(run):
    truth = [row % 100 for row in range(ROWS)]
    rows = {"held_out": range(ROWS), "clusters": range(ROWS), "train_rows": 9, "train_seconds": 1}
    predicted = [(label + (row < 100)) % 100 for row, label in enumerate(truth)]
    found = Fold(**rows, truth=truth, predicted=predicted, confidence=[0.9] * ROWS)
    run.floors([found], [f"c{number}" for number in range(100)], labelled_rows=9)
    run.study, run.metrics = {"target_accuracy": 0.85}, {"d": "f1"}
    run.finish()
    (answer,), (headline,) = run.aggregated.summary.answers, run.aggregated.headlines.values()
    assert "labels 90.0% of unseen texts correctly, against 1.00%" in answer.verdict
    assert headline.figures[0].value == "90.0%"
    assert headline.figures[0].caption == "accuracy, against 1.00% for one fixed answer"


def test_a_class_that_is_mostly_missed_is_a_warning_and_not_mislabelled(run):
    truth, predicted = [0] * 950 + [1] * 50, [0] * 985 + [1] * 15
    rows = {"held_out": range(ROWS), "clusters": range(ROWS), "train_rows": 9, "train_seconds": 1}
    missing = Fold(**rows, truth=truth, predicted=predicted, confidence=[0.9] * ROWS)
    run.floors([missing], ["ok", "bad"], labelled_rows=9)
    run.study, run.metrics = {"target_accuracy": 0.955}, {"d": "f1"}
    assert run.finish()["mislabelled"] == []
    (answer,) = run.aggregated.summary.answers
    assert "scores 0.722 out of 1 (macro F1), against 0.487" in answer.verdict
    warnings = {claim.topic: claim.warnings for claim in answer.claims}
    assert warnings["Train"][0].startswith("it finds only 30.0% of “bad”")
    assert any(text.startswith("It finds only 30.0% of “bad”.") for text in answer.warnings)
    assert "only 30.0% of the answered rows of “bad”" in warnings["Unsure rows"][0]


@pytest.mark.parametrize(
    ("wrong", "method"),
    [(range(50, 145), "frozen"), (range(92), "fine-tuned"), (range(50, 135), "fine-tuned")],
    ids=["a small lead by luck", "a small lead that is shown", "a lead of over a point"],
)
def test_fine_tuning_must_earn_its_place_against_a_frozen_encoder(run, wrong, method):
    pin = ModelPin(repository="a", folder=None, revision="r", random_weights=False)
    speed = Speed(rows_per_s=1, latency_ms=1, peak_mib=1)
    named = {"method": "frozen", "model": "a", "training": "frozen", "classes": ["x", "y"]}
    own = Evaluation(**named, labelled_rows=ROWS, speed=speed, folds=[fold(range(100))])
    screened = Screened(rows=ROWS, models=[ScreenedModel(name="a", pin=pin, evaluation=own)])
    run.add("screen", screened, None)
    run.fold(1, TRUTH, fold(wrong).predicted)
    assert run.finish()["choices"][0]["method"] == method


@pytest.mark.parametrize("shown", [True, False])
def test_a_report_can_leave_out_the_users_rows(run, shown):
    tables, _, _ = answered(run, show_texts=shown)
    assert ("the fourth text" in run.html) == shown
    assert tables["mislabelled"][3]["text"] == "the fourth text"


@pytest.mark.parametrize(
    ("is_preferred", "wrong", "winner"),
    [(True, 105, "blend"), (True, 125, "tfidf"), (False, 105, "tfidf"), (False, 95, "tfidf")],
)
def test_the_preferred_blend_wins_unless_it_is_clearly_behind(run, is_preferred, wrong, winner):
    """TF-IDF has 100 other rows wrong, and is far faster."""
    run.floors([fold(range(500, 600))])
    members = [Member(method="tfidf", model=name, weight=1) for name in "ab"]
    blend = Evaluation(
        method="blend",
        model="a + b",
        training="blended",
        classes=["x", "y"],
        labelled_rows=50,
        folds=[fold(range(wrong))],
        speed=Speed(rows_per_s=1, latency_ms=10, peak_mib=1),
        blend=Blend(members=members, bias=[0, 0]),
        is_preferred=is_preferred,
    )
    run.add("blend", Blends(evaluations=[blend], machine="m", device="cpu"), None, device=None)
    run.finish()
    assert run.aggregated.summary.answers[0].method == winner
