"""`predict`: every input row comes out, in order, with what the model says of it."""

import json
from functools import partial

import numpy as np
import pandas as pd
import pytest

from labelling import predicted, save_classifier
from tiny import labelled_rows, save_table
from transformerbench import api
from transformerbench.api import Runner, UnsupportedModelError
from transformerbench.classify.methods.tfidf.model import Tfidf
from transformerbench.classify.saved import SETTINGS_FILE, Columns, SavedClassifier
from transformerbench.cli import predict as predicting
from transformerbench.cli.main import main
from transformerbench.tasks.multi_label import MultiLabel


@pytest.fixture
def table(here, monkeypatch):
    monkeypatch.setattr(predicting, "CHUNK_ROWS", 2)
    monkeypatch.setattr(predicting, "CHUNK_BATCHES", 0)
    save_classifier(here / "model", text=["text"])
    rows = [("007", "w1\nw1", "yes"), ("8", "", "no"), ("", "", ""), ("9", " w0 é", "YES")]
    return save_table(
        here / "t.csv", [*rows, ("=1+1", "unknown words", "")], ["id", "Text", "truth"]
    )


def test_every_row_comes_out_in_order_with_its_own_cells(table, capsys):
    rows = predicted(table, "--label", "truth")
    assert list(rows[0]) == ["id", "Text", "truth", "predicted", "confidence", "unsure"]
    assert [(row["id"], row["Text"], row["predicted"]) for row in rows[:4]] == [
        ("007", "w1\nw1", "yes"),
        ("8", "", ""),
        ("", "", ""),
        ("9", " w0 é", "no"),
    ]
    assert (len(rows), rows[4]["id"]) == (5, "'=1+1")
    assert float(rows[0]["confidence"]) == Runner("model").predict(["w1\nw1"])[0].confidence
    said = capsys.readouterr().out
    for words in (
        "5 rows",
        "text: 2 rows",
        "below 0.7: 1 row",
        "50.0% accuracy and macro F1 0.333 on 2 labelled",
        "1 cell got",
    ):
        assert words in said


@pytest.mark.parametrize("ending", ["jsonl", "parquet"])
def test_other_formats_keep_every_cell_as_it_is(table, ending):
    expected = predicted(table)
    predicted(table, out=f"out.{ending}")
    if ending == "parquet":
        rows = pd.read_parquet("out.parquet").to_dict("records")
    else:
        rows = list(map(json.loads, (table.parent / "out.jsonl").read_text().splitlines()))
    assert [row["id"] for row in rows] == ["007", "8", "", "9", "=1+1"]
    assert (rows[3]["predicted"], rows[3]["confidence"]) == ("no", float(expected[3]["confidence"]))


def test_its_own_output_can_be_labelled_again(table):
    predicted(table, out="first.csv")
    (first, *_) = predicted(table.parent / "first.csv")
    added = ["predicted", "confidence", "unsure"]
    assert list(first)[3:] == [*(f"input_{name}" for name in added), *added]


def test_a_whole_row_is_made_of_the_training_columns_in_their_order(here):
    save_classifier(here / "model", ["a: w0, b: w1", "a: w1, b: w0"] * 100, whole_row=["a", "b"])
    table = save_table(here / "t.csv", [("w0", "7", "w1"), ("w1", "8", "w0")], ["B", "id", "a"])
    assert [row["predicted"] for row in predicted(table)] == ["yes", "no"]


def test_a_model_of_a_file_without_a_header_reads_the_first_row_too(here):
    save_classifier(here / "model", text=["1"], header=False)
    (table := here / "t.txt").write_text("w1\nw0 w5 w6\n")
    assert [row["predicted"] for row in predicted(table)] == ["yes", "no"]


def test_an_empty_cell_of_a_single_column_keeps_its_row(table):
    table.write_text('message\nw1 w1\n""\nw0 w0\n\n')
    assert [row["predicted"] for row in predicted(table, "--header", "true")] == ["yes", "", "no"]


def test_an_embedding_model_gives_a_vector_for_each_row(table, models):
    for out in ("out.npy", "out.csv"):
        rows = predicted(table, "--text", "Text", out=out, model=models["bert"])
    vectors, run = np.load("out.npy"), Runner(models["bert"], task="embeddings")
    assert vectors[[0, 3]] == pytest.approx(run(["w1\nw1", "w0 é"]), abs=1e-5)
    assert (vectors.shape, np.isnan(vectors).all(1).tolist()) == ((5, 32), [0, 1, 1, 0, 0])
    assert json.loads(rows[3]["embedding"]) == pytest.approx(vectors[3])


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["model", "t.csv", "-o", "t.csv"], "the input itself"),
        (["model", "t.csv", "-o", "out.xls"], "must end in one of"),
        (["model", "t.csv", "-o", "out.npy"], "must end in one of"),
        (["./modle", "t.csv", "-o", "out.csv"], "Did you mean .*model"),
        (["model", "other.csv", "-o", "out.csv"], r"trained on \['text'\], and --text names"),
        (["model", "broken.csv", "-o", "out.csv"], "line 302: this row has 3"),
    ],
)
def test_a_wrong_command_gets_a_message_and_leaves_an_earlier_output_alone(
    table, arguments, message
):
    save_table(table.parent / "other.csv", labelled_rows(5), ["body", "label"])
    save_table(table.parent / "broken.csv", [*labelled_rows(300), ("a", "b", "c")])
    (out := table.parent / "out.csv").write_text("Earlier.")
    with pytest.raises(SystemExit, match=message):
        main(["predict", *arguments])
    assert (out.read_text(), list(table.parent.glob(".*"))) == ("Earlier.", [])


@pytest.mark.parametrize("ending", ["csv", "jsonl", "parquet"])
def test_several_labels_come_out_as_a_list(here, ending, capsys):
    texts, task = ["w1 w2", "w1", "w2", "w3"], MultiLabel(["=é", "b, c"])
    model = Tfidf.fit(texts * 20, [[0, 1], [0], [1], []] * 20, task, False)
    model.save(here / "model")
    saved = SavedClassifier(
        method="tfidf", label_kind="multi", labels=task.labels, label_thresholds=model.thresholds
    )
    (here / "model" / SETTINGS_FILE).write_text(
        saved.model_copy(update={"columns": Columns(text=["text"])}).model_dump_json()
    )
    table = save_table(here / "t.csv", zip(texts, ["=É; b, c", "=é", "=é", "[]"], strict=True))
    rows = predicted(table, "--label", "label", out=f"out.{ending}")
    if ending == "csv":
        found = [json.loads(row["predicted"]) for row in rows]
    else:
        read = pd.read_parquet if ending == "parquet" else partial(pd.read_json, lines=True)
        found = list(map(list, read(f"out.{ending}")["predicted"]))
    assert found == [["=é", "b, c"], ["=é"], ["b, c"], []]
    assert "macro F1 0.733, micro F1 0.750 and 75.0% exact match" in capsys.readouterr().out


def test_a_table_labelled_three_times_keeps_every_earlier_result(table):
    predicted(table, out="first.jsonl")
    predicted("first.jsonl", out="second.jsonl")
    names = list(predicted("second.jsonl")[0])
    assert names[3::3] == ["input_predicted", "input_input_predicted", "predicted"]


def test_the_device_and_the_threads_reach_the_runner(table, monkeypatch):
    asked = {}
    monkeypatch.setattr(api, "Runner", lambda model, **how: asked.update(how) or Runner(model))
    predicted(table, "--device", "CPU", "--threads", "3")
    assert (asked["device"], asked["threads"]) == ("cpu", 3)


@pytest.mark.parametrize(
    ("option", "message"),
    [
        ("--device=gpu", "'gpu' is not auto, cpu, cuda"),
        ("--threads=0", "'0' is not a whole number from 1"),
        ("--threads=two", "'two' is not a whole number"),
        ("--device=cuda:99", "cannot use 'cuda:99' here"),
    ],
)
def test_a_wrong_device_or_thread_count_gets_a_message(table, option, message, capsys):
    with pytest.raises(SystemExit) as stopped:
        predicted(table, option)
    assert message in capsys.readouterr().err + str(stopped.value)


@pytest.mark.parametrize(
    "options",
    [
        "--engine native --dtype int8 --device cpu",  # without a compiler
        "--engine native --dtype fp16",  # as a GPU's report gives it
        "--engine packed --dtype tf32",
    ],
)
def test_a_reports_command_runs_in_fp32_where_its_setting_cannot(
    table, models, monkeypatch, capsys, options
):
    def no_compiler(_):
        raise UnsupportedModelError("it needs a C compiler")

    monkeypatch.setattr("torch.cuda.is_available", lambda: False)
    monkeypatch.setattr("transformerbench.engines.native.cpu.encoder_library", no_compiler)
    predicted(table, "--text", "Text", *options.split(), out="out.npy", model=models["bert"])
    assert "It runs in fp32, with the engine packed, since" in capsys.readouterr().err
    assert np.load("out.npy")[0] == pytest.approx(Runner(models["bert"])(["w1\nw1"])[0], abs=1e-5)
