"""Nothing that a model is scored on has reached it in training: no copy, date, id or label."""

import csv
import random
from datetime import date, timedelta
from pathlib import Path

import pytest
import yaml

from transformerbench.cli.main import main
from transformerbench.data.examples import Examples
from transformerbench.data.near_copies import near_copies, trained_on
from transformerbench.data.preparing import read_examples
from transformerbench.data.reading import ReadOptions
from transformerbench.data.splits import split_folds
from transformerbench.data.times import time_ranks
from transformerbench.errors import UserError


def sentences(count, length=12):
    draw = random.Random(0)
    words = ["".join(draw.choices("abcdefghij", k=6)) for _ in range(2000)]
    return [" ".join(draw.sample(words, length)) for _ in range(count)]


def folds_of(texts, times=(), groups=()):
    labels = ["ab"[row % 2] for row in range(len(texts))]
    examples = Examples(texts, labels, list(groups), times=list(times))
    return split_folds(examples, {row: row % 2 for row in range(len(texts))}, 5, None, 0)


LONG = "please send my new card to the usual address before the end of this month"


@pytest.mark.parametrize(
    ("one", "other", "are_copies"),
    [
        ("Great! (ref 123456)", "great (ref 9)", True),
        ("Order AB-1234 of 2024-01-02 is still late", "Order AB-77 of 3/4/25 is still late", True),
        (f"Dear Ann, {LONG}", f"Dear Bob, {LONG}", True),
        ("订单12345还没有送到", "订单678还没有送到", True),
        ("I like it", "I hate it", False),
        ("👍", "👎", False),
        ("age: 31, rooms: 2, rent: 700", "age: 58, rooms: 5, rent: 2100", False),
    ],
)
def test_near_copies_differ_in_numbers_or_a_few_words(one, other, are_copies):
    numbers = near_copies([one, *sentences(50), other])
    assert (numbers[0] == numbers[-1], len(set(numbers))) == (are_copies, 52 - are_copies)


def test_near_copies_stay_in_one_fold():
    texts = [f"{text} (ref {copy})" for copy in range(6) for text in sentences(40)]
    for split in folds_of(texts):
        assert not {row % 40 for row in split.train} & {row % 40 for row in split.held_out}
        assert (len(split.held_out), len(set(split.clusters))) == (48, 8)


def test_a_template_that_fills_a_class_is_spread_over_the_folds():
    texts = [f"Your code is {i}" if i % 2 else text for i, text in enumerate(sentences(100))]
    assert [sum(row % 2 for row in split.held_out) for split in folds_of(texts)] == [10] * 5


def test_a_text_counts_as_trained_on_with_another_number_but_not_in_a_template():
    training = ["Where is order 1234?", "5 stars", *(f"Your code is {i}" for i in range(100, 130))]
    texts = ["where is order 999", "Your code is 777", "YOUR CODE IS 107", "2 stars"]
    assert trained_on(texts, training, is_prose=True) == [True, False, True, False]
    assert trained_on(texts, training, is_prose=False) == [False, False, True, False]


def test_by_time_each_fold_is_scored_after_a_gap_and_the_latest_comes_first():
    splits = folds_of(sentences(100), times=range(100, 0, -1))
    assert [(s.held_out, s.train) for s in splits] == [
        ([*range(start, start + 10)], [*range(start + 20, 100)]) for start in range(0, 50, 10)
    ]
    assert splits[0].rows == [*range(100)]


def test_by_time_no_row_of_the_same_day_or_group_is_trained_on():
    times, groups = [1 + row // 40 for row in range(120)], [f"g{row % 59}" for row in range(120)]
    for split in folds_of(sentences(120), times, groups):
        assert max(times[row] for row in split.train) < min(times[row] for row in split.held_out)
        assert not {groups[row] for row in split.train} & {groups[row] for row in split.held_out}


def test_by_time_texts_that_always_recur_are_trained_on_but_such_groups_are_refused():
    assert len(folds_of(sentences(10) * 10, range(1, 101))[0].train) == 80
    with pytest.raises(UserError, match="Leave out `group`, or else `time`"):
        folds_of(sentences(100), range(1, 101), [*"abcdefghij"] * 10)


def test_a_column_that_is_empty_for_one_class_of_many_stays(here):
    rows = (f"{row % 7 if row % 10 else ''},w{row % 3},c{row % 10}\n" for row in range(500))
    Path("t.csv").write_text("doors,colour,label\n" + "".join(rows))
    assert read_examples(Path("t.csv"), ReadOptions(label="label"))[1].left_out == {}


@pytest.mark.parametrize(
    "cells",
    [
        ["2023-12-31", "2024-01-02", "2024-02-01"],
        ["2024-01-02T10:00:00+05:00", "2024-01-02 06:00:00Z", "2024-01-02 01:00:00 -0800"],
        ["12/31/2023 0:01", "1/2/2024 9:00 PM", "2/1/2024"],
        ["31/12/2023", "02/01/2024", "01/02/2024"],
        ["02.01.24", "03.01.24", "01.02.24"],
        ["Dec 31, 2023", "2 January 2024", "Thu, 01 Feb 2024 10:00:00 GMT"],
        ["Dec-22", "Jan-23", "Feb-23"],
        ["Fri Apr 11 00:00:00 EDT 2014", "March 3rd, 2024 at 9:05 AM", "14/Mar/24 9:05 AM"],
        ["03/2023", "Sep. 4, 2023", "2024年3月14日"],
        ["999", "2019", "1700000000"],
    ],
)
def test_times_are_ordered_however_they_are_spelt(cells):
    assert time_ranks([cells[2], "", cells[0], cells[1], "N/A", cells[0]]) == [3, 0, 1, 2, 0, 1]


@pytest.mark.parametrize(
    ("cells", "message"),
    [
        (["1/2/2024", "2/1/2024"], "the month or the year first"),
        (["24-03-14", "23-12-25", "24-01-05"], "the month or the year first"),
        (["13/1/2024", "1/13/2024"], "'13/1/2024' has the day first"),
        (["2024-01-02", "soon"], "'soon' is no date"),
        (["2024-01-02", "2024-02-31"], "'2024-02-31' is no date"),
    ],
)
def test_times_that_could_be_misread_are_refused(cells, message):
    with pytest.raises(UserError, match=message):
        time_ranks(cells)


@pytest.fixture
def tickets(here):
    draw, rows = random.Random(0), []
    for row, text in enumerate(sentences(120)):
        is_bad = draw.random() < 0.5
        rows.append(
            {
                "ticket": f"T{5000 + row}",
                "customer_id": draw.randrange(60),
                "opened": date(2024, 1, 1) + timedelta(row),
                "text": text,
                "reason": draw.choice(["late", "rude", "lost"]) if is_bad else "",
                "code": 7 + is_bad,
                "plan": draw.choice(["basic", "pro"]),
                "mass_index": round(draw.uniform(15, 40), 2),
                "amount": draw.randrange(10, 90_000),
                "label": "bad" if is_bad else "good",
            }
        )
    with Path("t.csv").open("w", newline="") as file:
        csv.writer(file).writerows([rows[0], *(row.values() for row in rows)])
    return Path("t.csv")


UNFIT = {"ticket": "an id", "customer_id": "an id", "opened": "a date"}
UNFIT |= dict.fromkeys(["reason", "code"], "it gives the label away")


def test_the_whole_row_leaves_out_ids_dates_and_what_gives_the_label_away(tickets):
    examples, prepared = read_examples(tickets, ReadOptions(label="label"))
    assert (prepared.row_columns, prepared.left_out) == (
        ["text", "plan", "mass_index", "amount"],
        UNFIT,
    )
    assert [
        cell.partition(":")[0] for cell in examples.texts[0].split(", ")
    ] == prepared.row_columns
    assert "'reason' (it gives the label away)" in prepared.notes[0]


def test_another_file_keeps_the_columns_of_the_training_file(tickets):
    reading = ReadOptions(label="label", row_columns=["text", "code"])
    assert read_examples(tickets, reading)[1].row_columns == ["text", "code"]


def test_a_column_that_the_user_names_stays_and_is_flagged(tickets):
    examples, prepared = read_examples(tickets, ReadOptions(["text", "reason"], "label"))
    assert any(text.endswith(" rude") for text in examples.texts)
    assert prepared.giveaways == {"reason": "it gives the label away"}


def test_init_proposes_the_time_and_says_what_it_left_out(tickets, capsys):
    main(["init", str(tickets), "--minutes", "2"])
    (dataset,) = yaml.safe_load(Path("config.yaml").read_text())["datasets"]
    assert (dataset["text"], dataset["time"]) == ("text", "opened")
    said = capsys.readouterr().out
    assert all(f"{name!r} ({why})" in said for name, why in UNFIT.items() if name != "opened")


def test_init_passes_over_a_date_that_only_shows_the_order_of_labelling(here, capsys):
    rows = (
        f"{date(2024, 1, 1) + timedelta(row)},{text},{'ab'[row >= 30]}\n"
        for row, text in enumerate(sentences(60))
    )
    Path("t.csv").write_text("created,text,label\n" + "".join(rows))
    main(["init", "t.csv", "--minutes", "2"])
    assert "time" not in yaml.safe_load(Path("config.yaml").read_text())["datasets"][0]
    assert "'created' cannot serve as `time`" in capsys.readouterr().out
