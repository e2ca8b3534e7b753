"""What gets passed on holds no row, and no path outside the study."""

import json
import shlex
import shutil
from pathlib import Path

import numpy as np
import pytest
from pypdf import PdfReader

from classifiers import answer_of, long_or_short, project_on
from project import Project
from tiny import labelled_rows, save_table
from transformerbench.cli.main import main
from transformerbench.reporting.sharing import path_hider, short_names

SECRET = "Zorbulina"


def shared_text(project):
    results = project.results
    paths = [results / "report.html", results / "summary.json", *results.glob("models/**/*.*")]
    pdf = results / "report.pdf"
    pages = [page.extract_text() for page in PdfReader(pdf).pages] if pdf.exists() else []
    return " ".join([*pages, *(path.read_bytes().decode("latin-1") for path in paths)]).lower()


def test_a_study_of_files_elsewhere_shows_neither_their_rows_nor_their_place(tmp_path, models):
    rows = [(f"{SECRET} {text}", label) for text, label in long_or_short(300)]
    rows[0] = (f"{SECRET} w1", "long")
    project = project_on(tmp_path / "study", models, rows, rows[:50])
    (private := tmp_path / "client acme").mkdir()
    for name in ("bert", "train.csv", "test.csv"):
        (project.folder / name).rename(private / name)
    (dataset,) = project.given["datasets"]
    dataset |= {"path": "client acme/train.csv", "test": str(private / "test.csv")}
    project.study(**project.given | {"models": [str(private / "bert")], "data_folder": "../.."})
    project.execute(until="render", pdf=True)
    assert answer_of(project)["method"] == "frozen"
    text = shared_text(project)
    assert [each for each in (SECRET.lower(), "acme", str(tmp_path)) if each in text] == []
    assert any(SECRET in row["text"] for row in project.table("mislabelled"))
    assert project.table("words")[0]["word"] == SECRET.lower()


def test_the_code_for_a_model_elsewhere_runs_without_its_path(tmp_path, models, monkeypatch):
    inference = {"engines": "padded", "max_rows": 8, "repeats": 1, "requests": 0}
    project = Project.create(tmp_path, models)
    save_table(project.folder / "two.csv", labelled_rows(8), ("/review/body", "label"))
    model = shutil.copytree(models["bert"], tmp_path / "bob's acme" / "bert")
    dataset = {"path": "two.csv", "text": "/review/body"}
    keys = {"models": [str(model)], "inference": inference, "datasets": [dataset]}
    project.study(**keys, profile=None, finetune=None)
    project.execute()
    summary = (project.results / "summary.json").read_text()
    assert "acme" not in summary
    monkeypatch.chdir(project.folder)
    shutil.copy("two.csv", "new.csv")
    main(shlex.split(json.loads(summary)["answers"][0]["command"])[1:])
    assert np.load("vectors.npy").shape == (8, 32)
    assert project.table("inference")[0]["model"] == str(model)


@pytest.mark.parametrize(
    ("text", "shown"),
    [
        ("Cannot read /home/me/.cache/hub/x.bin: no", "Cannot read x.bin: no"),
        ("Runner('/my models/a', x)", "Runner('linked', x)"),
        ("'~/a.csv' and (../b/c.csv)", "'a.csv' and (c.csv)"),
        ("No file: '/mnt/Acme Corp/a (1)/x.bin'", "No file: 'x.bin'"),
        ("failed:/mnt/acme/x </mnt/acme/y> file:///mnt/acme/z", "failed:x <y> file://z"),
        ("{here}/results/x.json is damaged", "results/x.json is damaged"),
        ("https://host/a/b, 3 GB/s, and/or a / b, org/model", None),
        ("It mostly misses '/billing/refund'.", None),
    ],
)
def test_a_path_in_a_sentence_loses_its_folders(here, text, shown):
    hide = path_hider({"/my models/a": "linked"}, words="/billing/refund")
    assert hide(text.format(here=here)) == (shown or text)


def test_compared_folders_keep_only_what_tells_them_apart():
    folders = list(map(Path, ["/home/me/old/results", "/home/me/new/results", "results"]))
    assert list(short_names(folders).values()) == ["old/results", "new/results"]
