"""Users' text stays text, from the study through commands and paths to both reports."""

import html
import re
import shutil
import subprocess

import pytest
from pypdf import PdfReader

from project import Project
from tiny import read_csv, save_table

NAME = "<img src=x> a$_$b {x} $(touch ran) ../x 中文 हिंदी"
LABELS = ["<img src=x>", "=1+1", "{{ 7 * 7 }}", "好评", "अच्छा"]

pytestmark = pytest.mark.slow  # its study runs in real processes


@pytest.fixture(scope="module")
def project(tmp_path_factory, models):
    project = Project.create(tmp_path_factory.mktemp("names"), models)
    path = "{x} $(touch ran) `touch ran` '\"; 中文 हिंदी"
    (project.folder / "bert").rename(project.folder / path)
    rows = [(f"w{i} {LABELS[i % 5]} किताब", LABELS[i % 5]) for i in range(20)]
    save_table(project.folder / f"{path}.csv", rows, header=("{x} $(touch ran)", "=1+1"))
    dataset = {
        "name": f"={NAME}",
        "path": f"{path}.csv",
        "text": "{x} $(touch ran)",
        "label": "=1+1",
    }
    project.study(
        models=[{"name": NAME, "source": path}],
        datasets=[dataset | {"clean": {"remove_punctuation": True, "extra_stopwords": ["किताब"]}}],
        inference={"repeats": 1},
        profile=None,
        finetune=None,
    )
    assert f"Job 1: prepare: ={NAME}" in re.sub(r"Job \d+", "Job 1", project.run())
    return project


def test_no_name_is_run_or_becomes_a_path(project):
    assert not list(project.top.rglob("ran"))
    assert all(re.fullmatch(r"[-.\w]+", path.name, re.ASCII) for path in project.results.rglob("*"))


def test_the_tables_hold_the_names_and_no_formula(project):
    tables = project.results / "tables"
    row = read_csv(tables / "inference.csv")[0]
    assert (row["model"], row["dataset"], row["status"]) == (NAME, f"'={NAME}", "ok")
    assert {r["label"].lstrip("'") for r in read_csv(tables / "labels.csv")} == set(LABELS)
    cells = (cell for path in tables.iterdir() for r in read_csv(path) for cell in r.values())
    assert not any(cell.startswith("=") for cell in cells)
    # Four rows of each label, whose punctuation leaves 3, 2, 2, 1 and 1 words, after one more.
    assert float(read_csv(tables / "datasets.csv")[0]["cleaned_mean_words"]) == 14 / 5
    (tokens,) = read_csv(tables / "tokens.csv")
    assert (tokens["tokens"], float(tokens["unknown_share"])) == ("96", 36 / 96)
    assert float(tokens["padding_share"]) == pytest.approx(1 - 96 / 120)


def test_the_page_and_its_figures_hold_the_names_as_text(project):
    page = (project.results / "report.html").read_text("utf-8")
    assert "<img src=x>" not in page
    assert all(text in html.unescape(page) for text in [NAME, *LABELS])
    assert all(link.startswith(("data:", "#")) for link in re.findall('(?:src|href)="(.*?)"', page))
    figure = html.unescape(re.search('class="chart">(.*?)<figcaption>', page, re.DOTALL)[1])
    assert all(piece in figure for piece in NAME.split())


def test_the_pdf_draws_every_script(project):
    for language in ("zh-cn", "hi"):
        if not shutil.which("fc-list") or not subprocess.check_output(
            ["fc-list", f":lang={language}"]
        ):
            pytest.skip(f"no font for {language}; `make pango` installs one where it may")
    text = " ".join(page.extract_text() for page in PdfReader(project.results / "report.pdf").pages)
    assert all(piece in text for piece in ["<img src=x>", "a$_$b", "{x}", "../x", "中文", "好评"])
    assert "ह" in text
    assert "no installed font" not in " ".join(text.split())
