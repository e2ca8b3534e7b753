"""Labels as people write them: classes, lists and numbers, and the columns that hold them."""

import json
import random

import openpyxl
import pandas as pd
import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st

from tiny import read_csv, save_table, shared
from transformerbench.cli.main import main
from transformerbench.data.label_numbers import read_numbers
from transformerbench.data.labels import likely_kind
from transformerbench.data.preparing import read_examples
from transformerbench.data.proposing import propose
from transformerbench.data.reading import ReadOptions
from transformerbench.errors import UserError


def sentence(number, words=6):
    draw = random.Random(number)
    return (
        " ".join(draw.choices(["we", "like", "the", "old", "blue", "car", "house"], k=words)) + "."
    )


@pytest.fixture
def read(here):
    def labels(cells, **options):
        rows = [(f"the text of row {i}", cell) for i, cell in enumerate(cells)]
        path = save_table(here / "t.csv", rows)
        examples, prepared = read_examples(path, ReadOptions(["text"], "label", **options))
        multi = options.get("label_kind") == "multi"
        found = [json.loads(x) if x and multi else x for x in examples.labels]
        return found, " ".join(prepared.notes)

    return labels


@pytest.mark.parametrize(
    ("usual", "other"),
    [
        ("לא", "\u200fלא"),
        ("no", "n\u200bo\u2060"),
        ("A1", "\uff21\uff11"),
        ("カ", "\uff76"),
        ("❤", "❤\ufe0f"),
        ("1", "1,0"),
        ("2.5", "2,5"),
        ("-2", "\u22122"),
    ],
)
def test_spellings_of_a_label_are_one_class(read, usual, other):
    labels, notes = read([usual, usual, other, "7"])
    assert (labels, "count as one" in notes) == ([usual, usual, usual, "7"], True)


@pytest.mark.parametrize("apart", [("1", "1,000"), ("1.1", "1.10"), ("C", "C++"), ("x2", "x²")])
def test_other_labels_stay_apart(read, apart):
    assert read(apart * 3)[0] == list(apart * 3)


def test_truth_values_merge_with_1_and_0_unless_there_are_more_classes(read):
    labels, notes = read(["True", "True", "1", "False", "FALSE", "0"])
    assert labels == ["True"] * 3 + ["False"] * 3
    assert "'True' and '1' count as one" in notes
    labels, notes = read(["True", "1", "2", "0"])
    assert (len(set(labels)), "look like spellings" in notes) == (4, True)


@pytest.mark.parametrize(
    ("odd", "pointed_out"),
    [("negative.", True), ("negtive", True), ("neg", True), ("négative", True), ("neutral", False)],
)
def test_lookalikes_are_pointed_out_and_kept(read, odd, pointed_out):
    labels, notes = read(["negative", "positive"] * 10 + [odd])
    assert (labels[-1], f"{odd!r} (1) and 'negative' (10)" in notes) == (odd, pointed_out)


@pytest.mark.parametrize(("classes", "marker"), [("012", "-1"), ("01", "-1"), ("ab", "NA")])
def test_a_marker_for_no_label_gets_a_note_and_the_key_leaves_it_out(read, classes, marker):
    cells = [*classes * 10, marker]
    labels, notes = read(cells)
    assert (labels, f'`unlabelled: ["{marker}"]`' in notes) == (cells, True)
    assert read(cells, unlabelled=[marker.lower()]) == ([*cells[:-1], None], "")
    assert read(cells, unlabelled=[]) == (cells, "")


@pytest.mark.parametrize("scale", [["-1", "1"], ["-1", "0", "1"], ["-2", "-1", "0", "1"]])
def test_minus_one_on_a_scale_is_a_class(read, scale):
    assert read(scale * 10)[1] == ""


@pytest.mark.parametrize(("top", "left"), [(1, 1), (3, 2)])
def test_a_merged_label_holds_for_each_of_its_rows(here, top, left):
    book = openpyxl.Workbook()
    rows = [
        ("label", "text"),
        *((x, sentence(i)) for i, x in enumerate(["a", None, None, "b", None])),
    ]
    for row, cells in enumerate([*rows, (None, "This one has no label.")], top):
        for column, value in enumerate(cells, left):
            book.active.cell(row, column, value)
    for first, last in ((1, 3), (4, 5)):
        book.active.merge_cells(None, top + first, left, top + last, left)
    book.save(here / "t.xlsx")
    examples, _ = read_examples(here / "t.xlsx", ReadOptions(["text"], "label"))
    assert examples.labels == [*"aaabb", None]


@pytest.mark.parametrize("saves", [1, 2])
def test_a_pandas_index_is_no_part_of_a_whole_row(here, saves):
    frame = pd.DataFrame({"size": [30, 10, 20, 40], "label": list("aabb")})
    for _ in range(saves):
        frame.to_csv(here / "t.csv")
        frame = pd.read_csv(here / "t.csv")
    examples, prepared = read_examples(here / "t.csv", ReadOptions(label="label"))
    assert (examples.texts[:2], prepared.row_columns) == (["size: 30", "size: 10"], ["size"])


@pytest.mark.parametrize(
    "cells",
    [
        ['["b", "A"]', '["a"]', "[]", '["a", "a"]'],
        ["['b', 'a']", "['a']", "[]", "('a',)"],
        ["['b' 'a']", "['a']", "[]", "{a}"],
        ["[b; a]", "{'a': 1, 'b': 0}", "{}", "[a]"],
        ["b,a", "a", "[]", "a,"],
        ["b ; a", " a", "[]", "A"],
        ["b|a", "a", "[]", "a"],
        ["b\na", "a", "[]", "a"],
        ["b\uff0ca", "a", "[]", "a"],
    ],
)
def test_every_way_to_write_a_list_gives_the_same_labels(read, cells):
    labels, _ = read([*cells, ""], label_kind="multi")
    assert labels == [["a", "b"], ["a"], [], ["a"], None]


def test_a_comma_can_be_part_of_a_label(read, here):
    cells = [
        "arts, crafts; music",
        "music; film",
        "film / music",
        "film, music",
        "sport (indoor; outdoor)",
    ]
    expected = [
        ["arts, crafts", "music"],
        ["film", "music"],
        ["film", "music"],
        ["film", "music"],
        cells[4:],
    ]
    assert read(cells, label_kind="multi")[0] == expected
    frame = pd.DataFrame({"text": ["x", "y", "z"], "label": [["arts, crafts"], [], None]})
    frame.to_parquet(here / "t.parquet")
    frame.to_json(here / "t.jsonl", orient="records", lines=True)
    for name in ("t.parquet", "t.jsonl"):
        examples, _ = read_examples(here / name, ReadOptions(["text"], "label", label_kind="multi"))
        assert examples.labels == ['["arts, crafts"]', "[]", None]


def test_unlabelled_takes_a_label_out_of_the_lists(read):
    labels, _ = read(["a, odd", "odd", "a, b"], label_kind="multi", unlabelled=["odd"])
    assert labels == [["a"], None, ["a", "b"]]
    assert read(["1,0", "2"], label_kind="multi", unlabelled=["1"])[0] == [["0"], ["2"]]


@pytest.mark.parametrize("cells", [["[0, 1, 0]", "[1, 0, 1]"], ["[0. 1. 0.]", "[1. 0. 1.]"]])
def test_a_vector_of_marks_names_its_labels_by_place(read, cells):
    labels, notes = read(cells, label_kind="multi")
    assert (labels, "by their places" in notes) == ([["1"], ["0", "2"]], True)


@pytest.mark.parametrize(
    ("cells", "last"),
    [
        ([("1", "1"), ("0", "1.0"), ("0", "0"), ("", "")], None),
        ([("TRUE", "yes"), ("false", "Yes"), ("false", "no"), ("-1", "-1")], None),
        ([("WAHR", "ja"), ("FALSCH", "Ja"), ("FALSCH", "nein"), ("", "")], None),
        ([("x", "X"), ("", "x"), ("", ""), ("", "")], "[]"),
    ],
)
def test_columns_of_marks_are_labels(here, cells, last):
    rows = [(sentence(i), *marks) for i, marks in enumerate(cells)]
    path = save_table(here / "t.csv", rows, ["text", "red", "big"])
    examples, prepared = read_examples(path, ReadOptions(None, ["red", "big"], unlabelled=["-1"]))
    assert examples.labels == ['["big", "red"]', '["big"]', "[]", last]
    assert (prepared.labels, examples.texts[0]) == ({"big": 2, "red": 1}, f"text: {sentence(0)}")


def test_a_mark_that_is_neither_0_nor_1_is_refused(here):
    path = save_table(here / "t.csv", [("x", 1, 0), ("y", 0, 2)], ["text", "red", "big"])
    with pytest.raises(UserError, match="'big' holds '2'"):
        read_examples(path, ReadOptions(["text"], ["red", "big"]))


def test_lists_that_are_read_as_classes_get_a_warning_and_stay_apart(read):
    cells = ["4", "4,0", "0", "27", "4,27"] * 3
    labels, notes = read(cells)
    assert (labels, "`label_kind: multi`" in notes) == (cells, True)
    assert "multi" not in read(cells, label_kind="class")[1]


@pytest.mark.parametrize(
    ("cells", "values"),
    [
        (["3,8", "1,234", "1.234,5", "-2"], [3.8, 1.234, 1234.5, -2]),
        (["3.8", "1,234", "1.234", "1e3"], [3.8, 1234, 1.234, 1000]),
        (["1 234,50 €", "\u22125 €", "NA", "\uff17"], [1234.5, -5, None, 7]),
        (["7,283E+01", "+1.234,5"], [72.83, 1234.5]),
        (["1,23,456.5", "+1,234"], [123456.5, 1234]),
        (["0,125", "1", "2,250"], [0.125, 1, 2.25]),
        (["45%", "0.45", "$1,234,567"], [0.45, 0.45, 1234567]),
    ],
)
def test_numbers_are_read_as_their_column_writes_them(cells, values):
    found, _ = read_numbers(cells)
    assert [found[cell] for cell in cells] == values


@given(st.lists(st.integers(-(10**9), 10**9), min_size=1), st.sampled_from([",.", ".,", " ,"]))
def test_any_amount_comes_back(cents, marks):
    cells = [f"{each / 100:,.2f}".translate(str.maketrans(",.", marks)) for each in cents]
    found, _ = read_numbers(cells)
    assert [found[cell] for cell in cells] == [each / 100 for each in cents]


def test_a_number_that_is_unclear_gets_a_note_and_a_word_is_refused(read):
    assert "'1,234' is read as 1234" in read(["1,234", "950"], label_kind="number")[1]
    assert '`unlabelled: ["-1"]`' in read(["1.5", "2", "3", "-1"], label_kind="number")[1]
    assert "'€1.200' is read as 1.2" in read(["€1.200", "€950"], label_kind="number")[1]
    assert "'3.800' is read as 3800" in read(["3.800", "2,5"], label_kind="number")[1]
    assert "but '75' as 75" in read(["50%", "75"], label_kind="number")[1]
    assert read(["3.800", "2.125", "5"], label_kind="number")[1] == ""
    for wrong in ("good", "inf", "2024-01-02", "1_2"):
        with pytest.raises(UserError, match=f"t.csv: the label '{wrong}' is not a number"):
            read(["1", wrong], label_kind="number")


@pytest.mark.parametrize(
    ("cells", "kind"),
    [
        (["joy", "joy, love", "love", "anger"], "multi"),
        (["4", "4,27", "27", "2", "2,4"], "multi"),
        (["joy", "anger", "anger,sad", "joy,surprise"], "multi"),
        (["Toys, Games", "Games", "Books"], "class"),
        (["Austin, TX", "Dallas, TX", "Reno, NV"], "class"),
        (["1", "1,0", "2,0", "0"], "class"),
        (["1", "2", "3", "4", "5"], "class"),
        ([f"{i / 10:g}".replace(".", ",") for i in range(100)], "number"),
        ([f"{i / 7:.2f}" for i in range(30)], "number"),
    ],
)
def test_the_kind_of_a_column_is_recognised(cells, kind):
    assert likely_kind(dict.fromkeys(cells, 10)) == kind


COLUMNS = {
    "a": lambda i: sentence(i),
    "b": lambda i: sentence(i + 500),
    "long": lambda i: sentence(i, 40),
    "id": lambda i: 7000 + 13 * i,
    "class": lambda i: "xy"[i % 2],
    "score": lambda i: round(i / 7, 2),
    "tags": lambda i: ["red", "red; big", "big", "old; red"][i % 4],
    "mark": lambda i: i % 3 % 2,
}


@pytest.mark.parametrize(
    ("header", "columns", "expected"),
    [
        ("sentence1,sentence2,label", "a,b,class", ("sentence1", "sentence2", "label", "class")),
        ("hypothesis,premise,label", "a,b,class", ("premise", "hypothesis", "label", "class")),
        ("Good,#1 ID,#1 Text,#2 Text", "class,id,a,b", ("#1 Text", "#2 Text", "Good", "class")),
        ("title,body,label", "a,long,class", ("body", None, "label", "class")),
        (None, "a,b,score", ("1", "2", "3", "number")),
        (None, "class,a,long", ("3", None, None, None)),
        (None, "a,tags,id", ("1", None, "2", "multi")),
        ("text,when", "a,id", ("text", None, None, None)),
        ("text,label,score", "a,class,score", ("text", None, "label", "class")),
        ("text,label_score,my_label", "a,score,class", ("text", None, "my_label", "class")),
        ("text,spam,score", "a,class,score", ("text", None, None, None)),
        ("text,note1,note2,label", "long,a,b,class", ("text", None, "label", "class")),
        ("text,dept_id", "a,class", ("text", None, "dept_id", "class")),
        ("text,label_a,label_b", "a,mark,mark", ("text", None, ["label_a", "label_b"], "multi")),
        ("id,text,p,q,r", "id,a,mark,mark,mark", ("text", None, ["p", "q", "r"], "multi")),
    ],
)
def test_pairs_lists_and_numbers_are_proposed(here, header, columns, expected):
    first, *rows = [[COLUMNS[name](i) for name in columns.split(",")] for i in range(60)]
    path = save_table(here / "t.csv", rows, header.split(",") if header else first)
    found = propose(path, ReadOptions(header=bool(header)))
    assert (found.text, found.text_pair, found.label, found.label_kind) == expected


def test_init_and_inspect_say_what_they_chose_and_how_to_change_it(here, capsys):
    rows = [[COLUMNS[name](i) for name in ("a", "b", "score")] for i in range(60)]
    save_table(here / "t.csv", rows, ["text_a", "text_b", "score"])
    for command in ("init", "inspect"):
        main([command, "t.csv"])
        said = " ".join(capsys.readouterr().out.split())
        assert "'text_a' and 'text_b' are taken for a pair" in said
        assert "taken for a number. --label-kind changes" in said
    (dataset,) = yaml.safe_load((here / "config.yaml").read_text())["datasets"]
    assert (dataset["text_pair"], dataset["label_kind"]) == ("text_b", "number")
    main(["inspect", "t.csv", "--label", "score", "--json"])
    found = json.loads(capsys.readouterr().out)
    assert (found["examples"][1]["label"], found["numbers"]["most"]) == (0.14, 8.43)
    assert found["numbers"]["mean"] == pytest.approx(
        sum(float(r["score"]) for r in read_csv(here / "t.csv")) / 60
    )


def test_init_offers_to_leave_rare_classes_out_and_keeps_its_folds(here, capsys):
    save_table(here / "t.csv", [(sentence(i, 9), "ab"[i % 2] if i else "odd") for i in range(60)])
    main(["init", "t.csv"])
    assert '`unlabelled: ["odd"]`' in capsys.readouterr().out
    assert yaml.safe_load((here / "config.yaml").read_text())["screen"]["folds"] == 5


@pytest.mark.parametrize(
    ("name", "unlabelled", "classes", "labelled"),
    [
        ("direction_mark.csv", None, 2, 30),
        ("decimal_comma.csv", None, 2, 30),
        ("true_and_1.csv", None, 2, 30),
        ("merged_labels.xlsx", None, 2, 30),
        ("minus_one.csv", ["-1"], 3, 294),
        ("r_na.csv", ["NA"], 2, 22),
        ("pandas_index.csv", None, 2, 30),
    ],
)
def test_the_public_cases_give_their_right_results(name, unlabelled, classes, labelled):
    label = "2" if name.startswith("direction") else "label"
    reading = ReadOptions(label=label, unlabelled=unlabelled)
    _, prepared = read_examples(shared(f"labels/{name}"), reading)
    assert (len(prepared.labels), prepared.labelled_rows) == (classes, labelled)
    assert "column 1" not in prepared.row_columns


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("stsb_dev.csv", ("1", "2", "3", "number")),
        ("mrpc_test.tsv", ("#1 String", "#2 String", "Quality", "class")),
        ("goemotions_dev.tsv", ("1", None, "2", "multi")),
    ],
)
def test_the_public_tasks_are_recognised(name, expected):
    found = propose(shared(f"tasks/{name}"), ReadOptions())
    assert (found.text, found.text_pair, found.label, found.label_kind) == expected
