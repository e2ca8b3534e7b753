"""Page one's three verdicts, and the one set of rows that its figures come from."""

from pathlib import Path

import pytest

from transformerbench.classify import records
from transformerbench.classify.evaluation import Fold, Speed
from transformerbench.classify.leads import Lead

ROWS = 1000
TRUTH = [0, 1] * (ROWS // 2)


def held_out(run, wrong, confidence, truth=TRUTH, labelled_rows=9, **study):
    predicted = [label ^ (row in wrong) for row, label in enumerate(truth)]
    rows = {"held_out": range(ROWS), "clusters": range(ROWS), "train_rows": 9, "train_seconds": 1}
    fold = Fold(**rows, truth=truth, predicted=predicted, confidence=confidence)
    run.floors([fold], labelled_rows=labelled_rows)
    run.study = {"datasets": [{"name": "d", "label": "team"}], **study}


def saved(run, source, *groups, none_label=None):
    """A group is its rows, their label, prediction and confidence, and whether they are seen."""
    rows = [group[1:] for group in groups for _ in range(group[0])]
    truth, predicted, confidence, seen = zip(*rows, strict=True)
    given = records.TestPredictions(
        labels=["x", "y", "other"],
        truth=truth,
        predicted=predicted,
        confidence=confidence,
        seen=seen,
        clusters=range(len(rows)),
        none_label=none_label,
    )
    sizes = {"train_rows": 9, "held_out_rows": ROWS, "scores": {}, "baseline_scores": {}}
    winner = records.Winner(
        method="tfidf",
        model="TF-IDF",
        metric="accuracy",
        **sizes,
        target_accuracy=0.97,
        threshold=0.8,
    )
    result = records.Exported(
        winner=winner, folder=Path("m"), classes=["x", "y"], **{source: given}
    )
    run.add("export", result, None)


def answer_of(run):
    run.tables = run.finish()
    (answer,) = run.aggregated.summary.answers
    return answer, run.aggregated.headlines["d"]


@pytest.mark.parametrize(
    ("wrong", "sure", "study", "decision", "words"),
    [
        (20, 0, {}, "use", "it labels 98.0% of unseen texts correctly"),
        (
            100,
            700,
            {},
            "review",
            "it answers 70.0% of unseen texts by itself, and should get about 97%",
        ),
        (400, 50, {}, "stop", "60.0% of unseen texts correctly, and only 5.00% of them are sure"),
        (400, 50, {"requirements": {"min_accuracy": 0.55}}, "use", "it labels 60.0%"),
    ],
)
def test_the_verdict_goes_by_the_target(run, wrong, sure, study, decision, words):
    held_out(run, range(ROWS - wrong, ROWS), [0.99] * sure + [0.7] * (ROWS - sure), **study)
    answer, _ = answer_of(run)
    assert (answer.decision, bool(answer.next_step)) == (decision, decision == "stop")
    assert words in answer.verdict
    assert f'class="verdict {decision}"' in run.html and "d: predicting “team”" in run.html
    assert ("texts like the training rows" in (answer.scope or "")) == (decision != "stop")


def test_the_verdict_says_when_the_folds_had_only_a_sample_of_the_rows(run):
    held_out(run, range(20), [0.9] * ROWS, labelled_rows=50 * ROWS)
    verdict = answer_of(run)[0].verdict
    assert "98.0% of unseen texts (when trained on a sample) correctly" in verdict


def test_it_says_how_many_real_rows_would_check_the_promise(run):
    held_out(run, range(900, ROWS), [0.99] * 500 + [0.7] * 500)
    assert "250 real rows" in answer_of(run)[0].scope  # 1.96² × 0.97 / 0.03, of which half answered


def test_an_accuracy_below_the_constant_answers_is_not_deployed(run):
    held_out(run, range(80), [0.9] * ROWS, [0] * 950 + [1] * 50, target_accuracy=0.9)
    run.metrics = {"d": "f1"}
    answer, _ = answer_of(run)
    assert answer.decision == "stop" and "min_recall" in answer.next_step
    assert "92.0% of unseen texts correctly, against 95.0% for always answering" in answer.verdict


def test_a_required_recall_moves_the_cut_off_and_every_score_with_it(run):
    """A fifth of "y" has a probability of 0.4, as does a tenth of "x"."""
    doubtful = {*range(1, 200, 2), *range(0, 100, 2)}
    confidence = [0.6 if row in doubtful else 0.9 for row in range(ROWS)]
    held_out(run, range(1, 200, 2), confidence, requirements={"min_recall": 0.95})
    answer, _ = answer_of(run)
    known = {"recall_binary": 1, "precision_binary": 10 / 11, "accuracy": 0.95, "roc_auc": 0.99}
    assert {key: answer.values[key] for key in known} == pytest.approx(known)
    assert (answer.decision, answer.meets_requirements) == ("use", True)
    assert "finds 100% of “y” in unseen texts, and is right in 90.9%" in answer.verdict


def test_a_recall_that_only_one_answer_for_all_rows_reaches_is_not_deployed(run):
    held_out(run, range(1, 300, 2), [0.9] * ROWS, requirements={"min_recall": 0.95})
    assert "is no better than chance" in answer_of(run)[0].verdict


def test_a_few_right_rows_do_not_make_up_for_the_held_out_ones(run):
    held_out(run, range(400), [0.9] * ROWS, requirements={"min_accuracy": 0.9})
    saved(run, "validation", (3, 0, 0, 0.9, False), (3, 1, 1, 0.9, False))
    assert "accuracy 60.0% (minimum 90.0%)" in answer_of(run)[0].verdict


def test_an_out_of_scope_row_that_is_taken_for_positive_lowers_the_precision(run):
    held_out(run, range(10), [0.9] * ROWS)
    in_scope = (70, 0, 0, 0.9, False), (70, 1, 1, 0.9, False)
    saved(run, "test", *in_scope, (70, 2, 1, 0.1, False), none_label=2)
    answer, _ = answer_of(run)
    scores = answer.scores["accuracy"], answer.scores["precision_binary"]
    assert (answer.scored_on, scores) == ("test", (1, 0.5))


def test_all_of_page_one_is_from_the_test_rows_that_were_not_trained_on(run):
    held_out(run, range(10), [0.9] * ROWS)
    new = (100, 0, 0, 0.9, False), (60, 1, 1, 0.9, False), (40, 1, 0, 0.6, False)
    saved(run, "test", *new, (300, 1, 1, 0.9, True))
    answer, headline = answer_of(run)
    assert "answers 80.0% of the test file's new texts by itself, and gets 100%" in answer.verdict
    figure, (point,) = headline.figures[0], headline.chart.points
    assert (figure.value, figure.caption) == (
        "80.0%",
        "accuracy, against 50.0% for one fixed answer",
    )
    assert (point.quality, headline.chart.baseline) == (0.8, 0.5)
    assert any("from 73.9% to 85.0%" in warning for warning in answer.warnings)


def test_a_promise_that_fails_on_the_test_file_gives_way_to_the_measured_figure(run):
    held_out(run, range(10), [0.9] * ROWS)
    in_scope = (70, 0, 0, 0.9, False), (70, 1, 1, 0.9, False)
    saved(run, "test", *in_scope, (60, 2, 0, 0.9, False), (50, 2, 0, 0.1, False), none_label=2)
    answer, headline = answer_of(run)
    assert answer.decision == "stop" and "validation" in answer.next_step
    assert "only 70.0% of the test file right" in answer.verdict
    assert headline.figures[0].value == "100%" and "the 56% in scope" in headline.figures[0].caption
    (row,) = run.tables["test_scores"]
    counts = [row[key] for key in ("out_of_scope_rows", "out_of_scope_answered")]
    assert (counts, row["unknown_label_rows"]) == ([110, 60], 0)
    claims = {claim.topic: claim.text for claim in answer.claims}
    assert (
        "70.0% of those are right" in claims["Unsure rows"] and "97%" not in claims["Unsure rows"]
    )
    assert "spelling" not in run.html


def test_a_minimum_is_checked_on_page_ones_rows(run):
    held_out(run, range(10), [0.9] * ROWS, requirements={"min_accuracy": 0.9})
    saved(run, "test", (100, 0, 0, 0.9, False), (60, 1, 1, 0.9, False), (40, 1, 0, 0.6, False))
    answer, _ = answer_of(run)
    assert (answer.decision, answer.meets_requirements) == ("stop", False)
    assert "accuracy 80.0% (minimum 90.0%)" in answer.verdict


def test_a_validation_file_promises_the_target_and_not_its_own_flattered_figure(run):
    held_out(run, range(10), [0.9] * ROWS)
    in_scope = (70, 0, 0, 0.9, False), (70, 1, 1, 0.9, False)
    saved(run, "validation", *in_scope, (60, 2, 0, 0.1, False), none_label=2)
    answer, _ = answer_of(run)
    assert (answer.decision, answer.scope) == ("review", None)
    assert "70.0% of the validation file by itself, and should get about 97%" in answer.verdict
    assert [row["coverage"] for row in run.tables["thresholds"]] == [1, 0.7]


@pytest.mark.parametrize(
    ("low", "p", "times", "gives_way"),
    [(-0.02, 0.5, 13, True), (-0.02, 0.5, 1.1, False), (0.001, 0.01, 13, False)],
)
def test_a_costlier_choice_must_be_shown_to_be_better(low, p, times, gives_way):
    assert Lead(0.006, low, 0.012 - low, p, p).gives_way(times) == gives_way


def test_beside_the_test_score_the_chart_has_the_unbeaten_choices_on_held_out_rows(run):
    held_out(run, range(10), [0.9] * ROWS)
    for name, wrong, rate in [("quick", 100, 4000), ("slow", 50, 500), ("quickest", 200, 9000)]:
        predicted = [label ^ (row < wrong) for row, label in enumerate(TRUTH)]
        fold = Fold(
            held_out=range(ROWS),
            clusters=range(ROWS),
            train_rows=9,
            truth=TRUTH,
            predicted=predicted,
        )
        speed = Speed(rows_per_s=rate, latency_ms=1, peak_mib=1)
        run.floors([fold], labelled_rows=9, model=name, speed=speed)
    saved(run, "test", (100, 0, 0, 0.9, False), (100, 1, 1, 0.9, False))
    chart = answer_of(run)[1].chart
    assert [(point.label, point.quality, point.expense) for point in chart.held_out] == [
        ("quickest", 1 - 200 / ROWS, 1e6 / 9000),
        ("quick", 1 - 100 / ROWS, 250),
        ("TF-IDF", 1 - 10 / ROWS, 1000),
    ]
    assert ([point.quality for point in chart.points], "Grey" in chart.caption) == ([1], True)
