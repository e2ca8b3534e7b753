"""An experiment is one package, one rule, one script, one template and one line of the registry."""

import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from project import REPORT, ROOT, Project
from transformerbench.experiments.registry import EXPERIMENTS
from transformerbench.storage.files import PACKAGE

TOY = Path(__file__).with_name("toy")
COMPARE = "from transformerbench.cli.main import main; main()"


@pytest.mark.slow
def test_a_new_experiment_reaches_the_dry_run_the_tables_the_report_and_compare(tmp_path, models):
    nothing_else = dict.fromkeys(["models", "datasets", "inference", "profile", "finetune"])
    project = Project.create(tmp_path, models, toy={"up_to": 100}, **nothing_else)
    shutil.copytree(TOY / "package", project.tool / "src/transformerbench/experiments/toy")
    for name, folder in {"toy.smk": "rules", "run_toy.py": "scripts", "toy.html": "report"}.items():
        shutil.copy(TOY / name, project.tool / folder)
    line = '    "transformerbench.experiments.toy.plan",\n'
    registry = "the tool/src/transformerbench/experiments/registry.py"
    project.edit(registry, "PLANS = (\n", f"PLANS = (\n{line}")
    project.on_every_start("import sys; sys.modules['weasyprint'] = None")  # the HTML is quicker

    assert "1 toy, about 42 s: new" in project.run("--dry-run")
    assert project.jobs() == {"toy: cpu"} | REPORT
    assert [(row["total"], row["status"]) for row in project.table("toy")] == [("5050", "ok")]
    page = (project.results / "report.html").read_text()
    assert re.search(r"How far it counts.*The sum is 5050\..*a total of 5050\.", page, re.DOTALL)

    slower = shutil.copytree(project.results, project.folder / "slower")
    (record,) = slower.glob("runs/*/toy/*.json")
    record.write_text(record.read_text().replace('"seconds":[2.0,2.0]', '"seconds":[8.0,8.0]'))
    path = os.pathsep.join(map(str, [project.top / "site", project.tool / "src"]))
    said = subprocess.check_output(
        [sys.executable, "-P", "-c", COMPARE, "compare", "results", "slower", "--json"],
        cwd=project.folder,
        env=os.environ | {"PYTHONPATH": path},
    )
    (row,) = json.loads(said)["speedups"]
    assert (row["quantity"], round(row["speedup"], 9), row["verdict"]) == ("count", 0.25, "slower")


def test_the_planner_aggregation_and_the_report_name_no_experiments_step():
    steps = "|".join(step.name for experiment in EXPERIMENTS for step in experiment.steps)
    shared = [*PACKAGE.glob("pipeline/*.py"), *PACKAGE.glob("reporting/*.py")]
    shared += [
        PACKAGE / "cli" / "compare.py",
        ROOT / "report/report.html",
        ROOT / "report/findings.html",
    ]
    # "trace" is also a column, and a key of the study.
    named = {(p.name, n) for p in shared for n in re.findall(f'"({steps})"', p.read_text())}
    assert {each for each in named if each[1] != "trace"} == set()
