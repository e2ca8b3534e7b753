"""No stale or damaged result is used, and none that still holds is thrown away."""

import errno
import json
import os
import pathlib
import tarfile

import pytest

from project import REPORT, ROOT, STUDY, Project, edit_code
from transformerbench.checkpoints.recipe import Recipe
from transformerbench.errors import DamagedFileError, StorageError
from transformerbench.experiments.inference.records import Cell, Inference
from transformerbench.experiments.registry import EXPERIMENTS
from transformerbench.jobs.integrity import checksums_of_inputs
from transformerbench.jobs.manifest import Manifest
from transformerbench.pipeline import job
from transformerbench.reporting.aggregate import aggregate, report_sections
from transformerbench.storage import files
from transformerbench.storage.records import read_stored

FOLD = "finetune: bert on one (cpu, padded, batch 16, rate 5e-05, epochs 1, fold {} of 2)"
FOLDS = {FOLD.format(1), FOLD.format(2)}
WINNER, SAVE, EXPORT = {"winner: one"}, {"save: one (cpu)"}, {"export: one (cpu)"}
# After a new timing, `save` and `export` start, but keep their results if the winner is the same.
AFTER_TIMING = WINNER | SAVE | EXPORT
AFTER_FOLDS = AFTER_TIMING | {"score: bert on one (cpu)"}
TOKENIZE, INFERENCE = {"tokenize: bert on one"}, {"inference: bert on one (cpu)"}
AGGREGATE, RENDER = {"aggregate: tables and findings"}, {"render: the report"}


@pytest.fixture(scope="module")
def finished(tmp_path_factory, models):
    project = Project.create(
        tmp_path_factory.mktemp("finished"),
        models,
        datasets=STUDY["datasets"][:1],
        inference={"engines": ["padded"], "max_rows": 8, "repeats": 1, "requests": 0},
        finetune=STUDY["finetune"] | {"save": True},
        profile=None,
    )
    project.execute()
    return project


@pytest.fixture
def project(finished, tmp_path):
    project = finished.copy(tmp_path / "copy")
    assert project.due() == RENDER
    return project


def stored(project, pattern):
    return min(project.results.glob(pattern))


def aggregated(project, monkeypatch):
    """As `report_only` would, which runs no job."""
    monkeypatch.chdir(project.folder)
    return aggregate(report_sections(EXPERIMENTS), read_stored(files.MANIFEST, Manifest))


@pytest.mark.slow
def test_forcing_the_folds_saves_and_scores_again(project):
    (stored(project, "runs/*/save/*.model") / "README.md").write_text("Ours.")
    assert project.dry_run("finetune") == FOLDS | AFTER_FOLDS | REPORT
    assert project.execute("finetune") == FOLDS | AFTER_FOLDS | AGGREGATE
    assert project.due() == RENDER
    assert stored(project, "runs/*/save/*.replaced-*.model/README.md").read_text() == "Ours."


def test_snakemake_runs_each_due_job_whatever_lies_between_them(project):
    os.truncate(stored(project, "data/prepare/*.examples.jsonl"), 9)
    os.truncate(project.folder / project.table("finetune")[0]["record"], 9)
    expected = {"prepare: one", FOLD.format(1)} | AFTER_FOLDS | INFERENCE | REPORT
    assert project.dry_run("inference") == project.due("inference") == expected


def test_deleted_examples_and_tokens_are_remade_only_for_a_job_that_needs_them(project):
    for pattern in ("data/prepare/*.examples.jsonl", "data/tokenize/*.tokens.bin"):
        stored(project, pattern).unlink()
    assert project.due() == RENDER
    assert (
        project.dry_run("inference")
        == {"prepare: one"} | TOKENIZE | INFERENCE | AFTER_TIMING | REPORT
    )


@pytest.mark.parametrize("harm", [pathlib.Path.unlink, lambda path: os.truncate(path, 9)])
def test_without_a_run_a_lost_fold_takes_the_model_chosen_by_it_out_of_the_report(
    project, monkeypatch, harm
):
    harm(project.folder / project.table("finetune")[0]["record"])
    tables = aggregated(project, monkeypatch).tables
    statuses = {
        name: [row["status"] for row in tables[name].records()]
        for name in ("finetune", "saved", "served", "inference")
    }
    assert statuses == {
        "finetune": ["failed", "ok"],
        "saved": ["failed"],
        "served": ["failed"],
        "inference": ["ok"],
    }


def test_a_saved_model_without_its_weights_is_saved_again(project, monkeypatch):
    stored(project, "runs/*/save/*.model/model.safetensors").unlink()
    assert project.due() == SAVE | EXPORT | REPORT
    assert aggregated(project, monkeypatch).tables["saved"].records()[0]["status"] == "failed"


def test_the_tables_follow_a_record_that_was_replaced_under_its_old_time(project):
    path = stored(project, "runs/*/inference/*.json")
    before = path.stat()
    path.write_text(path.read_text() + " ")
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert project.due() == AFTER_TIMING | REPORT


def test_a_record_of_a_newer_release_is_refused_while_planning(project):
    path = stored(project, "runs/*/inference/*.json")
    path.write_text(json.dumps(json.loads(path.read_text()) | {"format_version": 99}))
    said = project.run("--dry-run", fails=True)
    assert "written by a newer transformerbench" in said
    assert "Traceback" not in said


def test_a_deleted_fold_is_saved_and_scored_again(project):
    (project.folder / project.table("finetune")[1]["record"]).unlink()
    assert project.due() == {FOLD.format(2)} | AFTER_FOLDS | REPORT


def test_a_run_that_ends_after_the_folds_leaves_no_stale_model_in_the_report(project, monkeypatch):
    assert project.execute("finetune", until="finetune") == FOLDS
    assert project.due() == AFTER_FOLDS | REPORT
    assert "a file that it read has changed since" in project.explained()
    found = aggregated(project, monkeypatch)
    (saved,) = found.tables["saved"].records()
    assert (saved["status"], saved["folder"], found.summary.complete) == ("failed", None, False)
    assert "has changed since" in saved["reason"]


@pytest.mark.parametrize(
    ("pattern", "remade"),
    [
        ("data/tokenize/*.tokens.bin", TOKENIZE),
        ("data/prepare/*.examples.jsonl", {"prepare: one"}),
        ("runs/*/save/*.model/model.safetensors", SAVE | EXPORT),
        ("runs/*/inference/*.json", INFERENCE | WINNER),
        ("tables/inference.csv", set()),
    ],
)
def test_a_file_that_is_cut_short_is_made_again(project, pattern, remade):
    path = stored(project, pattern)
    size = path.stat().st_size
    os.truncate(path, size - 400)
    assert "is damaged" in project.explained()
    assert project.execute() == remade | AGGREGATE
    assert path.stat().st_size > size - 400
    assert bool(list(project.results.rglob("*.damaged"))) == bool(remade)
    assert project.due() == RENDER


def test_one_changed_byte_is_found_under_the_old_time(project, monkeypatch):
    path = stored(project, "data/tokenize/*.tokens.bin")
    before, content = path.stat(), bytearray(path.read_bytes())
    content[100] ^= 1
    path.write_bytes(content)
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert project.due() == TOKENIZE | REPORT
    with pytest.raises(DamagedFileError, match=r"tokens\.bin is damaged"):
        checksums_of_inputs([path])
    summary = aggregated(project, monkeypatch).summary
    assert not summary.complete
    assert any("tokens.bin is damaged" in warning.text for warning in summary.warnings)


def test_a_saved_model_may_be_moved_away_or_be_given_more_files(project):
    folder = stored(project, "runs/*/save/*.model")
    (folder / "README.md").write_text("Ours.")
    assert project.due() == RENDER
    folder.rename(project.top / "deployed")
    assert project.due() == RENDER


def test_new_tokenizing_code_that_gives_the_same_tokens_keeps_every_measurement(
    project, monkeypatch
):
    before = {path: text for path, text in project.records().items() if path.parts[0] == "runs"}
    edit_code(monkeypatch, project.top, "pipeline/data_jobs/tokenizing.py")
    assert (
        "only if the examples, the tokens or the winner come out different" in project.explained()
    )
    assert project.execute() == TOKENIZE | AGGREGATE
    assert before.items() <= project.records().items()
    assert project.due() == RENDER


@pytest.mark.parametrize("in_one_run", [True, False])
def test_new_tokenizing_code_that_gives_other_tokens_measures_again(
    project, monkeypatch, in_one_run
):
    # The reference reads this too, or it would fail the new tokens as wrong.
    monkeypatch.setattr(Recipe, "prepared", lambda _, text, __: [f"{text} w1"])
    edit_code(monkeypatch, project.top, "pipeline/data_jobs/tokenizing.py")
    measured = INFERENCE | FOLDS | AFTER_FOLDS
    if in_one_run:
        assert project.execute() == TOKENIZE | measured | AGGREGATE
        assert len(list(project.results.rglob("*.previous"))) == len(measured)
    else:
        assert project.execute(until="tokenize") == TOKENIZE
        assert project.due() == measured | REPORT
        assert "only if" not in project.explained()


def test_lack_of_memory_beside_another_program_is_tried_again(project):
    record = json.loads((path := stored(project, "runs/*/inference/*.json")).read_text())
    result = Inference.model_validate(record["result"])
    machine, idle = read_stored(project.folder / files.MANIFEST, Manifest).machine, 0
    sample = job.TelemetrySample(seconds=0, host_memory_mib=idle)
    result.candidates += [
        Cell(engine="padded", dtype="fp32", batch_size=9, status="out_of_memory", reason="")
    ]
    assert job._provisional(result, machine, sample) is None
    result.other_gpu_processes = 1
    reason = job._provisional(result, machine, sample)
    assert "other programs used the GPU" in reason
    path.write_text(json.dumps(record | {"provisional": reason}))
    assert project.due() == INFERENCE | AFTER_TIMING | REPORT
    assert reason in project.explained()


def test_after_the_upgrade_the_dry_run_says_why_and_nothing_old_is_deleted(tmp_path, models):
    project = Project.create(tmp_path, models)
    with tarfile.open(ROOT / "tests" / "stored" / "format-1.tar.xz") as archive:
        archive.extractall(project.folder, filter="data")
    (project.folder / "one.csv").replace(project.folder / "words.csv")
    (project.folder / "step.json").write_text("{}")
    old, manifest = project.records(), (project.results / "manifest.json").read_text()
    lines = [line for line in project.explained().splitlines() if " finetune, " in line]
    assert len(lines) == 1
    assert "transformerbench was upgraded" in lines[0]
    assert project.execute(until="prepare") == {"prepare: words"}
    assert old.items() <= project.records().items()
    assert [path.read_text() for path in project.results.glob("earlier/*.json")] == [manifest]


@pytest.mark.parametrize(
    ("number", "advice"),
    [(errno.ENOSPC, "Free some space"), (errno.EROFS, "Make the folder writable")],
)
def test_a_folder_that_takes_no_file_is_named_before_any_job(project, monkeypatch, number, advice):
    def refuse(path, *_, **__):
        raise OSError(number, os.strerror(number), str(path))

    before = project.records()
    monkeypatch.setattr(pathlib.Path, "write_text", refuse)
    with pytest.raises(StorageError, match=f"Cannot write results/.*{advice}"):
        project.execute("finetune")
    assert project.records() == before
    assert (project.results / "tables" / "finetune.csv").exists()


def test_a_users_file_that_cannot_be_read_is_not_blamed_on_the_results(here):
    with pytest.raises(PermissionError), files.replacing(here / "results" / "examples"):
        raise PermissionError(errno.EACCES, "Permission denied", "data.csv")
