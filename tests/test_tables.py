import csv
import gzip
import io
import json
import zipfile

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tiny import shared
from transformerbench.data.decoding import decode
from transformerbench.data.preparing import Reading, read_examples
from transformerbench.data.table import read_table
from transformerbench.errors import UserError

CLEAN = 'text,label\n"Très bon, merci",yes\n007,no\nNA,no\n"He said ""no""; twice",yes\n'
TEXTS = ["Très bon, merci", "007", "NA", 'He said "no"; twice']
NAMED = Reading(["text"], "label")


def read(folder, content, reading=NAMED, name="table.csv"):
    (folder / name).write_bytes(content.encode() if isinstance(content, str) else content)
    return read_examples(folder / name, reading)


def saved(rows, **dialect):
    text = io.StringIO()
    csv.writer(text, **dialect).writerows(rows)
    return text.getvalue()


def resaved(**dialect):
    return saved(csv.reader(io.StringIO(CLEAN)), **dialect)


FORMS = {
    "clean": CLEAN,
    "byte-order mark": CLEAN.encode("utf-8-sig"),
    "utf-16": CLEAN.encode("utf-16"),
    "windows-1252": CLEAN.encode("cp1252"),
    "windows lines": CLEAN.replace("\n", "\r\n"),
    "old mac lines": CLEAN.replace("\n", "\r"),
    "semicolons": resaved(delimiter=";"),
    "tabs": resaved(delimiter="\t"),
    "all quoted": resaved(quoting=csv.QUOTE_ALL),
    "excel's hint": "sep=;\r\n" + resaved(delimiter=";"),
    "title": "Our reviews\n\n" + CLEAN,
    "padded title": "Our reviews,\n,\n" + CLEAN,
    "empty rows": CLEAN.replace("\n", "\n,\n\n"),
    "empty last column": CLEAN.replace("\n", ",\n"),
    "spaces after commas": CLEAN.replace(",yes", ", yes").replace(",label", ', "label"'),
    "no last line end": CLEAN.rstrip(),
}


@pytest.mark.parametrize("form", FORMS)
def test_a_file_as_people_save_it_reads_like_the_clean_one(tmp_path, form):
    examples, _ = read(tmp_path, FORMS[form])
    assert (examples.texts, examples.labels) == (TEXTS, ["yes", "no", "no", "yes"])
    whole, _ = read(tmp_path, FORMS[form], Reading())
    assert whole.texts[0] == "text: Très bon, merci, label: yes"


def test_compressed_files_read_like_plain_ones(tmp_path):
    assert read(tmp_path, gzip.compress(CLEAN.encode()), name="t.csv.gz")[0].texts == TEXTS
    with zipfile.ZipFile(packed := io.BytesIO(), "w") as archive:
        archive.writestr("data/t.csv", CLEAN)
        archive.writestr("__MACOSX/data/._t.csv", "")
    assert read(tmp_path, packed.getvalue(), name="t.zip")[0].texts == TEXTS


CHARACTERS = st.characters(codec="utf-8", exclude_characters="\0\r\ufeff")
CELLS = st.text(CHARACTERS, min_size=1, max_size=30).map(str.strip).filter(bool)


@given(st.lists(st.tuples(CELLS, CELLS), min_size=1, max_size=8), st.sampled_from(",;\t|"))
def test_generated_tables_come_back_whole(tmp_path_factory, rows, separator):
    path = tmp_path_factory.mktemp("generated") / "table.csv"
    path.write_bytes(saved([("text", "note"), *rows], delimiter=separator).encode())
    assert read_table(path, ["text"]).rows == [list(row) for row in rows]


@given(st.text(CHARACTERS, min_size=1, max_size=200))
def test_valid_utf_8_is_never_taken_for_another_encoding(text):
    assert decode(text.encode(), "file")[0] == text


def test_another_encoding_can_be_named(tmp_path):
    content = "text,label\nПривет,yes\n".encode("cp1251")
    assert read(tmp_path, content, Reading(["text"], encoding="cp1251"))[0].texts == ["Привет"]


def test_a_whole_row_is_pairs_without_the_label_and_empty_cells(tmp_path):
    examples, _ = read(tmp_path, "a,b,label,\n1,,x,9\n2,3,y,\n", Reading(label="label"))
    assert examples.texts == ["a: 1, column 4: 9", "a: 2, b: 3"]


def test_columns_are_found_by_loose_name_or_position(tmp_path):
    content = " Review  Title ,body,Stars\nGood,Very good,5\n,Poor,1\n"
    examples, _ = read(tmp_path, content, Reading(["review title", "2"], "stars"))
    assert (examples.texts, examples.labels) == (["Good Very good", "Poor"], ["5", "1"])


@pytest.mark.parametrize(
    ("content", "reading", "texts"),
    [
        (",review\n0,good\n1,bad\n", Reading(["2"]), ["good", "bad"]),
        ("a,b\ngood,1,\nbad,0,\n", Reading(), ["a: good, b: 1", "a: bad, b: 0"]),
        ("Reviews\nid,reviews,stars\n1,good,5\n2,bad,1\n", Reading(["reviews"]), ["good", "bad"]),
        ("Saved,today\nid,text,stars\n1,good,5\n2,bad,1\n", Reading(["text"]), ["good", "bad"]),
        (
            'text\tn\n"Jaws" is good\t1\n"Bad\t0\n2"\t0\n',
            Reading(["text"]),
            ['"Jaws" is good', '"Bad', '2"'],
        ),
    ],
    ids=[
        "index column",
        "trailing commas",
        "title like a column",
        "two-cell title",
        "unquoted tabs",
    ],
)
def test_no_row_is_lost_to_the_header_or_to_a_stray_quote(tmp_path, content, reading, texts):
    assert read(tmp_path, content, reading)[0].texts == texts


def test_a_cell_is_not_taken_for_a_column_name(tmp_path):
    with pytest.raises(UserError, match="no column 'yes'"):
        read(tmp_path, CLEAN, Reading(label="yes"))


def test_one_column_keeps_its_commas(tmp_path):
    examples, _ = read(tmp_path, 'text\nWell, yes\n"No, never"\n', Reading(["text"]))
    assert examples.texts == ["Well, yes", "No, never"]


def test_the_description_counts_what_is_there_and_what_is_not(tmp_path):
    content = "text,label\na b c,Yes\na b c,yes \nd,yes\n ,no\ne f,\ng,1\nh i,1.0\n"
    examples, prepared = read(tmp_path, content)
    assert (prepared.rows, prepared.duplicates, prepared.mean_words) == (6, 1, 2)
    assert (prepared.rows_without_text, prepared.rows_without_label) == (1, 1)
    assert prepared.labels == {"1": 2, "yes": 3}
    assert examples.labels == ["yes", "yes", "yes", None, "1", "1"]
    assert "'yes' and 'Yes'" in prepared.notes[0]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ('text,label\n"a\nb",x\nc,d,y\n', "line 4: this row has 3 cell"),
        ("text,label\na,x\nb\n", "line 3: this row has 1 cell"),
        ('text,label\na,x\n"b,y\nc,z\n', "line 3: a quote"),
        ("text,label\n", "at least one row"),
        ("", "is empty"),
        ("text,label\n,x\n", "no row with text"),
        ("text,text,label\na,b,c\n", "position instead: 1 or 2"),
        ("texts,label\na,b\n", "Did you mean 'texts'"),
        (b"\x00\x81\x00\x00\xff", "is not text"),
    ],
)
def test_bad_tables_get_a_message_that_names_the_cause(tmp_path, content, message):
    with pytest.raises(UserError, match=message):
        read(tmp_path, content)


@pytest.mark.parametrize(("name", "message"), [("t.xlsx", "as CSV"), ("t.zip", "be unpacked")])
def test_other_formats_are_refused(tmp_path, name, message):
    with pytest.raises(UserError, match=message):
        read(tmp_path, CLEAN, name=name)


@pytest.mark.parametrize(
    ("name", "reading", "expected"),
    [
        ("tables/onlinefoods.csv", Reading(label="Feedback"), {"rows": 388}),
        ("tables/fuel.csv.zip", Reading(), {"rows": 38150}),
        ("tables/netflix_shows.csv", Reading(), {"rows": 2662}),
        ("tables/sentiment_sentences.csv", NAMED, {"rows": 3000, "duplicates": 18}),
        ("tables/newsgroups_sample.csv", NAMED, {"rows": 2000}),
        (
            "tables/fake_news_filipino.csv",
            Reading(["article"], "label"),
            {"rows": 3206, "duplicates": 201, "mean_words": pytest.approx(182.73, abs=0.005)},
        ),
        ("messy/spam_latin1.csv", Reading(["v2"], "v1"), {"rows": 3185, "encoding": "cp1252"}),
        ("messy/banking_multiline.csv", Reading(["text"]), {"rows": 3080}),
    ],
)
def test_public_tables_give_their_published_figures(name, reading, expected):
    _, prepared = read_examples(shared(name), reading)
    assert prepared.model_dump(include=set(expected)) == expected


def test_the_csv_spectrum_parses_as_published():
    for path in shared("messy/csv_spectrum").glob("*.csv"):
        table = read_table(path)
        # Line ends inside a cell are one "\n", however the file was saved.
        expected = json.loads(path.with_suffix(".json").read_text().replace(r"\r\n", r"\n"))
        assert [dict(zip(table.columns, row, strict=True)) for row in table.rows] == expected
