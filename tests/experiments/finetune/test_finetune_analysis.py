"""Fine-tuning's tables and findings, from records whose answers are known."""

import pytest

from transformerbench.classify.evaluation import Fold


def test_fold_metrics_are_macro_averages_and_pooling_weights_rows(run):
    run.fold(1, [0, 0, 0, 1, 1, 2], [0, 0, 1, 1, 1, 0], loss=1, course={"train_seconds": 10})
    run.fold(2, [0, 1, 2], [0, 1, 2], loss=4, course={"train_seconds": 40})
    tables = run.finish()
    first, (pooled,) = tables["finetune"][0], tables["finetune_summary"]
    scores = [first[key] for key in ("accuracy", "precision", "recall", "f1")]
    assert scores == pytest.approx([4 / 6, (2 / 3 + 2 / 3) / 3, (2 / 3 + 1) / 3, (2 / 3 + 0.8) / 3])
    keys = ["accuracy", "majority_share", "loss", "train_seconds", "held_out_rows"]
    assert [pooled[key] for key in keys] == pytest.approx([7 / 9, 4 / 9, 2, 20, 9])
    assert first["tokens_per_s"] == 6
    assert "77.8% accuracy (45.3% to 93.7%)" in run.findings
    assert "sample of 9 of the 50 labelled rows" in run.findings


def test_a_configuration_with_a_lost_fold_gets_no_score(run):
    run.fold(1, [0, 1], [0, 1])
    run.fold(2, [0, 1], [], status="out_of_memory", reason="full")
    (pooled,) = run.finish()["finetune_summary"]
    assert (pooled["status"], pooled["accuracy"], run.findings) == ("out_of_memory", None, "")
    assert (
        "ran out of memory for a on d (cpu, padded, batch 8, rate 5e-05, epochs 1)" in run.warnings
    )


def test_a_model_that_learnt_nothing_is_not_praised(run):
    truth = [0, 0, 0, 1] * 9
    for number in (1, 2):
        run.fold(number, truth, [0] * 36, course={"step_losses": [1, 2, 3, 4, 5]})
    baseline = Fold(
        held_out=[],
        truth=truth,
        clusters=range(36),
        predicted=[0] * 36,
        train_rows=5,
        train_seconds=1,
    )
    run.floors([baseline] * 2, ["x", "y", "z"], speed=None)
    run.metrics = {"d": "f1"}
    run.finish()
    assert "scored about the same as the majority class baseline (macro F1 0.429)" in run.findings
    assert "gave every row the same answer" in run.warnings
    assert "(diverged)" in run.html
    assert not run.aggregated.tables["finetune_summary"].records()[0]["efficient"]


def test_configurations_are_tested_and_called_efficient_by_the_metric_that_ranks_them(run):
    truth, run.metrics = [0] * 950 + [1] * 50, {"d": "f1"}
    for model, rare, seconds in (("accurate", 15, 1), ("balanced", 100, 2)):
        for number in (1, 2):
            predicted = [0] * (1000 - rare) + [1] * rare
            run.fold(number, truth, predicted, model, {"train_seconds": seconds})
    tables = run.finish()
    (test,) = tables["finetune_tests"]
    f1s = (1900 / 1935 + 30 / 65) / 2, (1800 / 1850 + 100 / 150) / 2
    assert (test["metric"], test["difference"]) == ("f1", pytest.approx(f1s[1] - f1s[0]))
    assert [row["efficient"] for row in tables["finetune_summary"]] == [True, True]


def test_truncated_rows_and_a_class_that_was_never_seen_are_flagged(run):
    for model, truncated in (("a", 2), ("b", 0)):
        for number in (1, 2):
            run.fold(number, [0, 1], [0, 1], model, cut_rows=truncated, unseen=["z"])
            run.entries[-1].settings["max_length"] = 16
    run.finish()
    for text in (
        "a on d, a length of 16 truncates 40.0%",
        "b on d, a length of 16 has no effect",
        "'z' of d",
    ):
        assert text in run.warnings


def test_configurations_are_tested_fold_by_fold_and_the_efficient_are_marked(run):
    truth = [0, 1] * 500
    wrong = {
        "a": [50, 60, 40, 55, 45],
        "b": [250, 280, 230, 260, 240],
        "c": [40, 90, 30, 70, 45],
        "d": [50, 60, 40, 55, 46],
    }
    for (model, counts), seconds in zip(wrong.items(), [30, 10, 20, 40], strict=True):
        for number, count in enumerate(counts, 1):
            predicted = [1 - label if i < count else label for i, label in enumerate(truth)]
            given = {
                "classes": ["x", "y"],
                "train_rows": 4000,
                "course": {"train_seconds": seconds},
            }
            run.fold(number, truth, predicted, model, folds=5, **given)
    tables = run.finish()
    tests = tables["finetune_tests"]
    assert [row["verdict"] for row in tests] == ["better", "not enough evidence", "tie"]
    # The leads over b are 20, 22, 19, 20.5 and 19.5 points, whose variance is 1.325.
    margin = 2.7764 * (1.325 * (1 / 5 + 1 / 4)) ** 0.5
    assert [100 * tests[0][key] for key in ("difference", "difference_low")] == pytest.approx(
        [20.2, 20.2 - margin], abs=1e-3
    )
    assert tests[0]["p_adjusted"] == pytest.approx(3 * tests[0]["p"])
    best = tables["finetune_summary"][0]
    assert best["accuracy_mean_high"] == pytest.approx(
        0.95 + 2.7764 * (62.5e-6 * 0.45) ** 0.5, abs=1e-5
    )
    assert [row["efficient"] for row in tables["finetune_summary"]] == [True, True, True, False]
    assert [row["rows"] for row in tables["confusion"][:4]] == [2374, 126, 124, 2376]
    assert (best["positive"], best["recall_binary"], best["precision_binary"]) == (
        "y",
        2376 / 2500,
        2376 / 2502,
    )
    assert [row["recall"] for row in tables["class_scores"][:2]] == [2374 / 2500, 2376 / 2500]
    assert (
        "optimistic estimate. It is shown to beat 1 of the others. The quickest that is not "
        "shown to be worse is c" in run.findings
    )
    assert '<td class="best">▲&nbsp;95.0%' in run.html
    assert '<td class="worst">▽&nbsp;74.8%' in run.html


def test_a_long_loss_curve_is_the_mean_of_each_window(run):
    course = {"step_losses": list(range(80, 0, -1)), "held_out_losses": [0.5]}
    for number in (1, 2):
        run.fold(number, [0, 1], [0, 1], train_rows=640, course=course)
    points = [(r["split"], r["epoch"], r["loss"]) for r in run.finish()["curves"] if r["fold"] == 1]
    assert (points[0], *points[-2:]) == (
        ("train", 0.025, 79.5),
        ("train", 1, 1.5),
        ("held_out", 1, 0.5),
    )
