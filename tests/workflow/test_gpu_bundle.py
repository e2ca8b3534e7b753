"""The bundle that runs the GPU checks on a machine without a network, and its stages."""

import contextlib
import csv
import json
import os
import re
import signal
import subprocess
import sys
import time
import tomllib
import venv
import zipfile
from argparse import Namespace
from importlib import metadata
from pathlib import Path

import psutil
import pytest
import torch
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name
from pypdf import PdfReader
from torch.utils.flop_counter import FlopCounterMode

import inputs
import record_steps
import stages
import targets
import unpack
from inference_targets import useful_flops
from nvml import card
from project import ROOT, inner, planned
from rig import Result
from tiny import read_csv
from transformerbench.engines.traits import ENGINE_TRAITS
from transformerbench.experiments.registry import STUDY_SCHEMA
from transformerbench.measure.device import Device
from transformerbench.pipeline.dispatch import Launch
from transformerbench.simulator.catalogue import find_gpu
from transformerbench.simulator.records import Workload
from transformerbench.study import lock
from transformerbench.study.loading import load_study
from transformerbench.study.settings import Section

ON_THE_MACHINE = {"torch", "transformers", "accelerate", "pandas", "matplotlib", "scipy"}
ON_THE_MACHINE |= {"scikit-learn", "pyarrow", "jinja2", "psutil", "nvidia-ml-py"}
# Those need these directly, in every version that we support. What they need in turn may vary.
BROUGHT_ALONG = {
    "threadpoolctl",
    "numpy",
    "huggingface-hub",
    "regex",
    "pyyaml",
    "filelock",
    "joblib",
    "markupsafe",
}
BROUGHT_ALONG |= {"safetensors", "tqdm"}
# No stage lemmatizes. Nor can one write a PDF without Pango: only WeasyPrint's version is read.
NEVER_IMPORTED = {"simplemma", "weasyprint"}
GPU = ROOT / "benchmarks" / "gpu"


def closure(names, stop=()):
    """The installed distributions that `names` need, without looking into those in `stop`."""
    found, waiting = set(), list(map(Requirement, names))
    while waiting:
        asked = waiting.pop()
        if (name := canonicalize_name(asked.name)) in found:
            continue
        found.add(name)
        if name not in stop:
            for need in map(Requirement, metadata.requires(name) or []):
                extras = ["", *asked.extras]
                if not need.marker or any(need.marker.evaluate({"extra": e}) for e in extras):
                    waiting.append(need)
    return found


def names_in(path):
    lines = [line for line in path.read_text().splitlines() if line[:1].isalpha()]
    return {canonicalize_name(Requirement(line).name) for line in lines}


def test_the_bundle_lists_all_that_the_gpu_machine_lacks():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["dependencies"]
    present = ON_THE_MACHINE | BROUGHT_ALONG
    needed = closure([*project, "pytest", "hypothesis"], present | NEVER_IMPORTED)
    listed = names_in(ROOT / "envs" / "gpu-bundle.txt")
    assert listed == (needed - present - {"simplemma"}) | {"sentence-transformers"}
    assert set(unpack.EXPECTED.values()) == ON_THE_MACHINE
    assert closure(ON_THE_MACHINE) >= BROUGHT_ALONG
    assert listed <= set().union(*map(names_in, ROOT.glob("envs/requirements*.txt")))  # pinned


def test_the_gpu_studies_cover_every_experiment_and_engine():
    names = ("study", "experiments", "engines")
    studies = [load_study(STUDY_SCHEMA, [GPU / f"{name}.yaml"]) for name in names]
    fields = STUDY_SCHEMA.model_fields.items()
    sections = {
        name for name, field in fields if issubclass(inner(field.annotation) or int, Section)
    }
    assert len(sections) >= 7
    assert {name for study in studies for name in study.sections()} == sections
    engines = {engine for study in studies for engine in study.inference.engines}
    assert engines == set(ENGINE_TRAITS)
    dtypes = {dtype for study in studies for dtype in study.inference.dtypes}
    assert dtypes == {"fp32", "fp16", "bf16", "int8"}
    assert {"native", "static"} <= {*studies[0].inference.engines, *studies[0].generation.engines}


@pytest.mark.parametrize(
    ("name", "steps"),
    [
        ("study", "generation screen save export serving"),
        ("experiments", "head_to_head profile choose frontier feedforward scaling"),
    ],
)
def test_each_study_plans_its_timed_jobs_for_the_gpu(here, nvml, monkeypatch, name, steps):
    nvml(card("NVIDIA H100 80GB HBM3", "GPU-" + "0" * 36))
    monkeypatch.setattr(lock, "check_build", lambda *_: None)
    monkeypatch.setattr(sys, "argv", ["inputs.py"])
    inputs.main()
    run = planned(Launch(gpus=1, dry=True), files=[GPU / f"{name}.yaml"])
    timed = [job.spec for job in run.plan.jobs.values() if job.spec.target]
    assert {spec.target.device for spec in timed} == {"cuda"}
    both = {"ceilings", "inference", "finetune", "score"}
    assert {spec.step for spec in timed} == both | set(steps.split())
    assert all(spec.model.random_weights for spec in timed if spec.model)
    assert run.plan.manifest.synthetic_datasets == ["reviews"]
    assert run.plan.manifest.whole_gpu_peaks
    for family in ("bert", "gpt2"):
        assert inputs.transformers.AutoConfig.from_pretrained(family).hidden_size == 768


def test_every_file_with_a_gpu_test_is_in_the_tests_stage():
    groups = list(stages.gpu_test_groups().values())
    found = [path.stem for group in groups for path in group]
    assert (len(groups[0]), found[0], len(found)) == (1, "test_feedforward", len(set(found)))
    assert {"test_feedforward", "test_answer", "test_engines"} <= set(found)
    assert "test_gpu_bundle" not in found
    assert found.index("test_winner") < found.index("test_engines")


@pytest.fixture
def stage(here):
    (here / "work").mkdir()
    options = Namespace(minutes=8, output=here, device="cuda", tiny=False)
    return stages.Stage("trial", options, here / "work")


def test_a_stage_goes_on_after_a_failure(stage):
    stage.python("the first", "-c", "raise SystemExit('it broke')")
    stage.python("the second", "-c", "print('it ran')")
    assert stage.problems == ["Exit status 1 from the first."]
    assert stage.log.read_text() == "it broke\nit ran\n"


STUBBORN = """
import os, signal, time
from pathlib import Path
signal.signal(signal.SIGINT, signal.SIG_IGN)
if child := os.fork():
    Path("results/fold.checkpoints").mkdir(parents=True)
    Path("results/fold.checkpoints/optimizer.pt").write_text("large")
    Path("results/manifest.json").touch()
    Path("results/fold.json").write_text(str(child))
time.sleep(600)
"""


@pytest.mark.slow
def test_a_stage_saves_as_it_goes_and_ends_all_its_processes_at_the_deadline(stage, monkeypatch):
    archive, saves = Path("trial.zip"), []

    def save():
        if (stage.folder / "results" / "fold.json").exists():
            stages.pack(stage.folder, archive)
            saves.append(sorted(zipfile.ZipFile(archive).namelist()))
            stage.deadline = time.monotonic()

    monkeypatch.setattr(stages, "SECONDS_BETWEEN_SAVES", 0.1)
    monkeypatch.setattr(stages, "WINDING_DOWN", 0.2)
    stage.python("the study", "-c", STUBBORN, save=save)
    stage.python("the next", "-c", "print('too late')")
    assert (
        saves == [["results/fold.json", "results/manifest.json"]] * 2
    )  # meanwhile, and at the end
    assert [problem.split(".")[0] for problem in stage.problems] == [
        "Time ran out during the study",
        "No time was left for the next",
    ]
    child = int(zipfile.ZipFile(archive).read("results/fold.json"))
    with contextlib.suppress(psutil.NoSuchProcess):
        assert psutil.Process(child).status() == psutil.STATUS_ZOMBIE


WAITING = """
import os, time
try:
    print(os.getpid(), __file__)
    time.sleep(600)
except KeyboardInterrupt:
    time.sleep(0.5)
    print("wound down")
"""


def bundle_around(benchmark):
    """A command that runs the real entry point and stages, with this script as its benchmark."""
    version = f"{sys.version_info.major}.{sys.version_info.minor}"
    with zipfile.ZipFile("bundle.pyz", "w") as bundle:
        bundle.write(GPU / "unpack.py", "__main__.py")
        bundle.write(GPU / "stages.py", "checkout/benchmarks/gpu/stages.py")
        bundle.writestr("checkout/benchmarks/sampler_cost.py", benchmark)
        bundle.writestr("built-for", f"{version} {os.uname().machine}")
    return [sys.executable, "bundle.pyz", "telemetry", "--device", "cpu"]


@pytest.mark.parametrize("send", [os.kill, os.killpg])
@pytest.mark.slow
def test_a_bundle_that_is_told_to_end_saves_its_output_and_leaves_nothing_behind(here, send):
    command = bundle_around(WAITING)
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True, process_group=0) as running:
        job, unpacked = running.stdout.readline().split(maxsplit=1)
        send(running.pid, signal.SIGTERM)
        assert running.wait() == 1
    log = Path("gpu-results/telemetry-cpu.log").read_text()
    assert "wound down\nInterrupted. The output so far is saved.\ntelemetry on cpu: FAILED" in log
    assert not psutil.pid_exists(int(job))
    assert not Path(unpacked).parent.exists()


@pytest.mark.slow
def test_a_bundle_under_nohup_outlives_its_terminal(here):
    command = ["nohup", *bundle_around("import time; print('started'); time.sleep(1)")]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True, process_group=0) as running:
        assert running.stdout.readline() == "started\n"
        os.killpg(running.pid, signal.SIGHUP)
        assert running.wait() == 0


def test_a_python_without_the_machines_packages_is_told_which_it_lacks(here):
    python, *arguments = bundle_around("")
    said = subprocess.run([python, "-S", *arguments], capture_output=True, text=True).stderr
    assert f"Warning: {python} lacks scikit-learn, nvidia-ml-py, torch, " in said


def test_a_study_that_gets_no_time_keeps_its_earlier_archive(stage):
    earlier = {"bert/config.json": b"{}", "results/manifest.json": b"[]"}
    with zipfile.ZipFile("trial.zip", "w") as archive:
        for name, content in earlier.items():
            archive.writestr(name, content)
    stage.deadline = time.monotonic()
    stages.study(stage)
    assert stage.problems == ["No time was left for the study."]
    assert (stage.folder / "bert" / "config.json").exists()
    with zipfile.ZipFile("trial.zip") as archive:
        assert {name: archive.read(name) for name in archive.namelist()} == earlier


def test_a_failed_row_or_missing_energy_fails_the_study(stage):
    (tables := stage.folder / "results" / "tables").mkdir(parents=True)
    with (tables / "inference.csv").open("w", newline="") as file:
        csv.writer(file).writerows(
            [
                ("device", "status", "reason", "gpu_energy_j_per_1000_rows"),
                ("cuda", "ok", "", ""),
                ("cuda", "skipped", "no bf16", ""),
                ("cuda", "failed", "wrong output", ""),
            ]
        )
    stages.review_tables(stage)
    assert stage.problems == [
        "1 row(s) of inference.csv failed.",
        "inference.csv lacks the GPU's energy.",
    ]
    assert "1 ok, 1 skipped, 1 failed\n  skipped: no bf16\n" in stage.log.read_text()


def test_predictions_are_judged_by_their_error_against_the_measured_step(monkeypatch, capsys):
    def measure(_, config, workload, rows, length):
        if rows == 32:
            raise RuntimeError("CUDA out of memory")
        predictor = record_steps.Predictor(config, workload)
        exact = record_steps.predict(predictor, t4, rows, length)
        return exact | {"step_ms": exact["step_ms"] / 1.25}

    t4, device = find_gpu("T4"), Device("cpu", 1)
    device.kind, device.lacks = "cuda", lambda _: None
    monkeypatch.setattr(record_steps, "measure", measure)
    monkeypatch.setitem(record_steps.FAMILIES, "bert", (inputs.TINY, "masked-lm"))
    large, small = record_steps.record(device, t4, "bert", Workload(dtype="fp16"))
    assert (large["reason"], large["failed"]) == ("CUDA out of memory", False)
    assert record_steps.missed_targets([large, small]) == ["step_ms is off by over 12%"]
    assert "step_ms: median error 25.0%" in capsys.readouterr().out
    assert record_steps.missed_targets([large]) == ["no step was both measured and predicted"]


def test_a_share_of_the_peak_counts_the_flops_that_torch_counts():
    config = inputs.transformers.BertConfig(**inputs.TINY, attn_implementation="eager")
    model = inputs.transformers.BertModel(config, add_pooling_layer=False)
    with FlopCounterMode(display=False) as counter:
        for length in (3, 20):
            model(torch.ones(1, length, dtype=torch.long))
    assert useful_flops(config, [3, 20]) == counter.get_total_flops()


def test_a_speed_is_judged_only_on_a_gpu_and_an_output_everywhere(capsys):
    results = [
        *(Result("met", 3, least=3), Result("slow", 1.1, most=1), Result("no target", 0)),
        Result("wrong", float("nan"), most=0, is_speed=False),
    ]
    assert [targets.report(results, gpu) for gpu in (True, False)] == [["slow", "wrong"], ["wrong"]]
    assert "met: 3 (met: at least 3)\nslow: 1.1 (MISSED: at most 1)\n" in capsys.readouterr().out
    assert tuple(targets.PARTS) == stages.TARGET_PARTS


@pytest.mark.slow
@pytest.mark.parametrize("part", ["peak", "generation", "training"])
def test_the_targets_can_be_rehearsed(part, monkeypatch, capsys):
    monkeypatch.setattr(sys, "argv", ["targets.py", part, "--device", "cpu", "--tiny"])
    targets.main()
    assert "(met: " in capsys.readouterr().out


def bare_python(folder):
    """A new environment with links to only what the GPU machine has."""
    venv.create(folder, symlinks=True)
    (site,) = folder.glob("lib/python*/site-packages")
    for distribution in map(metadata.distribution, closure(ON_THE_MACHINE)):
        for top in {path.parts[0] for path in distribution.files} - {"..", "__pycache__"}:
            if not (site / top).exists():
                (site / top).symlink_to(distribution.locate_file(top))
    # Those come with their bytecode, which the bundle would take half a minute to make again.
    (site / "bytecode.pth").write_text("import sys; sys.pycache_prefix = None")
    return folder / "bin" / "python"


def started_rules(log):
    return set(re.findall(r"Job \d+: (\w+):", log))


@pytest.mark.slow
def test_the_bundle_reaches_an_archive_that_renders_elsewhere(here):
    version = f"{sys.version_info.major}.{sys.version_info.minor}"
    build = [sys.executable, GPU / "bundle.py", "--output", "bundle.pyz", "--python", version]
    subprocess.run([*build, "--architecture", os.uname().machine], check=True)
    python = bare_python(here / "bare")
    assert subprocess.call([python, "-c", "import snakemake"]) == 1

    offline = ["unshare", "--net", "sh", "-c", 'ip link set lo up && exec "$@"', "sh"]
    if subprocess.call(["sh", "-c", '"$@" true', "sh", *offline]):  # it needs root
        assert "REQUIRE_TOOLS" not in os.environ
        offline = []
    command = [*offline, python, "bundle.pyz", "--device", "cpu", "--tiny", "--minutes", "30"]
    environment = {
        "PATH": f"{os.defpath}:/usr/sbin",
        "HOME": str(here),
        "TMPDIR": os.environ["TMPDIR"],
    }
    subprocess.run([*command, "study", "embeddings"], env=environment, check=True)
    assert "packed is" in Path("gpu-results/embeddings-cpu-tiny.log").read_text()
    subprocess.run([*command, "study"], env=environment, check=True)
    first, again = Path("gpu-results/study-cpu-tiny.log").read_text().split("Going on from")
    # Unpacking changes the files' times, and only the tables and the report depend on those.
    assert started_rules(first) > {"prepare", "inference", "finetune"}
    assert "predict's probabilities are within" in first
    assert started_rules(again) <= {"aggregate", "render"}

    zipfile.ZipFile("gpu-results/study-cpu-tiny.zip").extractall("elsewhere")
    report = [Path(sys.executable).with_name("transformerbench"), "run", "report_only"]
    subprocess.run(report, cwd="elsewhere", check=True)
    results = Path("elsewhere/results")
    assert json.loads((results / "summary.json").read_text())["complete"]
    pages = PdfReader(results / "report.pdf").pages
    opening = " ".join(word for page in pages[:3] for word in page.extract_text().split())
    assert "The weights of bert-random and gpt2-random are random" in opening.replace("- ", "-")
    for name in ("inference", "generation", "finetune", "served", "screen"):
        rows = read_csv(results / "tables" / f"{name}.csv")
        assert "ok" in {row["status"] for row in rows}
