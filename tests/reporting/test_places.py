"""A table's `row` and `line` lead to the row in the user's file."""

from classifiers import project_on
from tiny import labelled_rows
from transformerbench.data.preparing import read_examples
from transformerbench.data.reading import ReadOptions


def test_every_kind_of_gap_is_counted(here):
    lines = [
        "A title",
        "",
        "text,label",
        "a,x",
        ",x",
        ",",
        "",
        '"b\nb",y',
        "text,label",
        "c,x",
        "d,y",
    ]
    (here / "t.csv").write_text("\n".join(lines))
    examples, prepared = read_examples(here / "t.csv", ReadOptions(["text"], "label"))
    assert examples.texts == ["a", "b\nb", "c", "d"]
    assert list(map(prepared.places.of, range(4))) == [(1, 4), (4, 8), (6, 11), (7, 12)]


def test_a_mislabelled_row_is_found_past_rows_that_reading_and_cleaning_leave_out(tmp_path, models):
    rows = labelled_rows(200)
    rows[150] = (wrong := "w0 w0 w0 w0", "yes")
    rows[3:3] = [("", "no"), ("?!", "yes"), ("...", "no"), ("w1\nw1 w9", "yes")]
    cleaning = {"clean": {"remove_punctuation": True}}
    project = project_on(tmp_path, models, rows, dataset=cleaning, screen={"folds": 2})
    project.execute()
    (found,) = (row for row in project.table("mislabelled") if row["text"] == wrong)
    assert (found["row"], found["line"]) == ("155", "157")
