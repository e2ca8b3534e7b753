"""JSON, Parquet, workbooks and archives, and the limits on them all."""

import bz2
import datetime
import gzip
import io
import json
import lzma
import tarfile
import zipfile
from dataclasses import replace

import openpyxl
import pandas as pd
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pyarrow import parquet

from samples import CLEAN, LABELS, NAMED, RECORDS, TEXTS, cells, read
from transformerbench.data.reading import Limits, ReadOptions
from transformerbench.data.unpacking import zstd
from transformerbench.errors import UserError

FRAME = pd.DataFrame(RECORDS)
ROWS = [["text", "label"], *map(list, zip(TEXTS, LABELS, strict=True))]
LINES = "".join(json.dumps(record, ensure_ascii=False) + "\n" for record in RECORDS)


def workbook(**sheets):
    book = openpyxl.Workbook()
    book.remove(book.active)
    for title, rows in sheets.items():
        sheet = book.create_sheet(title)
        for row in rows:
            sheet.append(row)
        for cell in (cell for row in sheet.iter_rows() for cell in row):
            if isinstance(cell.value, str):
                cell.data_type = "s"  # as typed after an apostrophe, and so no formula
    book.save(saved := io.BytesIO())
    return saved.getvalue()


def zipped(members):
    with zipfile.ZipFile(packed := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in members.items():
            archive.writestr(name, content)
    return packed.getvalue()


def tarred(name, content):
    with tarfile.open(fileobj=(packed := io.BytesIO()), mode="w:gz") as archive:
        info = tarfile.TarInfo(name)
        info.size = len(content)
        archive.addfile(info, io.BytesIO(content))
    return packed.getvalue()


FORMS = {
    "lines.jsonl": LINES,
    "lines.json": LINES,
    "lines.txt": LINES,
    "windows.jsonl": LINES.replace("\n", "\r\n\r\n").encode("utf-16"),
    "typed.jsonl": "// reviews\n" + LINES.replace("}\n", ",},\n"),
    "indented.jsonl": "\n".join(json.dumps(record, indent=2) for record in RECORDS),
    "array.jsonl": json.dumps(RECORDS),
    "array.json": json.dumps(RECORDS, indent=1).encode("utf-8-sig"),
    "wrapped.json": json.dumps({"version": 1, "result": {"items": RECORDS}}),
    "rows.json": json.dumps(ROWS),
    "lists.json": json.dumps({"text": TEXTS, "label": LABELS}),
    "versioned.json": json.dumps({"version": 1, "data": {"text": TEXTS, "label": LABELS}}),
    "sheets.json": json.dumps({"range": "A1:B5", "values": ROWS}),
    "query.json": json.dumps({"columns": [{"name": name} for name in ROWS[0]], "rows": ROWS[1:]}),
    "named index.json": FRAME.set_axis(list("abcd")).to_json(),
    "csv.json": CLEAN,
    "joined.jsonl": LINES.replace("\n", "\n\ufeff"),
    "by id.json": json.dumps({f"id{i}": record for i, record in enumerate(RECORDS)}),
    **{f"{o}.json": FRAME.to_json(orient=o) for o in ("columns", "index", "split")},
    "table.json": FRAME.to_json(orient="table", index=False),
    "t.parquet": FRAME.set_axis([9, 3, 5, 1]).to_parquet(),
    "t.xlsx": workbook(data=ROWS),
    "misnamed.csv": workbook(data=ROWS),
    "title.xlsx": workbook(data=[["Our reviews"], [], *ROWS[:2], [], *ROWS[2:]]),
    "offset.xlsx": workbook(data=[[], *([None, *row] for row in ROWS)]),
    "notes first.xlsx": workbook(notes=[["Read me"]], empty=[], data=ROWS),
    "t.csv.gz": gzip.compress(CLEAN.encode()),
    "t.csv.bz2": bz2.compress(CLEAN.encode()),
    "t.jsonl.xz": lzma.compress(LINES.encode()),
    "t.jsonl.zst": zstd.compress(LINES.encode()),
    "t.tar.gz": tarred("../../t.csv", CLEAN.encode()),
    "mac.zip": zipped({"data/t.csv": CLEAN, "__MACOSX/data/._t.csv": "", "README.txt": "Hello"}),
    "nested.zip": zipped({"t.xlsx": workbook(data=ROWS)}),
    "unpacked already.csv.gz": CLEAN,
}


@pytest.mark.parametrize("name", FORMS)
def test_every_format_gives_the_same_examples(tmp_path, name):
    examples, _ = read(tmp_path, FORMS[name], name=name)
    assert (examples.texts, examples.labels) == (TEXTS, LABELS)
    whole, _ = read(tmp_path, FORMS[name], ReadOptions(), name)
    assert whole.texts[1:3] == ["text: 007, label: no", "text: NA, label: no"]


CELLS = st.text(st.characters(exclude_categories=["C"]), min_size=1).map(str.strip).filter(bool)
SAVERS = {
    "t.jsonl": lambda frame: frame.to_json(
        orient="records", lines=True, force_ascii=False
    ).encode(),
    "t.json": lambda frame: frame.to_json(orient="records").encode(),
    "t.parquet": pd.DataFrame.to_parquet,
    "t.xlsx": lambda frame: workbook(data=[list(frame), *frame.to_numpy().tolist()]),
}


@pytest.mark.parametrize("name", SAVERS)
@given(rows=st.lists(st.lists(CELLS, min_size=2, max_size=2), min_size=1, max_size=6))
def test_generated_tables_come_back_whole(tmp_path_factory, name, rows):
    path = tmp_path_factory.mktemp("generated") / name
    path.write_bytes(SAVERS[name](pd.DataFrame(rows, columns=["text", "note"])))
    assert cells(path) == (["text", "note"], rows)


@pytest.mark.parametrize(
    "content",
    [
        json.dumps(TEXTS, indent=1),
        json.dumps({"name": "reviews", "text": TEXTS}),
        FRAME.text.to_json(),
        FRAME.text.to_json(orient="split"),
        FRAME[["text"]].to_json(),
        json.dumps(
            {
                "reviews": {
                    f"r{i}": {"text": t, "spans": [{"a": 1}] * i} for i, t in enumerate(TEXTS)
                }
            }
        ),
    ],
)
def test_json_of_texts_alone_gives_a_row_for_each(tmp_path, content):
    assert read(tmp_path, content, ReadOptions(["1"]), "t.json")[0].texts == TEXTS


def test_one_record_with_a_list_in_it_is_one_row_and_says_so(tmp_path):
    content = '{"text": "a b", "spans": [{"text": "a"}, {"text": "b"}]}'
    examples, prepared = read(tmp_path, content, ReadOptions(["text"]), "t.jsonl")
    assert (examples.texts, "single record" in prepared.notes[0]) == (["a b"], True)


def test_a_sheet_that_only_explains_the_columns_is_not_the_table(tmp_path):
    content = workbook(key=[["column", "meaning"], ["text", "what was said"]], data=ROWS)
    assert read(tmp_path, content, ReadOptions(["text"]), "t.xlsx")[0].texts == TEXTS


def test_json_values_stay_as_typed_and_nested_keys_are_columns(tmp_path):
    content = (
        '{"a": 1.50, "b": 12345678901234567890, "c": null, "m": {"tags": ["x", 2], "ok": true}}\n'
        '{"a": NaN, "late": "half \\ud83d"}\n{"a": null}\n'
    )
    examples, prepared = read(tmp_path, content, ReadOptions(), "t.jsonl")
    assert examples.texts == [
        "a: 1.50, b: 12345678901234567890, m.tags: x, 2, m.ok: true",
        "late: half \ufffd",
    ]
    assert prepared.rows_without_text == 1


def test_typed_cells_read_as_they_are_shown(tmp_path):
    day = datetime.datetime(2024, 1, 2)
    row = [7, 1.5, "007", "=1+1", day, day.replace(hour=3), True]
    (tmp_path / "t.xlsx").write_bytes(workbook(data=[list("abcdefg"), row]))
    shown = ["7", "1.5", "007", "=1+1", "2024-01-02", "2024-01-02 03:00:00"]
    assert cells(tmp_path / "t.xlsx")[1] == [[*shown, "TRUE"]]
    columns = {name: [value] for name, value in zip("abcdefg", row, strict=True)}
    columns |= {"h": pa.array([0.1], pa.float32()), "i": [{"j": 2.0}], "k": [None]}
    parquet.write_table(pa.table(columns), tmp_path / "t.parquet")
    assert cells(tmp_path / "t.parquet") == (
        [*"abcdefgh", "i.j", "k"],
        [[*shown, "true", "0.1", "2", ""]],
    )


def test_a_workbooks_rows_keep_the_numbers_that_it_shows(tmp_path):
    rows = [
        [],
        [],
        [None, "item", "price"],
        [None, "tea", 2],
        [None, "rice", 3],
        [None, "Total", 5],
    ]
    _, prepared = read(tmp_path, workbook(data=rows), ReadOptions(), "t.xlsx")
    assert "totals: row 6" in prepared.notes[0]


@pytest.mark.parametrize(
    ("name", "content", "key", "value"),
    [
        ("t.xlsx", workbook(train=ROWS, test=ROWS[:3]), "sheet", "Test"),
        ("t.json", json.dumps({"train": RECORDS, "test": RECORDS[:2]}), "sheet", "test"),
        (
            "t.zip",
            zipped({"train.csv": CLEAN, "x/test.json": json.dumps(RECORDS[:2])}),
            "file",
            "test.json",
        ),
    ],
    ids=["workbook", "json", "zip"],
)
def test_several_tables_need_the_setting_that_the_message_names(
    tmp_path, name, content, key, value
):
    with pytest.raises(UserError, match=f"`{key}`.*train"):
        read(tmp_path, content, name=name)
    assert read(tmp_path, content, replace(NAMED, **{key: value}), name)[0].texts == TEXTS[:2]
    with pytest.raises(UserError, match="Did you mean"):
        read(tmp_path, content, replace(NAMED, **{key: value + "s"}), name)


BROKEN = {
    "truncated.jsonl": (LINES + '{"text": "cut', "line 5, character 10"),
    "mixed.jsonl": (LINES + "[1]\n", "line 5: unlike the first"),
    "python.json": ("[\n{'text': 'a'}]", "line 2.*double quotes"),
    "ragged.json": ('{"columns": ["text", "label"], "data": [["a", "b"], ["c"]]}', "record 2"),
    "two.zip": (zipped({"train.txt": "a", "info.json": "{}"}), "`file`"),
    "deep.json": ("[" * 100_000, "nested too deeply"),
    "nothing.json": ("[]", "no rows"),
    "keyless.json": ("[{}]", "no rows"),
    "object.json": ("{}", "no rows"),
    "truncated.csv.gz": (FORMS["t.csv.gz"][:-9], "cannot be opened"),
    "truncated.xlsx": (FORMS["t.xlsx"][:-99], "cannot be opened"),
    "truncated.parquet": (FORMS["t.parquet"][:-9], "as Parquet"),
    "empty.zip": (zipped({}), "no table"),
    "empty.xlsx": (workbook(data=[]), "is empty"),
    "letter.docx": (zipped({"[Content_Types].xml": ""}), "as a workbook"),
}


@pytest.mark.parametrize("name", BROKEN)
def test_a_broken_file_gets_a_message_that_names_the_cause(tmp_path, name):
    with pytest.raises(UserError, match=BROKEN[name][1]):
        read(tmp_path, BROKEN[name][0], name=name)


@pytest.mark.parametrize(
    ("limit", "value", "name", "message"),
    [
        ("FILE_BYTES", 99, "lines.jsonl", "over the limit"),
        ("DOCUMENT_BYTES", 99, "array.json", "JSON Lines"),
        ("DOCUMENT_BYTES", 99, "t.xlsx", "unpacks to more"),
        ("LINE_CHARACTERS", 30, "lines.jsonl", "line 1: this line is over"),
        ("CELL_CHARACTERS", 16, "t.csv.gz", "line 5: a cell is over"),
        ("CELL_CHARACTERS", 16, "t.parquet", "row 4: a cell is over"),
        ("COLUMNS", 1, "lines.jsonl", "more columns"),
    ],
)
def test_each_limit_is_enforced(tmp_path, monkeypatch, limit, value, name, message):
    monkeypatch.setattr(Limits, limit, value)
    with pytest.raises(UserError, match=message):
        read(tmp_path, FORMS[name], name=name)


@pytest.mark.parametrize("pack", [gzip.compress, lambda content: zipped({"t.csv": content})])
def test_a_small_file_that_unpacks_to_a_huge_one_is_refused(tmp_path, monkeypatch, pack):
    monkeypatch.setattr(Limits, "UNPACKED_ALWAYS_BYTES", 1000)
    with pytest.raises(UserError, match="unpacks to more"):
        read(tmp_path, pack(b"a" * 10**7))


def test_a_cell_as_long_as_a_book_is_read(tmp_path):
    book = "word " * 250_000 + "end"
    assert read(tmp_path, f"text,label\n{book},x\n")[0].texts == [book]
