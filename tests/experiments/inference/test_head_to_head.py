"""The job in which the models take turns, and what the report takes from it."""

from types import SimpleNamespace

import pytest

from made_up import PLAIN
from project import STUDY, Project
from transformerbench.experiments.inference import worker
from transformerbench.experiments.inference.head_to_head import choose_heats
from transformerbench.experiments.inference.records import (
    Cell,
    Entrant,
    HeadToHead,
    Heat,
    Inference,
)
from transformerbench.experiments.inference.run import InferenceJob
from transformerbench.study.grid import InferenceSettings


def timed(**seconds):
    candidates = [
        Cell(**PLAIN | {"engine": engine}, pass_seconds=[[each]], status="ok" if each else "failed")
        for engine, each in seconds.items()
    ]
    unused = {"yardstick_seconds": [], "other_cores": [], "other_gpu_processes": None}
    return Inference(rows=1, tokens=1, file_rows=1, candidates=candidates, **unused)


def heats_of(**jobs):
    heats = choose_heats(jobs)
    return [" ".join(f"{e.job}:{e.candidate.engine}" for e in heat.entrants) for heat in heats]


def test_the_quickest_settings_meet_first_and_then_the_shared_ones_that_fit_the_time():
    assert heats_of(
        a=timed(single=10, padded=2, packed=1), b=timed(single=10, padded=1, packed=0)
    ) == ["a:packed b:padded", "a:padded b:padded"]
    assert heats_of(a=timed(padded=1), b=timed(padded=1)) == ["a:padded b:padded"]
    assert heats_of(a=timed(padded=1), b=timed(padded=0)) == []


def test_the_first_model_and_the_three_quickest_others_take_part():
    jobs = {name: timed(padded=(6 - place) / 10) for place, name in enumerate("abcde")}
    assert heats_of(**jobs) == ["a:padded e:padded d:padded c:padded"]


def heat_of(*ratios):
    passes = {"a": [[1]] * len(ratios), "b": [[ratio] for ratio in ratios]}
    entrants = [
        Entrant(job=key, candidate=Cell(**PLAIN, pass_seconds=own)) for key, own in passes.items()
    ]
    return Heat(entrants=entrants)


def test_a_race_is_settled_once_it_is_narrow_or_clear():
    """A scatter of 5% over three processes gives a margin of 18%."""
    assert heat_of(0.99, 1, 1.01).is_settled
    assert not heat_of(0.95, 1, 1.05).is_settled
    assert not heat_of(1.425, 1.5, 1.575).is_settled
    assert heat_of(1.9, 2, 2.1).is_settled
    assert heat_of(0.475, 0.5, 0.525).is_settled
    assert not heat_of(2, 2).is_settled
    assert not heat_of().is_settled


@pytest.mark.parametrize(("repeats", "expected"), [(None, [3, 4]), (4, [4, 4])])
def test_a_settled_heat_leaves_the_next_process_to_the_others(monkeypatch, repeats, expected):
    target, settings = SimpleNamespace(device="cpu", threads=1), InferenceSettings(repeats=repeats)
    job = InferenceJob(target, None, False, None, settings=settings, cache=None)
    monkeypatch.setattr(worker, "_load_model", lambda _: None)
    monkeypatch.setattr(worker, "_pass", lambda *_: list)
    heats = [heat_of(0.99, 1, 1.01), heat_of(0.9, 1, 1.1)]
    timed = worker.time_heats({"a": job, "b": job}, heats, 3).cases
    assert [len(heat.relative_times[0]) for heat in timed] == expected


def test_taking_turns_overrules_drift_that_the_calibration_did_not_feel(run):
    quiet = {"yardsticks": [1] * 3}
    run.inference("a", tokens=100, padded=[[1]] * 3, **quiet)
    run.inference("b", tokens=110, padded=[[1.1]] * 3, **quiet)
    # The machine's speed differs from round to round, and `b` always takes a tenth less.
    passes = {"0": [[1, 2], [3, 1], [2, 2]], "1": [[0.9, 1.8], [2.7, 0.9], [1.8, 1.8]]}
    entrants = [
        Entrant(job=key, candidate=Cell(**PLAIN, pass_seconds=own)) for key, own in passes.items()
    ]
    run.add("head_to_head", HeadToHead(heats=[Heat(entrants=entrants)]), model=None)
    tables = run.finish()
    lead, per_token = tables["comparisons"]
    assert (lead["model"], lead["verdict"], lead["head_to_head"]) == ("b", "faster", True)
    assert [lead["speedup_low"], lead["speedup_as_timed"]] == pytest.approx([1 / 0.9, 1 / 1.1])
    assert per_token["speedup"] == pytest.approx(1.1 / 0.9)
    assert tables["choices"][0]["model"] == "b"


@pytest.mark.parametrize("fits", [True, False])
def test_a_study_of_two_models_has_one_and_does_without_if_they_do_not_fit(
    tmp_path, models, monkeypatch, fits
):
    def too_large(*_):
        raise MemoryError("no room")

    if not fits:
        monkeypatch.setattr(worker, "_pass", too_large)
    given = {"models": ["bert", "gpt2"], "datasets": STUDY["datasets"][1:]}
    project = Project.create(tmp_path, models, **given, profile=None, finetune=None)
    assert "head_to_head: two (cpu)" in project.execute()
    rows = [row for row in project.table("comparisons") if row["kind"] != "engine"]
    assert [row["head_to_head"] for row in rows] == [str(fits)] * 3
    assert all(row["speedup_low"] for row in rows)
    said = (project.results / "summary.json").read_text()
    assert ("head-to-head of the models ran out of memory" in said) != fits
