"""`inspect`, and `init` on a user's file."""

import gzip
import json
import os
import re
import resource
import sys
from contextlib import contextmanager
from pathlib import Path

import pytest

from samples import CLEAN, LABELS, TEXTS
from tiny import labelled_rows, save_table, shared
from transformerbench.cli.main import main
from transformerbench.data.proposing import propose
from transformerbench.data.reading import ReadOptions
from transformerbench.experiments.registry import STUDY_SCHEMA
from transformerbench.study.loading import load_study
from transformerbench.study.lock import resolve
from transformerbench.study.sizing import size_study


def test_inspect_gives_rows_columns_labels_and_examples(here, capsys):
    (here / "t.csv").write_text(CLEAN, "utf-8")
    main(["inspect", "t.csv", "--text", "1", "--label", "Label", "--json"])
    found = json.loads(capsys.readouterr().out)
    assert (found["rows"], found["columns"]) == (4, ["text", "label"])
    assert found["labels"] == {"no": 2, "yes": 2}
    assert [(e["text"], e["label"]) for e in found["examples"]] == list(
        zip(TEXTS, LABELS, strict=True)
    )
    main(["inspect", "t.csv", "--no-header", "--skip-rows", "2,3", "--json"])
    assert json.loads(capsys.readouterr().out)["examples"][1]["text"] == "NA, no"
    assert os.listdir() == ["t.csv"]  # noqa: PTH208


def test_inspect_and_init_take_a_pair_and_init_asks_for_embeddings(here, capsys):
    rows = [(text, f"about {text}", label) for text, label in labelled_rows(40)]
    save_table(here / "t.csv", rows, ["question", "answer", "label"])
    main(["inspect", "t.csv", "--text", "question", "--text-pair", "answer", "--json"])
    first = json.loads(capsys.readouterr().out)["examples"][0]
    assert first == {"text": rows[0][0], "text_pair": rows[0][1], "label": None}
    main(["init", "t.csv", "--text-pair", "answer"])
    study = load_study(STUDY_SCHEMA)
    (dataset,) = study.datasets
    assert (dataset.text, dataset.text_pair, dataset.label) == (["question"], "answer", "label")
    assert study.inference.task == "embeddings"


def test_inspect_shows_control_characters_and_does_not_send_them(here, capsys):
    save_table(here / "t.csv", [("red \x1b[31m and more", "a"), ("two\nlines", "b")])
    main(["inspect", "t.csv"])
    shown = capsys.readouterr().out
    assert r"red \x1b[31m" in shown
    assert r"two\nlines" in shown
    assert "text 'text'; label 'label'" in shown


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["inspect", "t.cvs"], "Did you mean 't.csv'"),
        (["inspect", "t.csv", "--separator", "ab"], "--separator: 'ab' cannot"),
        (["inspect", "t.csv", "--sha256", "0" * 64], "has the sha256"),
        (["init", "t.csv", "--label", "lable"], "Did you mean 'label'"),
        (["init", "--text", "a"], "Name the file too"),
        (["init", "--minutes", "5"], "Name the file too"),
        (["init", "t.csv", "--test", "t.csv"], "holds the training rows themselves"),
        (["init", "t.csv", "--test", "tset.csv"], "does not exist"),
    ],
)
def test_a_wrong_command_gets_a_message_and_writes_nothing(here, arguments, message):
    (here / "t.csv").write_text(CLEAN, "utf-8")
    with pytest.raises(SystemExit, match=message):
        main(arguments)
    assert not (here / "config.yaml").exists()


@contextmanager
def full_disk():
    """No file can grow past 100 bytes. Python ignores the signal, so that writing fails."""
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (100, limits[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)


@pytest.mark.parametrize("arguments", [["init"], ["init", "t.csv"], ["inspect", "t.csv.gz"]])
def test_a_full_disk_gets_a_message_and_leaves_no_truncated_file(here, arguments):
    table = save_table(here / "t.csv", labelled_rows(20))
    (here / "t.csv.gz").write_bytes(gzip.compress(table.read_bytes()))
    with pytest.raises(SystemExit, match=r"Cannot write .* Free some space"), full_disk():
        main(arguments)
    assert {path.name for path in here.rglob("*") if path.is_file()} == {"t.csv", "t.csv.gz"}


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="needs Linux")
def test_output_that_cannot_be_written_gets_a_message(here, monkeypatch):
    (here / "t.csv").write_text(CLEAN, "utf-8")
    with Path("/dev/full").open("w", encoding="utf-8") as full:
        monkeypatch.setattr(sys, "stdout", full)
        with pytest.raises(SystemExit, match="No space left"):
            main(["inspect", "t.csv"])


def test_init_writes_a_study_that_passes_every_check(here, models):
    name, text, label = "a: b #\u00a0{x}.csv", "null", "- 'stars' \"007\""
    save_table(here / name, labelled_rows(60), header=(text, label))
    main(["init", name, "--minutes", "15"])
    study = load_study(
        STUDY_SCHEMA, overrides={"models": [str(models["bert"])], "screen": {"curated": None}}
    )
    (dataset,) = study.datasets
    assert (dataset.path, dataset.text, dataset.label) == (name, [text], label)
    assert list(study.sections()) == ["screen", "inference", "finetune", "profile", "frontier"]
    assert resolve(study).datasets[dataset.name].rows == 60
    written = (here / "config.yaml").read_bytes()
    with pytest.raises(SystemExit, match="exists already"):
        main(["init", name, "--text", "2"])
    assert (here / "config.yaml").read_bytes() == written


def test_init_explains_a_label_that_cannot_be_learnt_and_follows_the_language(here, capsys):
    rows = [(f"Ang mga bata ay naglalaro sa bahay bilang {i}", i / 7) for i in range(40)]
    save_table(here / "t.csv", rows)
    main(["init", "t.csv", "--label", "label", "--label-kind", "class"])
    assert "continuous numbers" in capsys.readouterr().out
    study = load_study(STUDY_SCHEMA)
    assert study.finetune is None
    assert "multilingual" in study.models[0].source


@pytest.mark.parametrize(
    ("header", "text", "label"),
    [
        ("title,reviewText,predicted_label,true_label", "reviewText", "true_label"),
        ("Title,Reviews,lang,split", "Reviews", None),
        ("title,story,kind,colour", "story", None),
    ],
)
def test_a_title_is_not_the_text_and_a_doubtful_label_is_left_to_the_user(
    here, header, text, label
):
    rows = [
        (f"a short title {i}", f"a much longer body of text {i}", i % 2, i % 3) for i in range(20)
    ]
    proposal = propose(save_table(here / "t.csv", rows, header.split(",")), ReadOptions())
    assert (proposal.text, proposal.label) == (text, label)


def test_sizes_follow_the_device():
    on_cpu, on_gpu = (size_study(100_000, 4000, device, 2) for device in ("cpu", "cuda"))
    assert (on_cpu.batch_size, on_cpu.inference_rows) == (4, 8)
    assert (on_gpu.batch_size, on_gpu.inference_rows) == (16, 592)
    short = [size_study(100_000, 60, device, 2) for device in ("cpu", "cuda")]
    sizes = [each.inference_batch_sizes for each in (on_cpu, on_gpu, *short)]
    assert sizes == [[4], [16, 32], [32], [32, 512]]
    tiny = size_study(6, 20, "cpu", 2)
    assert (tiny.batch_size, tiny.inference_rows) == (6, 6)


def test_init_says_what_more_time_would_try_and_its_comments_are_valid_keys(here, capsys):
    save_table(here / "t.csv", labelled_rows(60))
    save_table(here / "test.csv", labelled_rows(20, seed=1))
    main(["init", "t.csv", "--minutes", "2", "--test", "test.csv"])
    assert re.search(r"--minutes \d+ would also try fine-tuning", capsys.readouterr().out)
    study = load_study(STUDY_SCHEMA)
    assert (list(study.sections()), study.datasets[0].test.path) == (["screen"], "test.csv")
    text = (here / "config.yaml").read_text()
    (here / "config.yaml").write_text(re.sub(r"^# (  |\w+:$)", r"\1", text, flags=re.MULTILINE))
    assert len(load_study(STUDY_SCHEMA).sections()) == 5


def test_inspect_counts_the_test_rows_that_are_in_the_training_file(here, capsys):
    rows = labelled_rows(20)
    save_table(here / "t.csv", rows[:12])
    save_table(here / "test.csv", [(text.upper(), label) for text, label in rows[9:]])
    main(["inspect", "t.csv", "--text", "text", "--label", "label", "--test", "test.csv", "--json"])
    assert json.loads(capsys.readouterr().out)["test"] == {"rows": 11, "overlap_rows": 3}


@pytest.mark.parametrize(
    ("name", "text", "label"),
    [
        ("messy/spam_latin1.csv", "v2", "v1"),
        ("messy/imdb_stray_quotes.txt", "1", "2"),
        ("messy/banking_multiline.csv", "text", "category"),
        ("messy/prodigy_nested.jsonl", "text", "answer"),
        ("messy/fakenews_spanish.xlsx", "Text", "Category"),
        ("tables/fake_news_filipino.csv", "article", "label"),
        ("tables/onlinefoods.csv", None, "Feedback"),
    ],
)
def test_the_proposed_columns_of_public_files_are_the_right_ones(name, text, label):
    proposal = propose(shared(name), ReadOptions())
    assert (proposal.text, proposal.label) == (text, label)
