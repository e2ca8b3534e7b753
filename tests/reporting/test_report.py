"""The parts of the report that belong to no experiment."""

import io
import re
from pathlib import Path

import pytest
from pypdf import PdfReader
from weasyprint.urls import FatalURLFetchingError

from made_up import MACHINE
from tiny import read_csv, save_table
from transformerbench.data.preparing import read_examples
from transformerbench.data.reading import ReadOptions
from transformerbench.data.records import Cleaned, Described, Tokenized
from transformerbench.errors import UserError
from transformerbench.reporting.render import render_pdf
from transformerbench.storage.files import TABLES
from transformerbench.storage.records import (
    Outcome,
    TelemetrySample,
    Unread,
    read_record,
    write_failure,
)


def test_energy_throttling_and_neighbours_reach_the_report(run):
    def watched(seconds, joules, **more):
        shared = {"host_memory_mib": 1, "gpu_clock_mhz": 900, **more}
        return [
            TelemetrySample(seconds=s, gpu_energy_j=j, **shared)
            for s, j in [(0, 5), (seconds / 2, 5), (seconds, 5 + joules)]
        ]

    run.machine = MACHINE.model_copy(update={"gpus": ["Tesla T4"]})
    run.inference("a", metered=watched(4, 120), padded=[[1], [1]])
    run.fold(1, [0, 1], [0, 1], course={"metered": [watched(4, 200), watched(5, 300)]})
    run.fold(2, [0, 1], [0, 1], course={"metered": [watched(0.5, 20)]})
    hot = watched(3, 7, gpu_throttling=["heat"], gpu_processes=2)
    run.add("watched", Outcome(), device="cuda", readings=hot)
    tables = run.finish()
    # Three passes over ten rows.
    assert tables["inference"][0]["gpu_energy_j_per_1000_rows"] == 4000
    folds = [(row["gpu_energy_j"], row["short_window"]) for row in tables["finetune"]]
    assert folds == [(500, False), (20, True)]
    assert [row["gpu_throttled"] for row in tables["timeline"]] == [True] * 3
    for text in (
        "too briefly for the energy sensor",
        "lowered its clock (heat)",
        "Another process",
    ):
        assert text in run.warnings
    assert all(text in run.html for text in ("4,000", "≈20.0", "900 / 900 / 900"))


def add_dataset(run, name="d", labels=("x", "y"), word="w"):
    rows = [("a", labels[0]), ("a", labels[1]), ("b", labels[0]), ("c", labels[0]), ("d", "")]
    path = save_table(Path("table.csv"), [*rows, ("", labels[0]), ("", labels[1])])
    run.add("prepare", read_examples(path, ReadOptions(["text"], "label"))[1], None, name)
    described = Described(
        lengths={1: 2, 3: 2, 10: 1},
        languages={"Tagalog": 4, "English": 1},
        unspaced=False,
        words={word: 7, "v": 2},
        stopwords=["English", "Tagalog"],
    )
    run.add("describe", described, None, name)


def test_the_data_section_gives_counts_shares_and_lengths(run):
    add_dataset(run)
    counts = {"rows": 4, "duplicates": 0, "mean_words": 2, "mean_characters": 9}
    classes = {"labels": {"x": 3}, "distinct_texts": {"x": 3}}
    cleaned = Cleaned(**counts, **classes, conflicting_texts=1, conflicting_rows=3, emptied_rows=1)
    run.add("clean", cleaned, model=None)
    tokenized = Tokenized(
        rows=4,
        tokens=30,
        length_limit=10,
        lengths={4: 1, 6: 1, 10: 1, 25: 1},
        unknown_tokens=3,
        padded_positions=40,
        seconds=1,
    )
    run.add("tokenize", tokenized)
    tables = run.finish()
    keys = ["rows", "duplicates", "conflicting_texts", "median_words", "max_words", "cleaned_rows"]
    assert [tables["datasets"][0][key] for key in keys] == [5, 1, 1, 3, 10, 4]
    assert [(row["label"], row["share"]) for row in tables["labels"]] == [("x", 0.75), ("y", 0.25)]
    assert [row["share"] for row in tables["languages"]] == [0.8, 0.2]
    assert [(row["rank"], row["count"]) for row in tables["words"]] == [(1, 7), (2, 2)]
    assert [row["length"] for row in tables["lengths"] if row["model"]] == [4, 6, 10, 25]
    keys = ["mean_tokens", "median_tokens", "max_tokens", "truncated_share", "unknown_share"]
    assert [tables["tokens"][0][key] for key in [*keys, "padding_share"]] == [
        7.5,
        8,
        25,
        0.25,
        0.1,
        0.25,
    ]
    for text in (
        "lack of text: 2 rows",
        "lack of a label: 1 row",
        "conflict for 1 text, in 2 rows",
        "80.0% of the texts seem to be in Tagalog",
        "cleaning left no text: 1 row",
        "left no row of 'y'",
        "3 rows conflict after it, and 2 before",
        "25.0% for a (10 tokens). If their ends matter",
        "vocabulary lacks: 10.0% for a",
    ):
        assert text in run.warnings
    assert "dashed lines mark where rows are truncated" in run.html
    run.finish(read_in_pieces=["d"])
    assert "A frozen encoder reads them in pieces" in run.warnings


def test_a_job_that_never_started_gives_the_reason_of_the_one_before_it(run):
    tokens = run.add("tokenize", None)
    write_failure(tokens, Outcome(status="out_of_memory", reason="full"))
    run.add("inference", None, engines=["padded"], dtypes=["fp32"], batch_sizes=[8])
    run.entries[-1].needs = [tokens]
    (row,) = run.finish()["inference"]
    assert (row["status"], row["reason"]) == ("out_of_memory", "full")


def test_a_character_that_no_font_has_is_reported():
    assert render_pdf("<p>a\U0010fffd")[1] == "\U0010fffd"
    assert render_pdf("<p>a")[1] == ""


def test_names_stay_text_in_pages_figures_and_spreadsheets(run):
    names = ["<img src=x>", "a$_$b", "{{ 7 * 7 }}", "=1+1", "NA", "_007", "$(id)", "../x y"]
    for name in names:
        run.inference(name, padded=[[1], [1]])
        add_dataset(run, name, (name, "-1"), name)
    run.finish()
    assert "<img src=x>" not in run.html
    assert all(
        link.startswith(("data:", "#")) for link in re.findall(r'(?:src|href)="(.*?)"', run.html)
    )
    assert ">a$_$b, padded</div>" in run.html
    text = " ".join(
        page.extract_text() for page in PdfReader(io.BytesIO(render_pdf(run.html)[0])).pages
    )
    assert all(name in text for name in names)
    stored = [row["model"] for row in read_csv(TABLES / "inference.csv")]
    assert stored == [name.replace("=1", "'=1") for name in names]
    assert [row["word"] for row in read_csv(TABLES / "words.csv")][::2] == stored
    assert {row["label"] for row in read_csv(TABLES / "labels.csv")} == {*stored, "-1"}


def test_rendering_reads_no_file(tmp_path):
    (tmp_path / "private").write_text("secret")
    with pytest.raises(FatalURLFetchingError):
        render_pdf(f'<link rel="attachment" href="{(tmp_path / "private").as_uri()}">')


@pytest.mark.parametrize(
    ("text", "message"), [('{"format_version": 99}', "newer"), ('{"fo', "damaged")]
)
def test_a_record_that_cannot_be_read_says_what_to_do(tmp_path, text, message):
    (tmp_path / "record.json").write_text(text)
    with pytest.raises(UserError, match=message):
        read_record(tmp_path / "record.json", Unread)
