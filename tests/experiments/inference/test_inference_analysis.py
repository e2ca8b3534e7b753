"""Inference's tables and findings, from records whose answers are known."""

import pytest

from made_up import PLAIN
from tiny import read_csv
from transformerbench.storage.files import TABLES


def test_inference_figures_follow_from_the_samples(run):
    # The processes' medians are 2 and 8 for padded, and a quarter of that for packed.
    run.inference("a", padded=[[1, 2, 90], [8]], packed=[[0.5], [2]])
    tables = run.finish()
    padded, packed = tables["inference"]
    keys = ["seconds", "rows_per_s", "tokens_per_s", "padding_share", "estimated_file_seconds"]
    assert [padded[key] for key in keys] == pytest.approx([4, 2.5, 25, 0.75, 4 * 30])
    assert [packed[key] for key in keys] == pytest.approx([1, 10, 100, 0, 120])
    assert packed["seconds_high"] == pytest.approx(2**12.7062, rel=1e-4)
    assert [(c["speedup"], c["verdict"]) for c in tables["comparisons"]] == [
        (pytest.approx(4), "faster")
    ]
    assert "a ran at 10.0 rows/s" in run.all_findings
    assert (
        "seeded sample of 10 rows, all 1,000 would take an estimated 2.00 min" in run.all_findings
    )
    assert "with packed at batch 8. From" in run.all_findings
    assert "packed ran at 4.00 times the speed of padded" in run.all_findings
    assert "noisy for a on d" in run.warnings


def test_a_times_interval_allows_for_the_scatter_of_its_passes(run):
    run.inference("a", yardsticks=[1, 1, 1], padded=[[2 / 1.1, 2, 2 * 1.1]] * 3)
    (row,) = run.finish()["inference"]
    assert [row["seconds_low"], row["seconds"], row["seconds_high"]] == pytest.approx(
        [2 / 1.1**1.959964, 2, 2 * 1.1**1.959964]
    )


def test_the_recommended_settings_gain_is_left_to_the_answer(run):
    run.inference("a", padded=[[8], [8]], sorted=[[4], [4]], packed=[[1], [1]])
    run.finish()
    assert "sorted ran at 2.00 times the speed of padded, with the same output." in run.findings
    assert "packed ran at" not in run.findings


def test_models_are_compared_per_row_for_the_lead_and_per_token_for_the_rest(run):
    run.inference("a", tokens=100, padded=[[1], [1.001], [0.999]])
    run.inference("b", tokens=200, padded=[[2], [2.002], [1.998]])
    by_kind = {row["kind"]: row for row in run.finish()["comparisons"]}
    assert (by_kind["lead"]["model"], by_kind["lead"]["speedup"]) == ("a", pytest.approx(2))
    assert "2.00 times the speed of b (1.74 to 2.31): a clear lead" in run.all_findings
    assert "against a: b 1.00 times (not enough evidence)" in run.all_findings
    assert "varied" not in run.findings


def test_a_slow_spell_of_the_machine_is_not_blamed_on_the_model(run):
    run.inference("a", padded=[[1], [1.001], [0.999]])
    run.inference("b", padded=[[1], [2.001], [4]], yardsticks=[1, 2, 4])
    per_token = run.finish()["comparisons"][-1]
    speedups = [per_token["speedup_as_timed"], per_token["speedup"]]
    assert speedups == pytest.approx([0.5, 1], rel=1e-3)
    assert per_token["verdict"] == "not enough evidence"
    assert "varied by 100%" in run.findings


def test_a_best_setting_that_may_be_luck_says_so(run):
    run.inference("a", padded=[[1], [1.2]], packed=[[1.2], [1.1]])
    run.finish()
    assert (
        "with padded at batch 8 (packed at batch 8 was not shown to be slower)" in run.all_findings
    )


def test_a_busy_neighbour_and_a_single_process_are_flagged(run):
    run.inference("calm", padded=[[1]], other_cores=0.05)
    run.inference("crowded", padded=[[1]], other_cores=0.9)
    assert run.finish()["inference"][0]["seconds_low"] is None
    assert "during crowded on d," in run.warnings
    assert "One process gives no interval" in run.warnings


def test_a_batch_that_the_rows_cannot_fill_is_flagged(run, monkeypatch):
    monkeypatch.setitem(PLAIN, "batch_size", 11)
    run.inference("a", padded=[[1]])
    run.finish()
    assert "smaller one was timed: d (10 rows, batch 11)" in run.warnings


def test_a_job_without_a_record_has_empty_rows_and_never_zeros(run):
    run.add("inference", None, engines=["padded", "packed"], dtypes=["fp32"], batch_sizes=[8])
    run.finish()
    rows = read_csv(TABLES / "inference.csv")
    assert [(row["status"], row["batch_size"], row["seconds"]) for row in rows] == [
        ("failed", "8", "")
    ] * 2
    assert not run.aggregated.summary.complete


def steady(seconds):
    return [[seconds * noise] for noise in (1, 1.001, 0.999)]


def test_calibration_between_the_passes_cancels_drift(run):
    run.inference("a", padded=steady(1), yardsticks=[1] * 3)
    run.inference("same", padded=steady(1.25), yardsticks=[1.25] * 3)
    run.inference("quick", padded=steady(1.05), yardsticks=[1.4] * 3)
    tables = run.finish()
    lead, same, quick = tables["comparisons"]
    found = [same[f"speedup{end}"] for end in ("", "_as_timed", "_low", "_high")]
    assert found == pytest.approx([1, 0.8, 1.25**-0.3 / 1.15, 1.15 * 1.25**0.3], rel=0.005)
    assert (same["verdict"], quick["verdict"]) == ("not enough evidence", "faster")
    assert (lead["model"], lead["speedup"]) == ("quick", pytest.approx(1.4 / 1.05))
    assert tables["choices"][0]["model"] == "quick"  # though `a` took the least time
