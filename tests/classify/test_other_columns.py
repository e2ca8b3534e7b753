"""Learning from a table's other columns: what `init` proposes, and what a saved model takes."""

import random
import shutil
from datetime import datetime, timedelta
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import yaml

from classifiers import answer_of, project_on
from tiny import WORDS, read_csv, save_table
from transformerbench.api import Runner, UserError
from transformerbench.classify.methods.columns.encoding import Encoding
from transformerbench.cli.main import main
from transformerbench.data.preparing import stream_examples
from transformerbench.data.reading import ReadOptions
from transformerbench.models.given_rows import RowReader

HEADER = ("text", "label", "desk", "price", "sent", "id")
FEATURES = ["desk", "price", "sent"]


def tickets(count, seed=0):
    """Two of three signs make one urgent: a word, a high price, and one desk at night."""
    draw, rows = random.Random(seed), []
    for number in range(count):
        sent = datetime(2024, 1, 1) + timedelta(minutes=draw.randrange(500_000))
        word, price = draw.choice(WORDS[:2]), round(draw.uniform(1, 2000), 2)
        desk = draw.choice(["Wexford", "Wexford", "Wexford", "Galway"])
        signs = (word == "w1") + (price > 1000) + (desk == "Wexford" and sent.hour < 15)
        text = " ".join([word, *draw.choices(WORDS[2:], k=6)])
        rows.append(
            (text, ["calm", "urgent"][signs >= 2], desk, f"{price:,.2f}", str(sent), number)
        )
    return rows


@pytest.fixture(scope="module")
def finished(tmp_path_factory, models):
    project = project_on(
        tmp_path_factory.mktemp("columns"),
        models,
        [],
        [("", "")],
        {"features": "auto"},
        screen={"folds": 3},
    )
    save_table(project.folder / "train.csv", tickets(600), HEADER)
    save_table(project.folder / "test.csv", tickets(200, 1), HEADER)
    project.execute(until="render", pdf=False)
    return project


@pytest.mark.slow
def test_the_blend_uses_them_and_the_report_says_what_they_add(finished):
    """The text alone can reach about 75%."""
    answer, (tested,) = answer_of(finished), finished.table("test_scores")
    assert (answer["method"], float(tested["accuracy"]) > 0.88) == ("blend", True)
    rows = finished.table("choices")
    plain = max(float(row["accuracy"]) for row in rows if "columns" not in row["model"])
    gain = 100 * (answer["values"]["accuracy"] - plain)
    assert f"{gain:.1f} points" in answer["claims"]["Other columns"]["text"]
    assert "“desk”, “price” and “sent”" in answer["claims"]["Use"]["text"]
    assert "other columns: " in (finished.results / "report.html").read_text()


@pytest.mark.slow
def test_a_file_a_data_frame_and_mappings_get_the_same_labels(finished, tmp_path):
    folder, path = finished.results / "models/d", finished.folder / "test.csv"
    main(["predict", str(folder), str(path), "-o", str(tmp_path / "out.csv")])
    rows, run = read_csv(tmp_path / "out.csv"), Runner(folder)
    frame = pd.read_csv(path, thousands=",", parse_dates=["sent"]).rename(columns=str.upper)
    for given in (frame, rows):
        labels, confidences = zip(*run.predict(given), strict=True)
        assert list(labels) == [row["predicted"] for row in rows]
        assert confidences == pytest.approx([float(row["confidence"]) for row in rows], abs=1e-3)


@pytest.mark.slow
def test_gaps_and_new_categories_are_taken_and_a_missing_column_is_named(finished, tmp_path):
    folder = finished.results / "models/d"
    run, row = Runner(folder), {"text": "w1 w5 w6", "desk": "Cork", "price": 1900, "sent": None}
    gaps = [row, row | {"desk": np.nan, "sent": pd.NaT}, row | {"price": 5.0}]
    assert [label for label, _ in run.predict(gaps)] == ["urgent", "urgent", "calm"]
    with pytest.raises(UserError, match="'price' holds 'dear'"):
        run.predict([row | {"price": "dear"}])
    with pytest.raises(UserError, match="no column 'desk'"):
        run.predict([{key: row[key] for key in row if key != "desk"}])
    with pytest.raises(UserError, match="takes the columns"):
        run.predict(["w1 w5"])
    path = save_table(tmp_path / "new.csv", [("w1 w5", "Cork", "")], ("text", "desk", "sent"))
    with pytest.raises(SystemExit, match="'price'"):
        main(["predict", str(folder), str(path), "-o", str(tmp_path / "out.csv")])


@pytest.mark.slow
def test_the_saved_model_holds_no_cell(finished):
    files = (path for path in (finished.results / "models/d").rglob("*") if path.is_file())
    saved = b"".join(path.read_bytes() for path in files).lower()
    assert not any(cell in saved for cell in (b"wexford", b"galway", b"2024-0"))


@pytest.mark.parametrize(
    ("trained", "one", "other"),
    [
        (["1", "2", "3"], "2", "2.0"),
        (["1,5", "900,25", "2000"], "1.234", "1234"),
        (["North", "South"], " north", "NORTH"),
        (["North", ""], "", "NA"),
        (["TRUE", "FALSE"], "no", "0.0"),
        (["A", "B", "007"], "007", "7.0"),
        (["31/01/2024 09:00", "02/03/2024 18:00"], "02/03/2024 18:00", "2024-03-09T18:00:00"),
    ],
)
def test_spellings_of_one_value_are_encoded_alike(trained, one, other):
    encode = Encoding.of(trained * 3, 10)
    first, second, unlike = encode([one, other, trained[0] if trained[0] != "North" else "South"])
    assert (first.tolist(), (first != unlike).any()) == (second.tolist(), True)


def written(*arguments):
    main(["init", *arguments])
    return yaml.safe_load(Path("config.yaml").read_bytes())["datasets"][0]


@pytest.mark.parametrize(
    ("options", "features"),
    [
        ([], FEATURES),
        (["--features", "none"], []),
        (["--features", "desk"], ["desk"]),
        (["--test", "few.csv"], ["desk"]),
    ],
)
def test_init_proposes_the_columns_that_a_new_row_will_have(here, options, features):
    save_table(here / "t.csv", tickets(100), HEADER)
    save_table(here / "few.csv", [row[:3] for row in tickets(20, 1)], HEADER[:3])
    assert written("t.csv", *options)["features"] == features


def test_init_adds_the_texts_that_help_and_no_others(here, capsys):
    draw = random.Random(0)

    def prose(length, *words):
        return " ".join(
            [*words, *(f"word{letter}" for letter in draw.choices("abcdefghijk", k=length))]
        )

    marks = draw.choices(["good", "bad"], k=450)
    rows = [
        (
            prose(20),
            prose(5, (m if i % 3 else draw.choice(marks)) + "ness"),
            prose(5),
            prose(5, m + "ly"),
            m,
        )
        for i, m in enumerate(marks)
    ]
    save_table(here / "t.csv", rows, ("body", "subject", "footer", "reply", "label"))
    assert written("t.csv")["text"] == ["body", "subject"]
    said = capsys.readouterr().out
    assert "added nothing: ['footer']" in said and "give the label away: ['reply']" in said


@pytest.mark.parametrize("kind", ["class", "number"])
def test_init_leaves_out_columns_that_nearly_settle_the_label(here, capsys, kind):
    draw, rows = random.Random(0), []
    for number, (text, _, desk, *_) in enumerate(tickets(600)):
        label = number // 150
        second = label if draw.random() < 0.97 else draw.randrange(4)
        leaks = [
            second,
            label + draw.random(),
            number // 10,
            *[int(label == 2)] * (kind == "class"),
        ]
        rows.append((text, label, desk, *leaks))
    header = ("text", "label", "desk", "second_opinion", "polarity", "page", "is_c")
    save_table(here / "t.csv", rows, header[: len(rows[0])])
    assert written("t.csv", "--label", "label", "--label-kind", kind)["features"] == ["desk"]
    assert "'second_opinion' (it gives the label away)" in " ".join(capsys.readouterr().out.split())


def test_a_frame_without_a_header_has_its_columns_counted_from_one():
    row = pd.DataFrame([["the text", "the label", 2.125]]).to_dict("records")[0]
    found = RowReader(["1"], None, [], ["3"], header=False)(row, 0)
    assert (found, found.cells) == ("the text", ("2.1250",))


def cells_in(folder, column):
    path = save_table(folder / "later.csv", [("w1", cell) for cell in column], ("text", "cell"))
    texts = []
    stream_examples(path, ReadOptions(text=["text"], features=["cell"]), texts.append)
    return [text.cells[0] for text in texts]


ISO, COMMAS = ["2024-03-04", "2024-03-06"] * 3, ["1,5", "2,5", "900,25", "4000"]


@pytest.mark.parametrize(
    ("trained", "doubtful", "telling", "meant"),
    [
        (COMMAS, "2.125", "7.5", "2,125"),
        (COMMAS, "2,125 €", "7.5", "2125"),
        (["1.5", "2.5", "4000"], "2.125", "7,5", "2125"),
        (ISO, "03/04/2024", "03/25/2024", "2024-03-04"),
        (ISO, "04/03/24 18:00", "25/03/24 09:00", "2024-03-04 18:00"),
        (ISO, "04.03.2024", "", "2024-03-04"),
        (["03/25/2024", "03/06/2024"] * 3, "06.03.2024", "", "2024-03-06"),
        (["03.25.2024", "03.06.2024"] * 3, "03.06.2024", "", "2024-03-06"),
        (["25/03/2024", "06/03/2024"] * 3, "03/06/2024", "03/25/2024", "2024-03-06"),
    ],
)
def test_a_later_file_is_read_by_its_own_marks_and_order_however_late_they_show(
    tmp_path, trained, doubtful, telling, meant
):
    encode, (first, *_) = Encoding.of(trained, 9), cells_in(tmp_path, [doubtful] * 6000 + [telling])
    assert encode([first], "cell").tolist() == encode([meant]).tolist()


def test_a_later_file_that_shows_no_order_has_that_of_the_training_file(tmp_path):
    encode = Encoding.of(cells_in(tmp_path, ["03/25/2024", "03/06/2024"] * 3), 9)
    later = cells_in(tmp_path, ["03/04/2024"])
    assert encode(later, "cell").tolist() == encode(["2024-03-04"]).tolist()


def test_a_cell_does_not_depend_on_the_other_rows_of_its_batch():
    commas, dates = Encoding.of(COMMAS, 9), Encoding.of(ISO, 9)
    assert commas(["2.125", "7.5"])[0].tolist() == commas(["2125"])[0].tolist()
    with pytest.raises(UserError, match=r"'sent'.*day or the month"):
        dates(["04/03/2024", "25/03/2024"], "sent")
    with pytest.raises(UserError, match="day or the month"):
        Encoding.of(["25.03.2024"], 9)(["04/03/2024"], "sent")


@pytest.mark.slow
def test_a_data_frame_is_read_by_its_own_marks(finished):
    frame = pd.DataFrame({"text": "w1 w5", "desk": "Cork", "price": ["1.900", "7,5"], "sent": ""})
    predicted = Runner(finished.results / "models/d").predict(frame)
    assert [label for label, _ in predicted] == ["urgent", "calm"]


def test_words_among_numbers_and_small_values_beside_huge_ones_stay_apart():
    cells = [*map(str, range(100)), "1000000", "1000000", *["A", "B", ""] * 3]
    assert len(np.unique(Encoding.of(cells, 9)(["A", "B", "", "5", "20", "60"]), axis=0)) == 6


@pytest.mark.slow
def test_shuffled_labels_give_nothing_was_learned_to_every_method(tmp_path, models):
    rows = tickets(400)
    labels = random.Random(0).sample([row[1] for row in rows], len(rows))
    project = project_on(tmp_path, models, [], None, {"features": "auto"}, screen={})
    shuffled = [(row[0], label, *row[2:]) for row, label in zip(rows, labels, strict=True)]
    save_table(project.folder / "train.csv", shuffled, HEADER)
    project.execute()
    answer = answer_of(project)
    assert ("nothing was learned" in answer["verdict"], answer["saved_model"]) == (True, None)


@pytest.mark.slow
def test_deleted_outputs_are_made_again_when_the_blend_needs_them(finished, tmp_path):
    project = finished.copy(tmp_path / "copy")
    for folder in project.results.glob("data/floors/*.outputs"):
        shutil.rmtree(folder)
    assert not any(job.startswith("floors") for job in project.due())
    next(project.results.glob("data/blend/*.json")).unlink()
    assert any(job.startswith("floors") for job in project.execute())
    assert answer_of(project)["method"] == "blend"
