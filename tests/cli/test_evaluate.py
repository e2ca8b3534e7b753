"""`evaluate`, and the columns that `predict` adds for the confidence."""

import json
from pathlib import Path

import pytest

from labelling import predicted, save_classifier
from tiny import labelled_rows, save_table
from transformerbench.classify.saved import SETTINGS_FILE
from transformerbench.cli.main import main

ROWS = [(text, ["no", "yes"][row % 2]) for row, (text, _) in enumerate(labelled_rows(200))]


def changed(name, **settings):
    path = save_classifier(Path(name), text=["text"]) / SETTINGS_FILE
    path.write_text(json.dumps(json.loads(path.read_text()) | settings))
    return name


@pytest.fixture
def table(here):
    changed("model", threshold=0.5)
    return str(save_table(Path("t.csv"), [*ROWS, ("w1 w2", ""), *[("w1 w9", "Other")] * 10]))


def evaluated(capsys, *arguments):
    main(["evaluate", *arguments, "--json"])
    return json.loads(capsys.readouterr().out)


def test_a_better_model_is_named_with_the_classes_that_changed(table, capsys):
    always_yes = changed("old", label_thresholds=[1 - 1e-9, 1e-9])
    found = evaluated(capsys, table, always_yes, "model", "--none-label", "other")
    assert (found["rows"], found["out_of_scope_rows"], found["best"]) == (200, 10, "model")
    assert [model["accuracy"] for model in found["models"]] == [0.5, 1]
    new = found["models"][1]
    assert (new["coverage"], new["answered_accuracy"]) == (1, 200 / 210)
    assert (new["recall_binary"], new["precision_binary"]) == (1, 100 / 110)
    (compared,) = found["comparisons"]
    assert (compared["verdict"], compared["difference"]) == ("better", 0.5)
    assert [tuple(each.values()) for each in compared["classes"]] == [
        ("no", 100, 0, 1),
        ("yes", 100, pytest.approx(2 / 3), 1),
    ]
    main(["evaluate", table, always_yes, "model"])
    said = " ".join(capsys.readouterr().out.split())
    assert "model is shown to beat old" in said and "('Other') count as errors in 10 rows" in said


def test_equal_models_are_not_told_apart(table, capsys):
    found = evaluated(capsys, table, "model", changed("copy", metric="f1"))
    assert (found["best"], found["comparisons"][0]["classes"]) == (None, [])


def test_one_row_of_a_rare_class_shows_no_difference_in_macro_f1(here, capsys):
    old = changed("old", metric="f1", label_thresholds=[1e-9, 1 - 1e-9])
    table = save_table(Path("t.csv"), [*ROWS[::2], ROWS[1]])
    (compared,) = evaluated(capsys, str(table), old, changed("new"))["comparisons"]
    assert compared["difference"] > 0.5 and compared["verdict"] == "not enough evidence"


def test_a_missed_target_is_said(table, capsys):
    found = evaluated(capsys, table, changed("strict", threshold=0.5, target_accuracy=0.999))
    assert any("misses its target of 99.9%: only 95.2%" in note for note in found["notes"])


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["model", "t.csv"], "t.csv is no saved model"),
        (["t.csv", "model", "--label", "nothing"], "no column 'nothing'"),
        (["t.csv", "other"], "No row of t.csv has one of the labels of other"),
    ],
)
def test_what_cannot_be_scored_is_refused(table, arguments, message):
    changed("other", labels=["a", "b"])
    with pytest.raises(SystemExit, match=message):
        main(["evaluate", *arguments])


@pytest.mark.parametrize(
    ("settings", "unsure"),
    [({"threshold": 0.5}, {"false"}), ({"threshold": None, "target_accuracy": 0.97}, {"true"})],
)
def test_every_row_is_unsure_if_no_threshold_reached_the_target(table, settings, unsure):
    assert {row["unsure"] for row in predicted(table, model=changed("m", **settings))} == unsure


def test_probabilities_sum_to_one_at_the_saved_temperature(table):
    plain, cooled = (
        predicted(table, "--probabilities", model=changed(f"t{each}", temperature=each))[1]
        for each in (1, 0.5)
    )
    no, yes = float(plain["probability_no"]), float(plain["probability_yes"])
    assert (no + yes, yes) == pytest.approx((1, float(plain["confidence"])))
    assert float(cooled["probability_yes"]) == pytest.approx(yes**2 / (no**2 + yes**2))
