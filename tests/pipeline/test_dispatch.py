"""What jobs take of this host, and what they ask of a cluster."""

import os
import shutil
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path
from types import SimpleNamespace

import pytest
import yaml

import project
from nvml import card
from project import ROOT, STUDY
from tiny import labelled_rows, save_table
from transformerbench.cli.main import main
from transformerbench.errors import UserError
from transformerbench.measure import exclusive
from transformerbench.pipeline import dispatch
from transformerbench.pipeline.dispatch import Launch
from transformerbench.pipeline.job import check_unchanged, run_job
from transformerbench.storage.files import write_text
from transformerbench.storage.progress import Progress
from transformerbench.storage.records import Outcome, read_record
from transformerbench.study import lock

GPUS = [card("Tesla T4", f"GPU-{str(n) * 36}", processes=0) for n in range(4)]
DEFAULTS = {"slurm_partition": "short", "gpu_partition": "gpu", "gpu_model": "t4"}
CLUSTER = Launch(cluster=True, defaults=DEFAULTS)


@pytest.fixture
def planned(here, models, monkeypatch):
    monkeypatch.setattr(lock, "check_build", lambda *_: None)
    shutil.copytree(models["bert"], "bert")
    for name in ("one", "two"):
        save_table(here / f"{name}.csv", labelled_rows(40))

    def plan(launch, **changes):
        Path("config.yaml").write_text(yaml.safe_dump(STUDY | changes))
        return project.planned(launch)

    return plan


def requests(run, step):
    return [run.requests.of(key) for key, job in run.plan.jobs.items() if job.spec.step == step]


def test_a_cluster_is_asked_for_gpus_by_timed_jobs_alone(planned):
    run = planned(CLUSTER, device="cuda", scaling={"processes": [1, 4]})
    asked = {
        step: {(t.gpus, t.threads, *t.placement.values()) for t in requests(run, step)}
        for step in ("prepare", "tokenize", "inference", "scaling")
    }
    assert asked == {
        "prepare": {(0, 1, "short")},
        "tokenize": {(0, 1, "short")},
        "inference": {(1, 1, "t4", 1, "gpu")},
        "scaling": {(4, 4, "t4", 1, "gpu")},
    }
    assert "HF_HUB_OFFLINE=1" in requests(run, "inference")[0].command


def test_each_machine_has_its_own_jobs_and_resources_which_grow_with_each_try(planned):
    machines = [
        {"name": "big", "device": "cuda", "resources": {"gpu_model": "a100", "mem_mb": 900}},
        {"name": "small", "threads": 3, "resources": {"slurm_partition": "old", "runtime": 7}},
    ]
    run = planned(CLUSTER, machines=machines)
    (big, first), (small, second) = (
        (SimpleNamespace(key=key), job.spec.record)
        for key, job in run.plan.jobs.items()
        if job.spec.step == "profile"
    )
    assert (first.parts[2], second.parts[2]) == ("big", "small")
    on_one_node = {"gpu_model": "a100", "nodes": 1, "slurm_partition": "gpu"}
    assert run.requests.of(big.key).placement == on_one_node
    assert run.requests.of(small.key).placement == {"slurm_partition": "old"}
    assert (run.requests.threads(small), run.requests.gpus(small)) == (3, 0)
    assert [run.requests.mem_mb(big, attempt) for attempt in (1, 2, 3)] == [900, 1800, 3600]
    assert [run.requests.minutes(small, attempt) for attempt in (1, 2)] == [7, 14]


@pytest.mark.parametrize(("first", "asked"), [(300, [300, 600, 720]), (2000, [2000] * 3)])
def test_a_retry_asks_for_over_twelve_hours_only_if_the_study_does(planned, first, asked):
    run = planned(CLUSTER, machines=[{"name": "slow", "resources": {"runtime": first}}])
    key = next(key for key, job in run.plan.jobs.items() if job.spec.target)
    assert [
        run.requests.minutes(SimpleNamespace(key=key), attempt) for attempt in (1, 2, 3)
    ] == asked


def test_a_gpu_model_that_the_executor_would_refuse_is_refused_before_any_job(planned):
    def machine(model):
        return [{"name": "a", "device": "cuda", "resources": {"gpu_model": model}}]

    planned(CLUSTER, machines=machine("nvidia_a100_3g.40gb"))
    with pytest.raises(
        UserError, match=r"resources\.gpu_model: .* refuses 'a100-80gb'.*constraint"
    ):
        planned(CLUSTER, machines=machine("a100-80gb"))
    with pytest.raises(UserError, match=r"default-resources: .* refuses 'v100-32g'"):
        planned(Launch(cluster=True, defaults={"gpu_model": "v100-32g"}), device="cuda")


def test_a_clusters_keys_owe_nothing_to_the_submitting_host(planned, nvml):
    before = planned(CLUSTER, threads="auto").records
    nvml(*GPUS)
    assert planned(CLUSTER, threads="auto").records == before


def test_auto_is_refused_on_a_cluster(planned):
    with pytest.raises(UserError, match="it would go by the submitting host's hardware"):
        planned(CLUSTER, device="auto")


def test_this_host_does_not_stand_in_for_a_named_machine(planned):
    run = planned(Launch(), machines=["a100"])
    with pytest.raises(UserError, match="must not pass for a100's"):
        run.start(map(str, run.records))


@pytest.mark.parametrize(
    ("visible", "cores", "allowed", "at_once"),
    [(None, 16, 4, 4), (None, 1, 4, 4), ("1,3", 16, 4, 2), (None, 16, 1, 1), (None, 16, 9, 4)],
)
def test_as_many_timed_jobs_run_as_there_are_gpus(
    visible, cores, allowed, at_once, planned, nvml, monkeypatch
):
    nvml(*GPUS)
    if visible:
        monkeypatch.setenv("CUDA_VISIBLE_DEVICES", visible)
    run = planned(Launch(cores=cores, gpus=allowed), device=["cuda", "cpu"])
    on_gpu, on_cpu = requests(run, "profile")
    assert allowed // on_gpu.gpus == at_once
    assert on_gpu.threads * at_once <= cores
    assert (on_cpu.threads, on_cpu.gpus) == (cores, allowed)


class WaitingError(Exception):
    pass


def test_jobs_of_any_run_never_share_a_gpu(nvml, monkeypatch):
    def wait(_):
        raise WaitingError

    def take(count):
        monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "3,0,1")
        stack.enter_context(exclusive.reserved_gpus(count, Progress()))
        return os.environ["CUDA_VISIBLE_DEVICES"].split(",")

    nvml(*GPUS)
    monkeypatch.setattr(exclusive.time, "sleep", wait)
    with ExitStack() as stack:
        assert take(2) == [GPUS[3].uuid, GPUS[0].uuid]
        with pytest.raises(WaitingError):
            take(2)
        assert take(1) == [GPUS[1].uuid]  # which the job that waited has not kept
        with pytest.raises(WaitingError):
            take(1)


# Importing torch ends the process, with the GPUs that torch would have seen.
AT_TORCHS_IMPORT = """
import os, sys
def tell(event, details):
    if event == "import" and details[0] == "torch":
        print("torch sees:", repr(os.environ["CUDA_VISIBLE_DEVICES"]), flush=True)
        os._exit(0)
sys.addaudithook(tell)
"""


@pytest.mark.parametrize("step", ["predict", "tokenize", "fit"])
def test_untimed_work_imports_torch_with_the_gpus_hidden(planned, step):
    trusted = [{"source": "bert", "trust_remote_code": True}]  # so that tokenizing may need torch
    run = planned(Launch(), models=trusted, frontier={"gpus": ["T4"]})
    if step == "fit":
        command = [Path(sys.executable).with_name("transformerbench"), "fit", "bert", "--gpu=t4"]
        command += ["--batch-size=2", "--length=8"]
    else:
        request = requests(run, step)[0]
        command = request.command
        for path in request.inputs:
            write_text(Path(path), "")
    Path("sitecustomize.py").write_text(AT_TORCHS_IMPORT)
    environment = os.environ | {
        "PYTHONPATH": f"{Path.cwd()}:{ROOT / 'src'}",
        "CUDA_VISIBLE_DEVICES": "0",
    }
    said = subprocess.run(command, env=environment, capture_output=True, text=True)
    assert set(said.stdout.splitlines()) == {"torch sees: ''"}, said.stderr


def test_an_untimed_job_still_records_the_machines_gpu(planned, nvml):
    nvml(*GPUS)
    spec = next(job.spec for job in planned(Launch()).plan.jobs.values() if not job.spec.target)
    run_job(lambda *_: Outcome(reason=os.environ["CUDA_VISIBLE_DEVICES"]), spec, Progress())
    record = read_record(spec.record, Outcome)
    assert (record.result.reason, record.machine.gpus) == ("", ["Tesla T4"])


def test_a_job_refuses_another_library_or_code_than_its_key_names(planned):
    run = planned(Launch())
    spec, script = run.aggregate.spec, run.plan.script("aggregate")
    check_unchanged(spec, script)
    with pytest.raises(UserError, match=r"planned for numpy 0\.1"):
        check_unchanged(spec.model_copy(update={"libraries": {"numpy": "0.1"}}), script)
    with pytest.raises(UserError, match="has changed since"):
        check_unchanged(spec, run.plan.script("render"))


def test_under_conda_keys_hold_the_pins_of_an_environment_from_conda_forge(planned):
    run = planned(Launch(in_conda=True))
    environment = yaml.safe_load(run.environment.read_text())
    assert environment["channels"] == ["conda-forge"]
    spec = next(job.spec for job in run.plan.jobs.values() if job.spec.step == "inference")
    assert f"torch=={spec.libraries['torch']}" in environment["dependencies"][-1]["pip"]
    assert (dispatch.CONDA_FOLDER / "transformerbench" / "api.py").exists()


def test_init_writes_a_profile_and_a_study_that_suits_it(here):
    main(["init", "--slurm"])
    assert yaml.safe_load(Path("config.yaml").read_text())["device"] == "cuda"
    profile = Path("profiles/slurm/config.yaml")
    assert all(key in profile.read_text() for key in ("slurm_account", "partition", "gpu_model"))
    profile.write_text("mine")
    with pytest.raises(SystemExit, match="exists already"):
        main(["init", "--slurm"])
    assert profile.read_text() == "mine"
