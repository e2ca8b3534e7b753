"""`predict` takes no row of data for a header, and leaves none out."""

import json

import openpyxl
import pytest

from labelling import predicted, save_classifier

LINES = ["Has my card been sent yet?", "I would like my money back.", "How do I pick a new PIN?"]
ENDINGS = ["txt", "csv", "tsv", "xlsx"]


@pytest.fixture(autouse=True)
def model(here):
    return save_classifier(here / "model", text=["text"])


def saved(here, ending, lines):
    path = here / f"t.{ending}"
    if ending == "xlsx":
        book = openpyxl.Workbook()
        for line in lines:
            book.active.append(line.split("\t"))
        book.save(path)
    else:
        path.write_text("".join(f"{line}\n" for line in lines))
    return path


def column(rows, position=0):
    assert all(row["predicted"] for row in rows)
    return [list(row.values())[position] for row in rows]


@pytest.mark.parametrize("ending", ENDINGS)
@pytest.mark.parametrize(
    "lines",
    [
        LINES,
        LINES[:1],
        ["Refund", *LINES],
        ["thanks", *LINES],
        ["Quick question", *LINES],
        ["refund", "lost card", "new pin"],
        ["12345", *LINES],
        [LINES[0], "text", *LINES],
        ["# 1 in the queue", *LINES],
    ],
)
def test_bare_lines_all_get_a_label(here, ending, lines):
    assert column(predicted(saved(here, ending, lines))) == lines


def test_a_line_that_is_like_a_name_is_a_text_in_a_text_file(here):
    lines = ["Feedback", "", "Question", "Hello, text", *LINES]
    assert column(predicted(saved(here, "txt", lines))) == list(filter(None, lines))


@pytest.mark.parametrize("ending", ENDINGS)
@pytest.mark.parametrize("name", ["text", "message", "customer_query", "utterance"])
def test_a_real_header_works_whatever_its_name(here, ending, name, capsys):
    rows = predicted(saved(here, ending, [name, *LINES]))
    assert [row[name] for row in rows] == LINES
    is_sure = name == "text" and ending != "txt"
    assert (f"starts with {name!r}, for the header" in capsys.readouterr().out) != is_sure


@pytest.mark.parametrize("ending", ["tsv", "xlsx"])
@pytest.mark.parametrize("options", [[], ["--text", "2"]])
@pytest.mark.parametrize(
    "first", [["1\tRefund"], ["A1\tRefund"], ["1\tQuestion"], ["1\ttext"], ["1\tHi", "2\ttext"]]
)
def test_several_columns_without_a_header_keep_their_first_row(here, ending, options, first):
    prefix = first[0][0].strip("1")
    lines = [*first, *(f"{prefix}{i}\t{line}" for i, line in enumerate(LINES * 2, len(first) + 1))]
    rows = predicted(saved(here, ending, lines), *options)
    assert column(rows, 1) == [line.split("\t")[1] for line in lines]


def test_a_row_that_is_like_the_header_or_a_rule_stays(here):
    assert column(predicted(saved(here, "csv", ["text", "===", "text"]))) == ["'===", "text"]
    lines = ["id,text", "1,w1", "id,text", "  ", "2,w0"]
    assert column(predicted(saved(here, "csv", lines))) == ["1", "id", "2"]


def test_a_model_of_a_file_without_a_header_sees_a_new_file_s_header(here):
    model = save_classifier(here / "bare", text=["1"], header=False)
    assert column(predicted(saved(here, "csv", ["text", *LINES]), model=model)) == LINES


def test_a_model_without_columns_keeps_a_short_first_line(here, models):
    rows = predicted(saved(here, "csv", ["Refund", *LINES]), model=models["bert"])
    assert [row["column 1"] for row in rows] == ["Refund", *LINES]


def test_two_texts_under_one_id_are_refused(here):
    (here / "t.json").write_text(json.dumps({"a": "w1", "b": "w0"}).replace("b", "a"))
    with pytest.raises(SystemExit, match="the key 'a' twice"):
        predicted("t.json")
