"""`predict` gives a table's ids, names and values back as they went in."""

import csv
import json
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal
from pathlib import Path

import openpyxl
import pandas as pd
import pyarrow as pa
import pytest
import xlsxwriter
from hypothesis import given, settings
from hypothesis import strategies as st
from pyarrow import parquet

from labelling import json_lines, predicted, save_classifier, sheet_rows
from tiny import save_table
from transformerbench.cli.outputs import workbook
from transformerbench.data.preparing import read_examples
from transformerbench.data.reading import ReadOptions
from transformerbench.data.spreadsheets import as_text

ADDED = ["predicted", "confidence", "unsure"]
FRAME = pd.DataFrame({"text": ["w1", "w0", None], "n": [1, 2, 3]})
WORDS = st.text(st.characters(exclude_categories=["Cs"]), min_size=1, max_size=8)
WORDS |= st.sampled_from(["007", " a ", "=1+1", "-5%", "a\r\nb", 'a, "b"', "NA", "_x000D_"])
INTEGERS = st.integers(-(2**63), 2**63 - 1)
MOMENTS = st.datetimes(datetime(1800, 1, 1), datetime(2200, 1, 1))
# For each kind of column: its values, its type in Parquet, and how to read it from text.
KINDS = {
    "words": (WORDS, pa.string(), str),
    "integer": (INTEGERS, pa.int64(), int),
    "float": (st.floats(allow_nan=False, allow_infinity=False), pa.float64(), float),
    "flag": (st.booleans(), pa.bool_(), json.loads),
    "list": (st.lists(WORDS | st.none(), max_size=2), pa.list_(pa.string()), json.loads),
    "object": (
        st.fixed_dictionaries({"n": INTEGERS, "tags": st.lists(WORDS, max_size=2)}),
        pa.struct({"n": pa.int64(), "tags": pa.list_(pa.string())}),
        json.loads,
    ),
    "decimal": (st.decimals(-(10**20), 10**20, places=4), pa.decimal128(30, 4), Decimal),
    "zoned": (
        MOMENTS.map(lambda moment: moment.replace(tzinfo=UTC)),
        pa.timestamp("us", "+05:30"),
        datetime.fromisoformat,
    ),
    "day": (st.dates(date(1901, 1, 1), date(2200, 1, 1)), pa.date32(), date.fromisoformat),
}
HELD = {
    "csv": ["words"],
    "tsv": ["words"],
    "json": list(KINDS)[:6],
    "jsonl": list(KINDS)[:6],
    "parquet": list(KINDS),
    "xlsx": ["words", "flag", "day"],
}


@pytest.fixture(scope="module")
def shared_model(tmp_path_factory):
    return save_classifier(tmp_path_factory.mktemp("saved") / "model", text=["text"])


@pytest.fixture
def model(here, shared_model):
    (here / "model").symlink_to(shared_model)


def write(path, rows):
    names, lists = list(rows[0]), [list(row.values()) for row in rows]
    if path.suffix == ".parquet":
        types = [(name, KINDS.get(name, KINDS["words"])[1]) for name in names]
        parquet.write_table(pa.Table.from_pylist(rows, pa.schema(types)), path)
    elif path.suffix == ".xlsx":
        options = {"strings_to_formulas": False, "default_date_format": "yyyy-mm-dd"}
        with xlsxwriter.Workbook(path, options) as book:
            sheet = book.add_worksheet()
            for number, cells in enumerate([names, *lists]):
                sheet.write_row(number, 0, cells)
    elif path.suffix in (".json", ".jsonl"):
        lines = "\n".join(map(json.dumps, rows))
        path.write_text(json.dumps(rows) if path.suffix == ".json" else lines)
    else:
        with path.open("w", encoding="utf-8", newline="") as file:
            csv.writer(file, "excel" if path.suffix == ".csv" else "excel-tab").writerows(
                [names, *lists]
            )


def read(path):
    if path.suffix == ".parquet":
        return parquet.read_table(path).to_pylist()
    if path.suffix == ".jsonl":
        return json_lines(path)
    if path.suffix == ".xlsx":
        names, *rows = sheet_rows(path)
        return [dict(zip(names, row, strict=True)) for row in rows]
    with path.open(encoding="utf-8", newline="") as file:
        return list(csv.DictReader(file, dialect="excel" if path.suffix == ".csv" else "excel-tab"))


def comes_back(value, found, kind, source, ending):
    untyped = ending in ("csv", "tsv")
    if value is None:
        return found == ("" if untyped or ending == "xlsx" or source in ("csv", "tsv") else None)
    if kind == "words":
        return found == (as_text(value) if untyped else value)
    if isinstance(found, str):
        may_be_text = {"parquet": [], "jsonl": ["zoned", "day"]}.get(ending, KINDS)
        return kind in may_be_text and KINDS[kind][2](found) == value
    if kind == "float":
        return float(found) == value
    return (Decimal(str(found)) if kind == "decimal" else found) == value


@pytest.mark.parametrize("source", HELD)
@settings(max_examples=15)
@given(data=st.data())
def test_typed_tables_come_back_in_every_format(tmp_path_factory, shared_model, source, data):
    columns = {kind: KINDS[kind][0] | st.none() for kind in HELD[source]}
    drawn = data.draw(st.lists(st.fixed_dictionaries(columns), min_size=1, max_size=4))
    rows = [{"text": f"w{i % 2}"} | {k: row[k] for k in columns} for i, row in enumerate(drawn)]
    write(table := tmp_path_factory.mktemp("typed") / f"t.{source}", rows)
    for ending in ("csv", "tsv", "jsonl", "parquet", "xlsx"):
        predicted(table, out=(out := table.with_name(f"out.{ending}")), model=shared_model)
        for row, found in zip(rows, read(out), strict=True):
            assert list(found) == [*row, *ADDED]
            assert found["predicted"] == {"w0": "no", "w1": "yes"}[row["text"]]
            for kind in columns:
                assert comes_back(row[kind], found[kind], kind, source, ending), (ending, kind)


@pytest.mark.parametrize(
    ("index", "name"),
    [
        (pd.Index([9, 3, 5]), "__index_level_0__"),
        (pd.Index(["a", "b", "c"], name="ticket"), "ticket"),
        (pd.RangeIndex(10, 16, 2), "index"),
        (pd.RangeIndex(3, name="row"), "row"),
    ],
)
def test_a_parquet_file_s_index_comes_back(model, index, name):
    (frame := FRAME.set_axis(index)).to_parquet("t.parquet")
    assert [row[name] for row in predicted("t.parquet")] == list(map(str, index))
    predicted("t.parquet", out="out.parquet")
    pd.testing.assert_frame_equal(pd.read_parquet("out.parquet").drop(columns=ADDED), frame)
    predicted("t.parquet", "--skip-rows", "2", out="out.parquet")
    assert list(pd.read_parquet("out.parquet").index) == [index[0], index[2]]


def test_parquet_keeps_its_schema_and_pandas_types(model):
    frame = FRAME.assign(
        predicted=pd.array([1, None, 2**60], "Int64"),
        size=pd.Categorical(["s", "l", None], ["s", "m", "l"], ordered=True),
        at=pd.date_range("2024-03-31 00:00:00.000000001", periods=3, tz="Europe/Oslo"),
        raw=[b"\xff", b"a", None],
    )
    frame.attrs = {"source": "a survey"}
    frame.to_parquet("t.parquet")
    predicted("t.parquet", out="out.parquet")
    back = pd.read_parquet("out.parquet").drop(columns=ADDED)
    pd.testing.assert_frame_equal(back, frame.rename(columns={"predicted": "input_predicted"}))
    assert back.attrs == frame.attrs
    first = predicted("t.parquet")[0]
    assert (first["at"], first["raw"]) == ("2024-03-31T00:00:00.000000001+01:00", "base64:/w==")


@pytest.mark.parametrize(
    ("content", "name"),
    [
        (FRAME.set_axis(list("abc")).to_json(orient="columns"), "id"),
        (FRAME.set_axis(list("abc")).to_json(orient="index"), "id"),
        (FRAME.set_axis(list("abc")).to_json(orient="split"), "index"),
        (FRAME.set_axis(list("abc")).to_json(orient="table"), "index"),
        (FRAME.text.set_axis(list("abc")).to_json(), "id"),
        (FRAME.text.set_axis(list("abc")).to_json(orient="split"), "index"),
        ('{"a": {"text": "w1", "id": 7}, "b": {"text": "w0"}, "c": null}', "key"),
    ],
)
def test_a_json_document_s_ids_come_back(here, model, content, name):
    (here / "t.json").write_text(content)
    found = [(row[name], row["predicted"]) for row in predicted("t.json")]
    assert found == [("a", "yes"), ("b", "no"), ("c", "")]


@pytest.mark.parametrize(
    "document", [{"review_1": {"text": "w1"}}, {"review_1": "w1", "review_2": "w0"}]
)
def test_ids_that_are_like_names_come_back(here, model, document):
    (here / "t.json").write_text(json.dumps(document))
    assert [row["id"] for row in predicted("t.json")] == list(document)


def test_ids_stay_out_of_a_whole_row_s_text(here):
    FRAME.set_axis(list("abc")).to_json("t.json", orient="split")
    FRAME.set_axis(pd.RangeIndex(1, 4, name="row")).to_parquet("t.parquet")
    for name in ("t.json", "t.parquet"):
        assert read_examples(Path(name), ReadOptions())[0].texts[0] == "text: w1, n: 1"


def test_json_lines_keep_their_digits_and_their_keys(here, model):
    lines = [
        '{"text": "w1", "a": 1.50, "b": 123456789012345678901234567890, "m": {"x": [1, {}]}',
        '{"b": null, "late": "half \\ud83d", "text": "w0", "a": 1e400',
    ]
    (here / "t.jsonl").write_text("}\n".join([*lines, ""]))
    predicted("t.jsonl", out="out.jsonl")
    written = (here / "out.jsonl").read_text().splitlines()
    assert [line.partition(', "predicted"')[0] for line in written] == lines


@pytest.mark.parametrize(
    ("typed", "kind", "values"),
    [
        (["1", "2.5"], pa.float64(), [1.0, 2.5]),
        (["1", str(2**63)], pa.uint64(), [1, 2**63]),
        ([str(2**53 + 1), "0.5"], pa.decimal128(17, 1), [2**53 + 1, Decimal("0.5")]),
        (["null", "0." + "1" * 20], pa.decimal128(21, 20), [None, Decimal("0." + "1" * 20)]),
        (["1.50", "true", '"a"', "{}"], pa.string(), ["1.50", "true", "a", "{}"]),
        (["[]", "[1]"], pa.list_(pa.int64()), [[], [1]]),
    ],
)
def test_a_column_of_json_gets_a_type_that_holds_all_of_it(here, model, typed, kind, values):
    (here / "t.jsonl").write_text("".join(f'{{"text": "w1", "a": {each}}}\n' for each in typed))
    predicted("t.jsonl", out="out.parquet")
    found = parquet.read_table("out.parquet")["a"]
    assert (found.type, found.to_pylist()) == (kind, values)


def test_a_workbook_s_types_come_back(model):
    row = ["w1", 7, 0.25, datetime(2024, 1, 2, 3, 4, 5), time(6, 7), timedelta(hours=30), None]
    book = openpyxl.Workbook()
    for cells in (["text", *"abcdef"], row):
        book.active.append(cells)
    book.save("t.xlsx")
    predicted("t.xlsx", out="out.parquet")
    predicted("t.xlsx", out="out.xlsx")
    _, in_workbook = openpyxl.load_workbook("out.xlsx").active.values
    for found in (read(Path("out.parquet"))[0].values(), in_workbook):
        assert [(type(v), v) for v in found][:-3] == [(type(v), v) for v in row]


def test_csv_keeps_spaces_line_ends_and_names(here, model):
    rows = [["007", "w1\r\nw1", ' a, "(b)"', "x"], ["  ", " ", "", ""], [" 8", "w0", " c", ""]]
    save_table(here / "t.csv", rows, [" id ", "text", "a", "a"])
    predicted("t.csv")
    with (here / "out.csv").open(newline="") as file:
        assert [row[:-3] for row in csv.reader(file)] == [[" id ", "text", "a", "a"], *rows]


def test_only_what_a_spreadsheet_would_run_gets_an_apostrophe(here, model):
    safe = ["-1e-07", "-5%", "+1.5E+10", "-.5", "-1,234.5", "-1 000", "-$5", "-"]
    run = ["=1", "-1+1", "-5%+A1", "-1e", "+cmd", "@a", "-e1", "\t=1", "-1\n=1"]
    save_table(here / "t.csv", [("w1", cell) for cell in safe + run])
    assert [row["label"] for row in predicted("t.csv")] == [*safe, *(f"'{cell}" for cell in run)]


def test_a_workbook_holds_text_as_text_and_spells_what_it_has_no_type_for(model):
    texts = ["=1+1", "{=1}", "https://example.org", "007", "<r>a</r>", "x" * 32_767]
    spelt = {
        10**15 + 1: "1000000000000001",
        datetime(2024, 1, 2, tzinfo=UTC): "2024-01-02T00:00:00+00:00",
        datetime(2024, 1, 2, microsecond=1): "2024-01-02T00:00:00.000001",
        date(1899, 1, 1): "1899-01-01",
        Decimal("0.1234567890123456"): "0.1234567890123456",
        float("-inf"): "-Infinity",
    }
    numbers = [10**15 - 1, 0.1 + 0.2]
    columns = {f"c{i}": [value] for i, value in enumerate([*texts, *spelt, *numbers])}
    parquet.write_table(pa.table(columns | {"text": ["w1"]}), "t.parquet")
    predicted("t.parquet", out="out.xlsx")
    cells = openpyxl.load_workbook("out.xlsx").active[2][:-4]
    assert [cell.value for cell in cells] == [*texts, *spelt.values(), *numbers]
    assert {(cell.data_type, cell.hyperlink) for cell in cells[:-2]} == {("s", None)}


@pytest.mark.parametrize(
    ("texts", "message"),
    [
        (["w1", "🙂" * 16_384], "line 3: 'text' is too long for a workbook's cell"),
        (["_x0041_x0042_"], "line 2: 'text' holds '_x0041_x0042_'"),
        (["w1"] * 3, "too many rows for a workbook, which holds 2 below"),
    ],
)
def test_what_a_workbook_cannot_hold_is_refused(here, model, monkeypatch, texts, message):
    monkeypatch.setattr(workbook, "MOST_ROWS", 3)
    save_table(here / "t.csv", [(text, "a") for text in texts])
    with pytest.raises(SystemExit, match=message):
        predicted("t.csv", out="out.xlsx")
    assert not (here / "out.xlsx").exists()
