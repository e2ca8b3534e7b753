"""Results as the first release of each format stored them. Later releases must open them."""

import html
import json
import os
import re
import shutil
import subprocess
import sys
import tarfile

import pytest
import yaml
from pypdf import PdfReader

from project import ROOT
from tiny import read_csv
from transformerbench.cli import compare
from transformerbench.cli.main import main
from transformerbench.experiments.registry import STUDY_SCHEMA
from transformerbench.storage.migrations import FORMAT_VERSION

STORED = ROOT / "tests" / "stored"

# Later releases may work these out in a better way. What was measured must stay as it is.
DERIVED_TABLES = {"choices", "comparisons", "crossovers", "finetune_tests", "recommendations"}
DERIVED_COLUMNS = re.compile(r".*_(low|high)|verdict|advice|notes|efficient")


def render(folder, **environment):
    command = [sys.executable, "-P", "-m", "snakemake", "-s", ROOT / "Snakefile", "report_only"]
    for name in ("torch", "transformers", "huggingface_hub"):
        (folder / f"{name}.py").write_text("raise ImportError")
    environment = os.environ | environment | {"PYTHONPATH": f"{folder}:{ROOT / 'src'}"}
    done = subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.fixture(
    scope="module",
)
def opened(tmp_path_factory):
    folder = tmp_path_factory.mktemp("stored")
    with tarfile.open(STORED / "format-1.tar.xz") as archive:
        archive.extractall(folder, filter="data")
    (folder / "results" / "tables").rename(folder / "released")
    (folder / "said.txt").write_text(render(folder, PYTHONHASHSEED="1"))
    return folder


def test_stored_results_open_whole_without_a_study_or_a_model(opened):
    summary = json.loads((opened / "results" / "summary.json").read_text())
    assert summary["complete"]
    assert "words: Use gpt2" in (opened / "said.txt").read_text()
    assert assert_same_measurements(opened) > 35


@pytest.mark.parametrize("version", range(1, FORMAT_VERSION + 1))
@pytest.mark.slow
def test_stored_results_with_a_classifier_of_each_method_open_whole(tmp_path, version):
    with tarfile.open(STORED / f"format-{version}-classifiers.tar.xz") as archive:
        archive.extractall(tmp_path, filter="data")
    results = tmp_path / "results"
    (results / "tables").rename(tmp_path / "released")
    (tmp_path / "weasyprint.py").write_text("raise OSError")  # the PDF would take long

    def answers():
        found = json.loads((results / "summary.json").read_text())["answers"]
        scores = ("accuracy", "f1", "rmse")
        return [(a["method"], a["saved_model"], *map(a["values"].get, scores)) for a in found]

    before = answers()
    render(tmp_path)
    assert answers() == before
    assert {method for method, *_ in before} == {"tfidf", "frozen", "fine-tuned"}
    assert assert_same_measurements(tmp_path) > 20
    assert not (results / "earlier").exists()


def assert_same_measurements(opened):
    """Returns how many tables there are."""
    released = sorted((opened / "released").iterdir())
    for table in released:
        rows = read_csv(opened / "results" / "tables" / table.name)
        for old, new in zip(read_csv(table), rows, strict=True):
            for column, cell in old.items():
                if table.stem in DERIVED_TABLES or DERIVED_COLUMNS.fullmatch(column):
                    assert new[column] or not cell, (table.name, column)
                elif re.fullmatch(r"-?\d+\.\d+(e-?\d+)?", cell):
                    assert float(new[column]) == pytest.approx(float(cell)), (table.name, column)
                else:
                    assert new[column] == cell, (table.name, column)
    return len(released)


@pytest.mark.slow
def test_the_same_results_give_the_same_pdf_in_another_place_and_time(opened, tmp_path):
    shutil.copytree(opened / "results", tmp_path / "results")
    (tmp_path / "results" / "report.pdf").unlink()
    render(tmp_path, PYTHONHASHSEED="2", TZ="Asia/Tokyo")
    assert len({(each / "results" / "report.pdf").read_bytes() for each in (opened, tmp_path)}) == 1


def test_the_contents_give_the_pages_of_the_bookmarks(opened):
    pdf = PdfReader(opened / "results" / "report.pdf")
    text = " ".join(page.extract_text() for page in pdf.pages[:3]).replace("ﬁ", "fi")
    marks = [mark for mark in pdf.outline[1] if not isinstance(mark, list)]
    sections = marks[[mark.title for mark in marks].index("Contents") + 1 :]
    assert len(sections) == 18
    for mark in sections:
        page = pdf.get_destination_page_number(mark) + 1
        assert re.search(rf"{re.escape(mark.title)}[ .\n]*{page}(?!\d)", text), mark.title


def test_the_report_holds_a_study_that_reproduces_it(opened):
    page = (opened / "results" / "report.html").read_text()
    shown = yaml.safe_load(html.unescape(re.findall(r"<pre>(.*?)</pre>", page, re.DOTALL)[-1]))
    original = yaml.safe_load((opened / "config.yaml").read_text())
    assert STUDY_SCHEMA.model_validate(shown) == STUDY_SCHEMA.model_validate(original)


def test_stored_results_can_be_compared(opened, tmp_path, capsys, monkeypatch):
    monkeypatch.setattr(compare, "can_write_pdf", lambda: False)
    shutil.copytree(opened / "results", tmp_path / "again")
    folders = [str(opened / "results"), str(tmp_path / "again")]
    main(["compare", *folders, "--output", str(tmp_path / "out"), "--json", "--fail-if-slower"])
    rows = json.loads(capsys.readouterr().out)["speedups"]
    assert {row["quantity"] for row in rows} == {
        *("pass", "first token", "later token", "fold", "training step"),
        *("prompt in C", "token in C", "call"),
    }
    assert {row["speedup"] for row in rows if row["status"] == "ok"} == {1}
