"""Delimited text, as people save and type it."""

import csv
import json
from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from samples import CLEAN, LABELS, NAMED, TEXTS, cells, read, resaved, saved
from tiny import shared
from transformerbench.data.decoding import BLOCK_BYTES, detect_encoding
from transformerbench.data.preparing import read_examples
from transformerbench.data.reading import ReadOptions
from transformerbench.errors import UserError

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
    "utf-16 without a mark": CLEAN.encode("utf-16-le"),
    "bars": resaved(delimiter="|"),
    "single quotes": resaved(quotechar="'"),
    "all in single quotes": resaved(quotechar="'", quoting=csv.QUOTE_ALL),
    "backslashes": resaved(doublequote=False, escapechar="\\", quoting=csv.QUOTE_ALL),
    "export details": "# Exported: today, by hand\n# Rows: 4\n" + CLEAN,
    "details as wide as the table": "Exported,today\n\n" + CLEAN,
    "title as wide as the table": "Film reviews, March\n" + CLEAN,
    "backslashes and tabs": resaved(
        delimiter="\t", doublequote=False, escapechar="\\", quoting=csv.QUOTE_ALL
    ),
    "single quotes and tabs": resaved(delimiter="\t", quotechar="'", quoting=csv.QUOTE_ALL),
    "a rule below the header": CLEAN.replace("label\n", "label\n----,-----\n"),
    "code fence": f"```csv\n{CLEAN}```\n",
    "accents apart": CLEAN.replace("è", "e\u0300"),
    "dos end mark": CLEAN + "\x1a",
    "two files joined": CLEAN.replace("NA,", '\ufeff"Text","Label"\nNA,'),
    "no last line end": CLEAN.rstrip(),
}


@pytest.mark.parametrize("form", FORMS)
def test_a_file_as_people_save_it_reads_like_the_clean_one(tmp_path, form):
    examples, _ = read(tmp_path, FORMS[form])
    assert (examples.texts, examples.labels) == (TEXTS, LABELS)
    whole, _ = read(tmp_path, FORMS[form], ReadOptions())
    assert whole.texts[0] == "text: Très bon, merci, label: yes"


CHARACTERS = st.characters(codec="utf-8", exclude_characters="\0\x1a\r\ufeff")
CELLS = st.text(CHARACTERS, min_size=1, max_size=30).map(str.strip).filter(bool)


@given(
    st.lists(st.tuples(CELLS, CELLS), min_size=1, max_size=8),
    st.sampled_from(",;\t|"),
    st.sampled_from(["utf-8", "utf-8-sig", "utf-16"]),
    st.sampled_from(["\r\n", "\n"]),
    st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
    st.sampled_from([[], [["A title"], []]]),
    st.sampled_from([ReadOptions(["text"]), ReadOptions()]),
)
def test_generated_tables_come_back_whole(
    tmp_path_factory, rows, separator, encoding, end, quoting, title, reading
):
    path = tmp_path_factory.mktemp("generated") / "table.csv"
    table = [*title, ("text", "note"), *rows]
    path.write_bytes(
        saved(table, delimiter=separator, lineterminator=end, quoting=quoting).encode(encoding)
    )
    assert cells(path, reading) == (["text", "note"], [list(row) for row in rows])


PROSE = st.lists(
    st.sampled_from(
        ["so", "good,", "it's", '"no"', "café;", "'em", "a|b", "3,5", "\\", "\n", "好"]
    ),
    min_size=1,
    max_size=12,
).map(lambda words: " ".join(words).strip() or "so")


@given(st.lists(PROSE, min_size=4, max_size=12), st.sampled_from(",;\t|"))
def test_generated_tables_without_a_header_come_back_whole(tmp_path_factory, texts, separator):
    path = tmp_path_factory.mktemp("generated") / "table.csv"
    rows = [[text, str(number % 2)] for number, text in enumerate(texts)]
    path.write_bytes(saved(rows, delimiter=separator).encode())
    assert cells(path)[1] == rows


@given(st.text(CHARACTERS, min_size=1, max_size=200))
def test_valid_utf_8_is_never_taken_for_another_encoding(tmp_path_factory, text):
    path = tmp_path_factory.mktemp("generated") / "table.csv"
    path.write_bytes(text.encode())
    assert detect_encoding(path) == "utf-8"


@pytest.mark.parametrize("encoding", ["utf-8", "cp1252"])
@pytest.mark.parametrize("header", ["text", "BMI"])
def test_an_accent_far_down_the_file_still_decides_the_encoding(tmp_path, encoding, header):
    plain = "plain " * 100 + "\n"
    for lines in (1, 6 * BLOCK_BYTES // len(plain)):
        content = f"{header}\n" + plain * lines + "café\n"
        examples, prepared = read(tmp_path, content.encode(encoding), ReadOptions([header]))
        assert (examples.texts[-1], prepared.encoding) == ("café", encoding)


def test_another_encoding_can_be_named(tmp_path):
    content = "text,label\nПривет,yes\n".encode("cp1251")
    assert read(tmp_path, content, ReadOptions(["text"], encoding="cp1251"))[0].texts == ["Привет"]


def test_a_whole_row_is_pairs_without_the_label_and_empty_cells(tmp_path):
    examples, _ = read(tmp_path, "a,b,label,\n1,,x,9\n2,3,y,\n", ReadOptions(label="label"))
    assert examples.texts == ["a: 1, column 4: 9", "a: 2, b: 3"]


def test_columns_are_found_by_loose_name_or_position(tmp_path):
    content = " Review  Title ,body,Stars\nGood,Very good,5\n,Poor,1\n"
    examples, _ = read(tmp_path, content, ReadOptions(["review title", "2"], "stars"))
    assert (examples.texts, examples.labels) == (["Good Very good", "Poor"], ["5", "1"])


@pytest.mark.parametrize(
    ("content", "reading", "texts"),
    [
        (",review\n0,good\n1,bad\n", ReadOptions(["2"]), ["good", "bad"]),
        ("a,b\ngood,1,\nbad,0,\n", ReadOptions(), ["a: good, b: 1", "a: bad, b: 0"]),
        (
            "Reviews\nid,reviews,stars\n1,good,5\n2,bad,1\n",
            ReadOptions(["reviews"]),
            ["good", "bad"],
        ),
        ("Saved,today\nid,text,stars\n1,good,5\n2,bad,1\n", ReadOptions(["text"]), ["good", "bad"]),
        (
            'text\tn\n"Jaws" is good\t1\n"Bad\t0\n2"\t0\n',
            ReadOptions(["text"]),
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
        read(tmp_path, CLEAN, ReadOptions(label="yes"))


def test_one_column_keeps_its_commas(tmp_path):
    examples, _ = read(tmp_path, 'text\nWell, yes\n"No, never"\n', ReadOptions(["text"]))
    assert examples.texts == ["Well, yes", "No, never"]


def test_the_description_counts_what_is_there_and_what_is_not(tmp_path):
    content = "text,label\na b c,Yes\na b c,yes \nd,yes\n ,no\ne f,\ng,1\nh i,1.0\n"
    examples, prepared = read(tmp_path, content)
    assert (prepared.rows, prepared.duplicates, prepared.mean_words) == (6, 1, 2)
    assert (prepared.rows_without_text, prepared.rows_without_label) == (1, 1)
    assert prepared.labels == {"1": 2, "Yes": 3}
    assert examples.labels == ["Yes", "Yes", "Yes", None, "1", "1"]
    assert prepared.notes[:-1] == [
        "The labels 'Yes' and 'yes ' and 'yes' count as one. If they differ, rename one.",
        "The labels '1' and '1.0' count as one. If they differ, rename one.",
    ]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ('text,label\n"a\nb",x\nc,d,y\n', "line 4: this row has 3 cell"),
        ("text,label\na,x\nb\n", "line 3: this row has 1 cell"),
        ('text,label\n"a, b",x\n"b,y\nc,z\n', "line 3: a quote"),
        ("<!DOCTYPE html>\n<p>text,label", "a web page"),
        ("version https://git-lfs.github.com/spec/v1\noid", "Git LFS"),
        ("good film,1\nbad film,0\npoor,1\n", "seems to have no header"),
        ("text,label\né,x\n".encode() + b"a,x\n" * BLOCK_BYTES + b"\xe9,x\n", "`encoding`"),
        ("label,text\n1,Well, yes\n2,No, never\n", "line 2: this row has 3"),
        ("text,label\n", "at least one row"),
        ("", "is empty"),
        ("text,label\n,x\n", "no row with text"),
        ("text,text,label\na,b,c\n", "position instead: 1 or 2"),
        ("texts,label\na,b\n", "Did you mean 'texts'"),
        (b"\x00\x81\x00\x00\xff", "is not text"),
    ],
    ids=lambda value: repr(value)[:30],
)
def test_bad_tables_get_a_message_that_names_the_cause(tmp_path, content, message):
    with pytest.raises(UserError, match=message):
        read(tmp_path, content)


def test_conflicting_labels_are_counted_by_text_and_by_row(tmp_path):
    content = "text,label\nso so,a\nSo  so,b\nso so,a\nfine,a\nfine,A\nfine,\nbad, b\n"
    _, prepared = read(tmp_path, content)
    assert (prepared.conflicting_texts, prepared.conflicting_rows, prepared.duplicates) == (1, 3, 3)
    assert prepared.distinct_texts == {"a": 2, "b": 2}
    assert "The labels 'b' and ' b' count as one. If they differ, rename one." in prepared.notes


def test_labels_stay_as_typed(tmp_path):
    typed = ["NA", "null", "007", "7", "2024-01-02", "1.10", "1.1"]
    assert (
        read(tmp_path, saved([["text", "label"], *zip(typed, typed, strict=True)]))[0].labels
        == typed
    )


@pytest.mark.parametrize(
    ("name", "content", "rows"),
    [
        ("t.csv", "Good film,1\nBad,0\nFine,1\n", 3),
        ("t.csv", "ham,See you\nspam,Win\nham,Ok\n", 3),
        ("t.csv", "Our reviews\n\nGood film,1\nBad,0\nFine,1\n", 3),
        ("t.csv", "1;0,5\n2;1,5\n3;2,5\n", 3),
        ("t.csv", "1;0,5\n2;1,5\n3;2,5\0\n", 3),
        ("t.txt", 'Well, yes\n"No," he said, twice\nNever\n', 3),
        ("t.txt", "Well, yes\nNo, never\nSure, why not\n", 3),
        ("t.csv", "This one was well worth the money.\nNo\n", 2),
        ("t.csv", "text\nWell, yes\nNo, never\n", 2),
        ("t.txt", "review\nGood\nBad\n", 2),
        ("t.csv", "land,2019,2020\nPeru,1.5,2.5\nChad,2.5,3.5\n", 2),
        ("t.csv", "0,1\nGood film,1\nBad,0\nFine,1\n", 3),
        ("t.csv", ",text\n0,good\n1,bad\n", 2),
        ("t.csv", "What did you think of the film?,Seen it?\nGood,yes\nBad,yes\n", 2),
        ("t.csv", "Who,,Scores\nid,note,stars\n1,good,5\n2,bad,1\n", 2),
        ("t.csv", "How do I reset my PIN?,pin\nWhere is my new card now?,card\n", 2),
        ("t.csv", "no label for this one,\ngood,a\nbad,b\nfine,a\n", 4),
        ("t.csv", "text,\ngood,a\nbad,b\nfine,a\n", 3),
        ("t.tsv", 'text\n"one\ntwo"\nthree\n', 2),
        ("t.txt", 'text\n"one\ntwo"\nthree\n', 2),
        ("t.tsv", '"text"\t"label"\n"1"\t"good"\t"a"\n"2"\t"bad"\t"b"\n', 2),
        ("t.csv", "a,b\nx,1\n\ny,2\nz,3\n", 3),
    ],
)
def test_a_header_is_told_from_data_without_any_setting(tmp_path, name, content, rows):
    assert read(tmp_path, content, ReadOptions(), name)[1].rows == rows


def test_a_file_without_a_header_gives_the_same_examples_and_says_so(tmp_path):
    examples, prepared = read(tmp_path, CLEAN.partition("\n")[2], ReadOptions(["1"], "2"))
    assert (examples.texts, examples.labels, prepared.header) == (TEXTS, LABELS, False)
    assert "`header: true`" in prepared.notes[0]


def test_a_first_row_that_could_be_either_is_settled_by_the_study(tmp_path):
    content = "It rained all day in the hills.,comment\nSun at last on the coast.,bug\n"
    with pytest.raises(UserError, match=r"line 1.*`header`"):
        read(tmp_path, content, ReadOptions(["1"]))
    for header, rows in ((False, 2), (True, 1), (1, 1)):
        assert read(tmp_path, content, ReadOptions(["1"], header=header))[1].rows == rows


@pytest.mark.parametrize(
    ("content", "note"),
    [
        ("Loved it\nThis one was well worth the money.\n", "`header: false`"),
        ('label\ttext\na\t"Dear Ann\n\tthanks"\nb\tno\n', "Quotes are read as text"),
        ("text,label\ngood,a\nbad,b\n\nlabel,count\na,1\n", "another table: line 5"),
        ("text,stars\ngood,5\nbad,1\nAverage,3\n", "a footnote: line 4"),
    ],
)
def test_a_guess_that_could_cost_or_add_a_row_is_pointed_out(tmp_path, content, note):
    assert note in read(tmp_path, content, ReadOptions())[1].notes[0]


def test_a_backslash_that_escapes_nothing_stays(tmp_path):
    content = 'text,label\n"said \\"hi\\" twice",a\n"in C:\\temp",b\n'
    assert read(tmp_path, content)[0].texts == ['said "hi" twice', "in C:\\temp"]


def test_a_title_above_one_column_and_numbers_as_names(tmp_path):
    assert read(tmp_path, "Export\nsaid\nfoo\n", ReadOptions(["said"]))[0].texts == ["foo"]
    for text, label in ("01", "12"):
        examples, _ = read(tmp_path, "0,1\ngood,a\nbad,b\n", ReadOptions([text], label))
        assert (examples.texts, examples.labels) == (["good", "bad"], ["a", "b"])


def test_a_stray_quote_in_a_typed_file_is_text(tmp_path):
    examples, _ = read(tmp_path, 'text,label\n"Jaws" is good,x\n"Bad,y\n\'Tis\',x\n')
    assert examples.texts == ['"Jaws" is good', '"Bad', "'Tis'"]


def test_units_and_totals_are_flagged_and_stay_until_the_study_skips_them(tmp_path):
    content = "item,weight,price\n,kg,$\ntea,1,2\nrice,5,3\nTotal,6,5\n"
    _, prepared = read(tmp_path, content, ReadOptions())
    assert prepared.rows == 4
    assert "units: line 2" in prepared.notes[0]
    assert "totals: line 5. If so, set `skip_rows: [5]`" in prepared.notes[1]
    _, prepared = read(tmp_path, content, ReadOptions(skip_rows=[2, 5]))
    assert (prepared.rows, prepared.notes) == (
        2,
        ["Left out by `skip_rows`: lines 2, 5. Check that after any edit of the file."],
    )


def test_a_ragged_row_can_be_skipped_by_the_number_in_its_message(tmp_path):
    content = CLEAN + "one,too,many\n"
    with pytest.raises(UserError, match=r"skip_rows: \[6\]"):
        read(tmp_path, content)
    assert read(tmp_path, content, replace(NAMED, skip_rows=[6]))[0].texts == TEXTS


@pytest.mark.parametrize(
    ("name", "reading", "expected"),
    [
        ("tables/onlinefoods.csv", ReadOptions(label="Feedback"), {"rows": 388}),
        ("tables/fuel.csv.zip", ReadOptions(), {"rows": 38150}),
        ("tables/netflix_shows.csv", ReadOptions(), {"rows": 2662}),
        ("tables/sentiment_sentences.csv", NAMED, {"rows": 3000, "duplicates": 18}),
        ("tables/newsgroups_sample.csv", NAMED, {"rows": 2000}),
        (
            "tables/fake_news_filipino.csv",
            ReadOptions(["article"], "label"),
            {"rows": 3206, "duplicates": 201, "mean_words": pytest.approx(182.73, abs=0.005)},
        ),
        ("messy/spam_latin1.csv", ReadOptions(["v2"], "v1"), {"rows": 3185, "encoding": "cp1252"}),
        ("messy/banking_multiline.csv", ReadOptions(["text"]), {"rows": 3080}),
        ("messy/imdb_stray_quotes.txt", ReadOptions(["1"], "2"), {"labels": {"0": 500, "1": 500}}),
        (
            "messy/prodigy_nested.jsonl",
            ReadOptions(["text", "meta.source"], "answer"),
            {"rows": 830},
        ),
        ("messy/fakenews_spanish.xlsx", ReadOptions(["text"], "category"), {"rows": 295}),
    ],
)
def test_public_tables_give_their_published_figures(name, reading, expected):
    _, prepared = read_examples(shared(name), reading)
    assert prepared.model_dump(include=set(expected)) == expected
    assert read_examples(shared(name), ReadOptions())[1].rows == prepared.rows


def test_the_csv_spectrum_parses_as_published():
    for path in shared("messy/csv_spectrum").glob("*.csv"):
        columns, rows = cells(path)
        # Line ends inside a cell are one "\n", however the file was saved.
        expected = json.loads(path.with_suffix(".json").read_text().replace(r"\r\n", r"\n"))
        assert [dict(zip(columns, row, strict=True)) for row in rows] == expected


PAIRED = 'query,passage,label\nq one,"p\tone ""x""",a\nq two,,b\n,p three,a\nq one p,one,b\n'


def test_a_pair_keeps_its_texts_apart_and_needs_both(tmp_path):
    examples, prepared = read(
        tmp_path, PAIRED, ReadOptions(["query"], "label", text_pair="passage")
    )
    assert examples.texts == [("q one", 'p\tone "x"'), ("q one p", "one")]
    assert (examples.labels, prepared.rows_without_text, prepared.mean_words) == (
        ["a", "b"],
        2,
        4.5,
    )
    examples.save(tmp_path / "stored")
    assert type(examples).load(tmp_path / "stored") == examples
    whole = read(tmp_path, PAIRED, ReadOptions(label="label", text_pair="2"))[0]
    assert whole.texts[1] == ("query: q one p", "one")


@pytest.mark.parametrize(
    ("column", "message"),
    [("query", "both texts"), ("label", "both the label"), ("pasage", "Did you mean 'passage'")],
)
def test_a_pair_needs_a_column_of_its_own(tmp_path, column, message):
    with pytest.raises(UserError, match=message):
        read(tmp_path, PAIRED, ReadOptions(["query"], "label", text_pair=column))


def test_a_stray_quote_in_one_column_gets_a_message_that_can_be_printed(tmp_path):
    (path := tmp_path / "t.csv").write_text('text\n"Good" film\nBad film\n')
    with pytest.raises(UserError, match=r"line 2.*\(the line's end expected after"):
        read_examples(path, ReadOptions(quote='"'))
