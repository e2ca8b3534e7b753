"""Machines and dates side by side, on records whose answers are known."""

import errno
import json
import os
from pathlib import Path

import numpy as np
import pytest
from scipy import stats

from made_up import MACHINE, Run
from tiny import read_csv
from transformerbench.cli import compare as command
from transformerbench.cli.main import main

OTHER = MACHINE.model_copy(update={"cpu": "Other chip"})


def times(seconds):
    return [[seconds * 0.98], [seconds], [seconds / 0.98]]


def test_named_machines_get_one_report_and_keep_their_own_times(here):
    run = Run()
    run.on("old").inference("a", padded=times(4), packed=times(2))
    run.on("new", OTHER).inference("a", padded=times(1), packed=times(2), yardsticks=[0.5] * 3)
    tables = run.finish()
    found = {(row["machine"], row["engine"]): row["seconds"] for row in tables["inference"]}
    assert found == pytest.approx(
        {("old", "padded"): 4, ("old", "packed"): 2, ("new", "padded"): 1, ("new", "packed"): 2}
    )
    assert [row["engine"] for row in tables["recommendations"]] == ["packed", "padded"]
    assert [row["speedup"] for row in tables["speedups"]] == pytest.approx([4, 1])
    assert [row["yardstick_speedup"] for row in tables["speedups"]] == pytest.approx([2, 2])
    assert {row["property"] for row in tables["environments"] if row["differs"]} == {"hardware"}
    assert "new ran at 1.00 to 4.00 times the speed of old" in run.findings
    assert "Inference, on old" in run.html
    assert 'id="inference-new"' in run.html


def test_a_job_on_other_hardware_than_its_siblings_is_flagged_and_not_averaged_in(here):
    run = Run()
    for number, node in enumerate([OTHER, MACHINE, MACHINE], 1):
        run.on("cluster", node).fold(number, [0, 1], [0, 1], folds=3)
    tables = run.finish()
    assert [row["status"] for row in tables["finetune"]] == ["skipped", "ok", "ok"]
    assert tables["finetune"][0]["train_seconds"] is None
    assert tables["finetune_summary"][0]["train_seconds"] is None
    assert "it landed on Other chip (model 1), and not on Chip (model 1)" in run.warnings
    assert len(tables["telemetry"]) == 2


def test_a_node_with_more_memory_or_an_idle_gpu_is_the_same_hardware(here):
    run = Run()
    larger = MACHINE.model_copy(update={"memory_gib": 99, "gpus": ["T4"]})
    for model, node in (("a", MACHINE), ("b", larger)):
        run.on("cluster", node).inference(model, padded=times(1))
    assert [row["status"] for row in run.finish()["inference"]] == ["ok", "ok"]


def test_cpu_jobs_on_other_nodes_than_the_gpus_are_named(here):
    run = Run()
    run.on("cluster", OTHER).inference("a", padded=times(1))
    run.on("cluster", MACHINE.model_copy(update={"gpus": ["T4"]})).ceilings("cuda")
    run.finish()
    assert "cluster: Chip (and another Other chip for its CPU jobs)" in run.html


@pytest.fixture
def stored(here):
    def store(name, model="a", torch="1", sha256="x", ran=True, **seconds):
        run = Run()
        run.torch = torch
        run.add("prepare", None, None, device=None, sha256=sha256)
        if ran:
            run.inference(model, **seconds)
        else:
            run.add("inference", None, engines=["padded"], dtypes=["fp32"], batch_sizes=[8])
        run.finish()
        Path("results").rename(name)

    return store


@pytest.fixture
def no_pdf(monkeypatch):
    """The PDF takes most of the command's time, and one test of it is enough."""
    monkeypatch.setattr(command, "can_write_pdf", lambda: False)


def compared(capsys, *arguments):
    main(["compare", *arguments, "--json"])
    return json.loads(capsys.readouterr().out)


def test_compare_gives_welchs_interval_and_what_differs(stored, capsys):
    old, new = [2.0, 2.2, 2.1], [1.0, 1.2, 1.1, 1.3]
    stored("may", padded=[[s] for s in old])
    stored("<june>", model="renamed", torch="2", padded=[[s] for s in new], yardsticks=[1] * 4)
    found = compared(capsys, "may", "<june>", "--fail-if-slower")
    (row,) = found["speedups"]

    welch = stats.ttest_ind(np.log(old), np.log(new), equal_var=False)
    ends = np.exp(welch.confidence_interval())
    assert [row["speedup_low"], row["speedup_high"]] == pytest.approx(ends)
    assert (row["verdict"], row["p_adjusted"]) == ("faster", pytest.approx(welch.pvalue))
    assert "torch" in {row["property"] for row in found["environments"] if row["differs"]}
    assert read_csv(Path("comparison/speedups.csv"))[0]["side"] == "<june>"
    assert "&lt;june&gt; against may" in Path("comparison/comparison.html").read_text()
    assert Path(found["report"]).read_bytes().startswith(b"%PDF")


@pytest.mark.parametrize(
    ("later", "fails"),
    [
        ({"padded": times(1.3)}, True),
        ({"ran": False}, True),
        ({"padded": [[1.03]] * 3}, False),  # sure, but slight
        ({"padded": [[0.8], [1.5], [2.5]]}, False),  # large, but unsure
    ],
)
@pytest.mark.usefixtures("no_pdf")
def test_only_a_significant_slowdown_or_a_new_failure_fails(later, fails, stored, capsys):
    stored("before", padded=[[0.999], [1], [1.001]])
    stored("after", **later)
    assert bool(compared(capsys, "before", "after")["regressions"]) == fails
    if fails:
        with pytest.raises(SystemExit, match=r"^3$"):
            main(["compare", "before", "after", "--fail-if-slower"])
        assert "Significantly slower" in capsys.readouterr().err
    else:
        main(["compare", "before", "after", "--fail-if-slower"])
        assert "after against before" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("later", "arguments", "message"),
    [
        ({"sha256": "other data"}, "before after", "no timings to compare.*no match"),
        ({"padded": [[9]]}, "before after --fail-if-slower", "cannot be told"),
        ({}, "before", "Name a second folder"),
        ({}, "before ./before", "named twice"),
        ({}, "before nowhere", "no folder of results"),
    ],
)
@pytest.mark.usefixtures("no_pdf")
def test_compare_never_passes_for_lack_of_evidence(later, arguments, message, stored):
    stored("before", padded=times(1))
    stored("after", **{"padded": times(1)} | later)
    with pytest.raises(SystemExit, match=message):
        main(["compare", *arguments.split()])


@pytest.mark.parametrize(
    ("fails", "number"),
    [("os.fsync", errno.ENOSPC), ("os.mkdir", errno.EROFS), ("os.unlink", errno.EACCES)],
)
def test_a_full_or_read_only_folder_gives_a_message(fails, number, stored, monkeypatch):
    def refuse(*_, **__):
        raise OSError(number, os.strerror(number))

    stored("before", padded=times(1))
    stored("after", padded=times(1))
    with monkeypatch.context() as patch:
        patch.setattr(fails, refuse)
        with pytest.raises(SystemExit, match=f"comparison to out: {os.strerror(number)}.*--output"):
            main(["compare", "before", "after", "--output", "out"])


@pytest.mark.parametrize(
    ("seconds", "calibration", "torch", "verdict"),
    [
        (1.3, 1.3, "1", "inconclusive"),
        (0.7, 0.7, "1", "inconclusive"),
        (2, 1.3, "1", "slower"),
        (1.3, 0.8, "1", "slower"),
        (1.3, 1.3, "2", "slower"),  # the upgrade may have slowed the calibration too
    ],
)
@pytest.mark.usefixtures("no_pdf")
def test_a_change_that_drift_explains_is_inconclusive(
    seconds, calibration, torch, verdict, stored, capsys
):
    stored("before", padded=times(1))
    stored("after", torch=torch, padded=times(seconds), yardsticks=[calibration] * 3)
    (row,) = compared(capsys, "before", "after")["speedups"]
    assert (row["verdict"], row["regression"]) == (verdict, verdict == "slower")
    if verdict == "inconclusive":
        main(["compare", "before", "after", "--fail-if-slower"])
        assert ("check is inconclusive" in capsys.readouterr().err) == (seconds > 1)


@pytest.mark.parametrize(
    ("calibration", "other_cores", "verdict"),
    [(1, 0, "slower"), (1.3, 0, "inconclusive"), (1, 1, "inconclusive")],
)
@pytest.mark.usefixtures("no_pdf")
def test_folds_go_by_the_other_measurements_drift(calibration, other_cores, verdict, here, capsys):
    for name, slowdown, drift, cores in [
        ("before", 1, 1, 0),
        ("after", 1.3, calibration, other_cores),
    ]:
        run = Run()
        run.add("prepare", None, None, device=None, sha256="x")
        run.inference("a", padded=times(drift), yardsticks=[drift] * 3)
        for number, (seconds,) in enumerate(times(slowdown), 1):
            course = {"train_seconds": seconds, "other_cores": cores}
            run.fold(number, [0, 1], [0, 1], course=course, folds=3)
        run.finish()
        Path("results").rename(name)
    assert compared(capsys, "before", "after")["speedups"][-1]["verdict"] == verdict
