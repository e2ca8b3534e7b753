"""How `init` shares its minutes, and the keys of a study that looks for a classifier."""

from dataclasses import replace

import pytest
from pydantic import ValidationError

from transformerbench.data.classes import ClassSize, LabelCounts, holdout_suffices
from transformerbench.experiments.registry import STUDY_SCHEMA
from transformerbench.study.budget import BudgetInputs, share_minutes
from transformerbench.study.encoders import curated_encoders

DATASET = {"path": "d.csv", "label": "l"}


def workload(rows, tokens=15, rare_share=0.5, flops=150e9, paired=False):
    rare = round(rows * rare_share)
    classes = {"a": ClassSize(rows - rare, rows - rare), "b": ClassSize(rare, rare)}
    labels = LabelCounts("class", rows, 2, classes)
    return BudgetInputs(labels, 4 * tokens, [tokens], 0, flops, paired, on_cpu=flops < 1e12)


@pytest.mark.parametrize("minutes", [3, 5, 10, 60])
@pytest.mark.parametrize(("rows", "tokens"), [(300, 15), (10_000, 15), (3000, 400), (200_000, 60)])
def test_the_shares_stay_within_the_minutes(minutes, rows, tokens):
    budget = share_minutes(minutes, workload(rows, tokens, rare_share=0.02))
    others = 1 + 1.4 * budget.times_engines
    assert budget.screen_minutes + (budget.finetune_minutes or 0) + others <= minutes


@pytest.mark.parametrize("work", [workload(300), workload(5000), workload(4000, 60, paired=True)])
def test_the_minutes_that_it_names_allow_fine_tuning(work):
    short = share_minutes(4, work)
    assert short.finetune_minutes is None
    assert share_minutes(short.minutes_for_finetuning, work).finetune_minutes


def test_a_test_file_that_cannot_be_scored_in_time_is_announced():
    """A million rows of 100 tokens take 2.12e15 FLOPs in MiniLM, at twice the speed in int8."""
    work = replace(workload(1000, 100), other_rows=1_000_000)
    assert share_minutes(10, work).overrun_minutes == 120
    assert share_minutes(10, workload(100_000, 75, 0.00005)).overrun_minutes is None


def test_pairs_are_fine_tuned_before_they_get_larger_encoders_or_more_folds():
    single, pairs = (share_minutes(30, workload(4000, 60, paired=on)) for on in (False, True))
    assert (single.holdout, pairs.holdout) == (False, True)
    assert 28 > pairs.finetune_minutes + pairs.screen_minutes > 4 * pairs.screen_minutes
    assert share_minutes(30, workload(4000, 60, flops=90e9, paired=True)).finetune_minutes > 15
    scored = replace(workload(4000, 60, paired=True), labels=LabelCounts("number", 4000, 50, {}))
    assert share_minutes(30, scored).screen_minutes > 3 * pairs.screen_minutes
    assert not share_minutes(30, workload(4000, 60, flops=20e12, paired=True)).holdout


def test_a_long_budget_is_not_left_unused_for_want_of_a_third_epoch():
    budget = share_minutes(45, workload(10_000, flops=80e9))
    assert budget.finetune_minutes > budget.screen_minutes > 5


def test_a_gpu_fine_tunes_where_a_cpu_does_not():
    cpu, gpu = (share_minutes(10, workload(10_000, 100, flops=f)) for f in (150e9, 20e12))
    assert (cpu.finetune_minutes, gpu.finetune_minutes > 2) == (None, True)


def test_one_split_is_taken_only_where_it_is_precise():
    works = [workload(10_000), workload(40_000), workload(40_000, rare_share=0.001)]
    assert [holdout_suffices(w.labels, w.labels.rows, 5) for w in works] == [False, True, False]


def test_screening_and_fine_tuning_share_their_folds():
    given = {"screen": {"max_rows": 500}, "finetune": {"from_screen": 1, "folds": 3}}
    study = STUDY_SCHEMA.model_validate({"datasets": [DATASET], **given})
    expected = {"folds": 3, "holdout": False, "max_rows": 500}
    assert vars(study.screen.splitting()) == vars(study.finetune.splitting()) == expected


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"screen": {"folds": 3}, "finetune": {"folds": 4}}, "different `folds`"),
        ({"screen": {"max_rows": "auto"}}, "needs `screen.minutes`"),
        ({"finetune": {"from_screen": 1}}, "needs the section `screen`"),
        ({"screen": {}, "finetune": {"minutes": 5}}, "Set `from_screen`"),
        ({"finetune": {"head": "probe", "strategies": "ddp"}}, "trains on one process"),
        ({"inference": {}, "datasets": [DATASET | {"test": "t.csv"}]}, "would not be scored"),
        (
            {"screen": {}, "inference": {"from_screen": 1}, "datasets": [DATASET, "e.csv"]},
            "'e' is not screened",
        ),
    ],
)
def test_keys_that_do_not_fit_together_are_refused(given, message):
    with pytest.raises(ValidationError, match=message):
        STUDY_SCHEMA.model_validate({"models": ["m"], "datasets": [DATASET]} | given)


@pytest.mark.parametrize(
    ("test", "encoding"),
    [("t.csv", "cp1251"), ("t.json", None), ({"path": "t.csv", "encoding": "utf-8"}, "utf-8")],
)
def test_a_test_file_has_the_datasets_columns_and_only_a_like_files_format(test, encoding):
    dataset = DATASET | {
        "text": "t",
        "group": "g",
        "encoding": "cp1251",
        "skip_rows": 2,
        "test": test,
    }
    (entry,) = STUDY_SCHEMA.model_validate({"datasets": [dataset], "screen": {}}).datasets
    reading = entry.other_tables()["test"].reading()
    assert (reading.columns, reading.encoding, reading.skip_rows) == (["t", "l"], encoding, [])


def test_the_curated_list_follows_the_language():
    assert not any(encoder.multilingual for encoder in curated_encoders("english"))
    flags = [encoder.multilingual for encoder in curated_encoders("multilingual")]
    assert (flags[0], flags[-1], len(flags)) == (True, False, len(curated_encoders()))
