"""A run that does not finish loses none of the last results, and says what happened."""

import json
import os
import signal

import pytest
from pypdf import PdfReader

from classifiers import long_or_short, project_on
from project import REPORT, wait_for
from transformerbench.errors import UserError
from transformerbench.experiments.screen import run as screening
from transformerbench.pipeline.outdated import BANNER, WARNING


@pytest.fixture(scope="module")
def finished(tmp_path_factory, models):
    project = project_on(tmp_path_factory.mktemp("finished"), models, long_or_short(120))
    project.execute(until="render", pdf=True)
    return project


@pytest.fixture
def project(finished, tmp_path):
    return finished.copy(tmp_path / "copy")


def marks(project):
    """Whether each of the summary, the tables and the reports says that it is out of date."""
    results, summary = project.results, json.loads((project.results / "summary.json").read_text())
    found = [summary["out_of_date"], (results / "tables/OUT_OF_DATE.txt").exists()]
    found.append((results / "report.html").read_text().count(WARNING))
    if (results / "report.pdf").exists():
        found.append(PdfReader(results / "report.pdf").pages[0].extract_text().count(WARNING))
    return set(found)


def test_the_last_results_stay_and_are_marked_until_new_ones_replace_them(project):
    before, floors = project.table("screen"), (project.results / "tables/floors.csv").read_text()
    project.execute("floors")  # which ends before the report
    project.execute("floors", until="floors")
    assert (project.results / "earlier/report/tables/floors.csv").read_text() == floors
    assert (marks(project), project.table("screen")) == ({1}, before)
    assert not json.loads((project.results / "summary.json").read_text())["complete"]
    project.study(**project.given | {"screen": None})
    project.execute(until="render", pdf=True)
    assert marks(project) == {0}
    assert not (project.results / "tables/screen.csv").exists()
    assert (project.results / "earlier/report/tables/screen.csv").exists()


def test_a_forced_job_that_fails_costs_neither_its_record_nor_the_report(project, monkeypatch):
    def failing(*_):
        raise UserError("It failed.")

    records, report = project.records(), (project.results / "report.html").read_text()
    (partial := next(project.results.glob("runs/*/export")) / ".making-x.partial").mkdir()
    monkeypatch.setattr(screening, "screen", failing)
    project.execute("screen", fails=True)
    assert project.records() == records
    assert (project.results / "earlier/report/report.html").read_text().replace(
        BANNER, ""
    ) == report
    assert not partial.exists()


@pytest.mark.slow
@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGKILL])
def test_stopping_a_forced_step_keeps_its_record_and_the_report(project, number):
    records = project.records()
    process = project.start("--forcerun", "screen")
    wait_for(process, project.results, "logs/screen/*/*.progress")
    os.killpg(process.pid, number)
    said = process.communicate()[0]
    assert number == signal.SIGKILL or ("stopped by Ctrl-C" in said and "FAILED" not in said)
    assert marks(project) == {1}
    assert (project.dry_run(), project.records()) == (REPORT, records)


@pytest.mark.slow
def test_a_job_that_is_killed_as_it_starts_is_reported(project):
    project.on_every_start("import os, sys\nif 'run_floors' in str(sys.orig_argv): os._exit(9)")
    said = project.run("--forcerun", "floors", fails=True)
    assert "FAILED floors: d: The job crashed or was killed." in said
