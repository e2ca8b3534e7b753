"""A private copy of the product beside a study.

`start`, `run` and `jobs` drive it through Snakemake, as users do. `due`, `explained` and `execute`
plan and run the same jobs in this process, which is many times quicker.
"""

import contextlib
import functools
import os
import re
import runpy
import shutil
import subprocess
import sys
import time
from pathlib import Path
from typing import get_args

import jinja2
import pytest
import yaml
from pydantic import BaseModel

from jobs import call_here, take_few_samples
from tiny import labelled_rows, read_csv, save_table
from transformerbench.experiments.registry import EXPERIMENTS, STUDY_SCHEMA
from transformerbench.jobs import keys
from transformerbench.measure import peaks
from transformerbench.measure.worker import Workers
from transformerbench.pipeline import dry_run
from transformerbench.pipeline import job as jobs
from transformerbench.pipeline import run as running
from transformerbench.pipeline.data_jobs.tokenizing import tokenize
from transformerbench.pipeline.dispatch import Launch
from transformerbench.reporting import render
from transformerbench.storage.files import CURRENT, PACKAGE
from transformerbench.storage.records import read_failure
from transformerbench.study.loading import load_study

ROOT = Path(__file__).parents[2]
PRODUCT = ["src", "rules", "scripts", "report", "profiles", "envs", "datasets"]
REPORT = {"aggregate: tables and findings", "render: the report"}
WITHOUT_BYTECODE = shutil.ignore_patterns("__pycache__")
_can_write_pdf = functools.cache(running.can_write_pdf)  # a GPU machine may lack Pango
_peaks, _peaks_of = {}, peaks.peaks_of
STUDY = {
    "device": "cpu",
    "threads": 1,
    "models": ["bert"],
    "datasets": [
        {"path": "one.csv", "text": "text", "label": "label"},
        {"path": "two.csv", "text": "text"},
    ],
    "inference": {"batch_sizes": [8], "max_rows": 16, "repeats": 2},
    "profile": {"datasets": ["two"], "modes": ["inference"]},
    "finetune": {"engines": ["padded"], "batch_sizes": [16], "epochs": [1], "folds": 2},
}


def planned(launch, root=ROOT, files=()):
    return running.Run(EXPERIMENTS, load_study(STUDY_SCHEMA, files), root, launch)


class CompiledTemplates(jinja2.BytecodeCache):
    """Compiling the templates takes longer than filling them in, so all runs share the code."""

    def __init__(self):
        self.compiled = {}

    def load_bytecode(self, bucket):
        bucket.code = self.compiled.get(bucket.checksum)

    def dump_bytecode(self, bucket):
        self.compiled[bucket.checksum] = bucket.code


CACHING_ENVIRONMENT = functools.partial(jinja2.Environment, bytecode_cache=CompiledTemplates())


def _run_here(script, job, worked):
    """Whether the job's script succeeds. Its title goes to `worked` unless it keeps its record."""
    main = jobs.main

    def watched(work):
        def noted(*given):
            worked.add(job.title)
            # This script would hide torch from the whole process.
            return (tokenize if job.step.name == "tokenize" else work)(*given)

        main(noted)

    with pytest.MonkeyPatch.context() as patch, contextlib.suppress(Exception, SystemExit):
        patch.setattr(sys, "argv", ["", job.spec.model_dump_json()])
        patch.delenv(jobs.RUN_PID, raising=False)
        patch.setattr(jobs, "main", watched)
        runpy.run_path(str(script), run_name="__main__")
    if failure := read_failure(job.record):
        print(job.title, failure)
    return job.record.exists()


def _peaks_once(device, threads, progress):
    """Measuring them takes a second, and they are the same for every study."""
    if (device, threads) not in _peaks:
        _peaks[device, threads] = _peaks_of(device, threads, progress)
    return _peaks[device, threads].model_copy(deep=True)


def _report_here(run, job):
    return _run_here(run.plan.script(job.step.name), job, set())


def wait_for(process, results, pattern, containing=""):
    while True:
        assert process.poll() is None, process.communicate()[0]
        with contextlib.suppress(FileNotFoundError):
            if any(containing in path.read_text() for path in results.glob(pattern)):
                return
        time.sleep(0.005)


def edit_code(monkeypatch, folder, module, old="", new="ADDED = 1\n"):
    """Let this process's keys see a module with `old` replaced, or with a line added."""
    path, parsed = PACKAGE / module, keys._parsed
    text = path.read_text()
    assert old in text
    (edited := folder / f"{path.parent.name}-{path.name}").write_text(
        text.replace(old, new) if old else text + new
    )
    monkeypatch.setattr(keys, "_parsed", lambda each: parsed(edited if each == path else each))


class Project:
    def __init__(self, top, given=None):
        self.given = given  # the keys that a test's study started from
        self.top, self.tool, self.folder = top, top / "the tool", top / "my study"
        self.results = self.folder / "results"

    @classmethod
    def create(cls, top, models, /, **changes):
        project = cls(top)
        for name in PRODUCT:
            shutil.copytree(ROOT / name, project.tool / name, ignore=WITHOUT_BYTECODE)
        shutil.copy(ROOT / "Snakefile", project.tool)
        for family in ("bert", "gpt2"):
            shutil.copytree(models[family], project.folder / family)
        save_table(project.folder / "one.csv", labelled_rows(40))
        save_table(project.folder / "two.csv", labelled_rows(10, seed=1))
        (top / "site").mkdir()
        project.study(**changes)
        return project

    def copy(self, top, **options):
        return Project(shutil.copytree(self.top, top, **options), self.given)

    def study(self, **changes):
        study = {key: value for key, value in (STUDY | changes).items() if value is not None}
        (self.folder / "config.yaml").write_text(yaml.safe_dump(study))

    def edit(self, path, old, new):
        text = (self.top / path).read_text()
        assert old in text
        (self.top / path).write_text(text.replace(old, new, 1))

    def on_every_start(self, code):
        """Run `code` first in each Python process, to stand in for another machine."""
        (self.top / "site" / "sitecustomize.py").write_text(code)

    def with_bytecode(self):
        """The folder of the source, for other processes. Python ignores an edited file's."""
        for cached in ROOT.glob("src/**/*.pyc"):
            if not (own := self.tool / cached.relative_to(ROOT)).exists():
                own.parent.mkdir(parents=True, exist_ok=True)
                shutil.copyfile(cached, own)
        return self.tool / "src"

    def start(self, *options, under=()):
        command = [sys.executable, "-P", "-m", "snakemake", "-s", self.tool / "Snakefile"]
        local = [] if "--profile" in options else ["--cores", "1", "--resources", "gpu=1"]
        path = os.pathsep.join(map(str, [self.top / "site", self.with_bytecode()]))
        return subprocess.Popen(
            [*under, *command, *local, *options],
            cwd=self.folder,
            env=os.environ | {"PYTHONPATH": path},
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            start_new_session=True,
        )

    def run(self, *options, fails=False):
        process = self.start(*options)
        output = process.communicate()[0]
        assert bool(process.returncode) == fails, output
        return output

    def jobs(self, *options):
        """Run, and return the titles of the jobs that it took."""
        return set(re.findall(r"^Job \d+: (.*)$", self.run(*options), re.M))

    def due(self, *forced):
        """The titles of the jobs that the next run would take. `forced` is as for --forcerun."""
        with self._planned(forced) as (_, due):
            return {job.title for job in due}

    def dry_run(self, *forced):
        """The same, as Snakemake decides it."""
        return self.jobs("--dry-run", *(["--forcerun", *forced] if forced else []))

    def explained(self, *forced):
        with self._planned(forced) as (run, due):
            return dry_run.explain(run.plan, due, run.reruns)

    def execute(self, *forced, until="aggregate", fails=False, pdf=False):
        """Run the due jobs as Snakemake would, and return the titles of those that did any work.

        Laying out the PDF takes seconds, so without `pdf` that file is one that cannot be read.
        """
        worked, failed = set(), set()
        with self._planned(forced) as (run, due), pytest.MonkeyPatch.context() as patch:
            if not pdf:
                patch.setattr(render, "render_pdf", lambda _: (b"not laid out", ""))
            steps = [job.step.name for job in due]
            due = due[: len(steps) - steps[::-1].index(until)] if until in steps else due
            run.start(str(job.record) for job in due)
            for job in due:
                job.record.unlink(missing_ok=True)
                reports = job.spec.area == CURRENT
                if (
                    failed and (reports or any(other in failed for _, other in job.reads))
                ) or not _run_here(run.plan.script(job.step.name), job, worked):
                    failed.add(job)
            if failed:
                run.failed()
            run._folder_lock.lock.release()
        assert bool(failed) == fails
        return worked

    @contextlib.contextmanager
    def _planned(self, forced):
        with contextlib.chdir(self.folder), pytest.MonkeyPatch.context() as patch:
            patch.setattr(running, "can_write_pdf", _can_write_pdf)
            patch.setattr(running.ProgressMonitor, "start", lambda *_, **__: None)
            patch.setattr(running.Run, "_watch_signals", lambda _: None)
            patch.setattr(running.shared_imports, "start", lambda: None)
            patch.setattr(running.Run, "_run_now", _report_here)
            patch.setattr(Workers, "call", call_here)
            patch.setattr(render, "Environment", CACHING_ENVIRONMENT)
            patch.setattr(peaks, "peaks_of", _peaks_once)
            take_few_samples(patch)
            patch.setenv(jobs.RUN_PID, "")
            run = planned(Launch(), self.tool)
            run.due_records(forced)
            yield run, [job for job in run.plan.jobs.values() if job in run.reruns]

    def table(self, name):
        return read_csv(self.results / "tables" / f"{name}.csv")

    def records(self):
        found = self.results.glob("**/" + "[0-9a-f]" * 16 + ".json")
        return {
            path.relative_to(self.results): path.read_bytes()
            for path in found
            if "current" not in path.relative_to(self.results).parts
        }


def inner(annotation):
    if isinstance(annotation, type) and issubclass(annotation, BaseModel):
        return annotation
    return next(filter(None, map(inner, get_args(annotation))), None)
