"""The wheel, in an empty folder, on a real small model."""

import json
import os
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

from project import ROOT
from tiny import read_csv
from transformerbench.cli.main import main

STUDY = """
models: [google/bert_uncased_L-2_H-128_A-2]
datasets: [{path: datasets/synthetic_reviews.csv, text: text, label: label}]
inference: {max_rows: 64, repeats: 2}
"""


@pytest.mark.slow
def test_the_wheel_runs_a_real_model_in_an_empty_folder(tmp_path):
    subprocess.run(
        [sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", tmp_path],
        cwd=ROOT,
        check=True,
    )
    zipfile.ZipFile(next(tmp_path.glob("*.whl"))).extractall(tmp_path / "site packages")
    folder = tmp_path / "empty"
    folder.mkdir()

    def command(*arguments):
        done = subprocess.run(
            [Path(sys.executable).with_name("transformerbench"), *arguments],
            cwd=folder,
            env=os.environ | {"PYTHONPATH": str(tmp_path / "site packages")},
            capture_output=True,
            text=True,
        )
        assert done.returncode == 0, done.stderr
        return done.stdout + done.stderr

    command("init")
    assert (folder / "config.yaml").read_text() == (ROOT / "config.yaml").read_text()
    assert all((folder / "datasets" / p.name).exists() for p in ROOT.glob("datasets/synthetic_*"))
    assert (folder / "studies/quick.yaml").exists()
    (folder / "small.yaml").write_text(STUDY)
    assert "site packages" in command("run", "--configfile", "small.yaml", "--printshellcmds")

    rows = read_csv(folder / "results/tables/inference.csv")
    assert [(row["engine"], row["rows"]) for row in rows] == [("padded", "64"), ("packed", "64")]
    assert all(float(row["relative_error"]) < 1e-5 for row in rows)
    lock = json.loads((folder / "results/study.lock.json").read_text())
    assert [len(pin["revision"]) for pin in lock["models"].values()] == [40]
    assert "synthetic, and any labels" in (folder / "results/report.html").read_text()
    assert (folder / "results/report.pdf").read_bytes().startswith(b"%PDF")

    forced = ("run", "--configfile", "small.yaml", "--forcerun", "aggregate")
    assert "Job " in command(*forced, "--dry-run", "--verbose")
    assert command(*forced, "--dry-run").strip().startswith("2 job(s) would run")
    said = command(*forced).strip()
    assert said.startswith("2 job(s) will run")
    assert said.endswith("Tables: results/tables")
    assert "Job " not in said
    assert "steps (100%) done" in max(folder.glob(".snakemake/log/*")).read_text()
    assert command(*forced[:3]).strip() == "No job needs to run. What is in results/ is up to date."


def test_init_overwrites_nothing(here):
    Path("datasets").mkdir()
    Path("datasets/README.md").write_text("mine")
    main(["init"])
    Path("config.yaml").write_text("edited")
    with pytest.raises(SystemExit, match="exists already"):
        main(["init"])
    assert (Path("config.yaml").read_text(), Path("datasets/README.md").read_text()) == (
        "edited",
        "mine",
    )


def test_a_misspelt_study_file_is_refused(here):
    Path("study.yaml").touch()
    with pytest.raises(SystemExit, match=r"Did you mean 'study\.yaml'"):
        main(["run", "--configfile", "study.yml"])
    with pytest.raises(SystemExit, match="run --configfile study"):
        main(["run", "study.yaml"])
