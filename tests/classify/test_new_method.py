"""A method is one package and one line of the registry, and stays out of the others' way."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from classifiers import answer_of, long_or_short, project_on
from project import edit_code, planned
from tiny import read_csv, save_table
from transformerbench.classify.registry import METHODS
from transformerbench.pipeline.dispatch import Launch
from transformerbench.storage.files import PACKAGE

MAIN = "from transformerbench.cli.main import main; main()"


@pytest.mark.slow
def test_a_new_method_is_evaluated_wins_is_saved_and_predicts(tmp_path, models):
    rows = [(text, ["even", "odd"][len(text) % 2]) for text, _ in long_or_short(300)]
    project = project_on(tmp_path, models, rows[:240], rows[240:])
    package = project.tool / "src/transformerbench/classify"
    shutil.copytree(Path(__file__).with_name("toy"), package / "methods/toy")
    line = '    "transformerbench.classify.methods.toy.method",\n'
    project.edit(package / "registry.py", "MODULES = (\n", f"MODULES = (\n{line}")
    project.on_every_start("import sys; sys.modules['weasyprint'] = None")  # the HTML is quicker
    project.run()

    answer = answer_of(project)
    assert (answer["method"], answer["model"]) == ("parity", "Parity")
    assert answer["verdict"].startswith("Use Parity: it labels 100% of the test file correctly")
    assert [row["method"] for row in project.table("choices")][:2] == ["parity", "tfidf"]
    assert [row["floor"] for row in project.table("floors")] == [
        "majority class",
        "Parity",
        "TF-IDF",
    ]
    assert "It is a count of characters," in (project.results / "models/d/README.md").read_text()
    save_table(project.folder / "new.csv", [("one", ""), ("four", "")])
    command = [sys.executable, "-P", "-c", MAIN, *answer["command"].split()[1:]]
    environment = os.environ | {"PYTHONPATH": str(project.tool / "src")}
    subprocess.run(command, cwd=project.folder, env=environment, check=True)
    assert [row["predicted"] for row in read_csv(project.folder / "labelled.csv")] == [
        "odd",
        "even",
    ]


@pytest.mark.parametrize(
    ("package", "own"),
    [
        ("tfidf", {"floors", "screen", "score frozen"}),  # an encoder must add to it
        ("frozen", {"screen", "score frozen"}),
        ("fine_tuned", {"choose", "finetune", "save", "score fine-tuned"}),
        ("blend", set()),
    ],
)
def test_editing_one_method_reruns_no_job_of_another(tmp_path, models, monkeypatch, package, own):
    sections = {"finetune": {"folds": 3}, "inference": {"dtypes": ["fp32", "int8"]}}
    sections["screen"] = {}
    monkeypatch.chdir(project_on(tmp_path, models, long_or_short(60), **sections).folder)

    def jobs():
        found = planned(Launch()).plan.jobs.items()
        return {
            key: f"{j.step.name} {j.spec.settings.get('method', '')}".strip() for key, j in found
        }

    before = jobs()
    for path in (PACKAGE / "classify/methods" / package).glob("*.py"):
        edit_code(monkeypatch, tmp_path, path.relative_to(PACKAGE))
    changed = {name for key, name in jobs().items() if key not in before}
    assert changed == own | {"blend", "winner", "export", "aggregate", "render"}


def test_only_a_methods_package_and_the_migrations_hold_its_name():
    """The others are also the names of a step, a key or a field."""
    own = "|".join(METHODS.keys() - {"blend", "columns", "kernel"})
    names = re.compile(f"""["']({own})["']|(method|name, ).{{0,36}}= "({"|".join(METHODS)})["']""")
    holders = {path for path in PACKAGE.rglob("*.py") if names.search(path.read_text())}
    assert holders == {
        *PACKAGE.glob("classify/methods/*/method.py"),
        PACKAGE / "storage/migrations.py",
    }
