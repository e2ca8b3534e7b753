"""A private copy of the product beside a study, driven through Snakemake as users drive it."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path
from typing import get_args

import yaml
from pydantic import BaseModel

from tiny import labelled_rows, save_table

ROOT = Path(__file__).parents[2]
PRODUCT = ["src", "rules", "scripts", "report", "profiles", "envs", "datasets"]
REPORT = {"aggregate: tables and findings", "render: the report"}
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


class Project:
    def __init__(self, top):
        self.top, self.tool, self.folder = top, top / "the tool", top / "my study"
        self.results = self.folder / "results"

    @classmethod
    def create(cls, top, models, **changes):
        project = cls(top)
        for name in PRODUCT:
            shutil.copytree(ROOT / name, project.tool / name)
        shutil.copy(ROOT / "Snakefile", project.tool)
        for family in ("bert", "gpt2"):
            shutil.copytree(models[family], project.folder / family)
        save_table(project.folder / "one.csv", labelled_rows(40))
        save_table(project.folder / "two.csv", labelled_rows(10, seed=1))
        (top / "site").mkdir()
        project.study(**changes)
        return project

    def copy(self, top, **options):
        return Project(shutil.copytree(self.top, top, **options))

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

    def start(self, *options):
        command = [sys.executable, "-P", "-m", "snakemake", "-s", self.tool / "Snakefile"]
        local = [] if "--profile" in options else ["--cores", "1", "--resources", "gpu=1"]
        path = os.pathsep.join(map(str, [self.top / "site", self.tool / "src"]))
        return subprocess.Popen(
            [*command, *local, *options],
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

    def due(self):
        """What the next run would do, which must not depend on Snakemake's own records."""
        remembering = self.jobs("--dry-run")
        shutil.rmtree(self.folder / ".snakemake")
        assert self.jobs("--dry-run") == remembering
        return remembering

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
