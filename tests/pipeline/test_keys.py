"""What a job's key covers."""

import ast
import re
import sys
from importlib import metadata
from pathlib import Path

import pytest

from project import ROOT, edit_code
from transformerbench.experiments.registry import EXPERIMENTS
from transformerbench.jobs.keys import PLUMBING as UNKEYED
from transformerbench.jobs.keys import code_digest, reachable, without_messages
from transformerbench.pipeline.plan import PEAKS, WINNER, all_steps
from transformerbench.storage.files import PACKAGE

STEPS = all_steps(EXPERIMENTS)
MEASURING = [s for e in EXPERIMENTS for s in e.steps if s.name not in ("trace", "export")] + [PEAKS]
# Text that looks like a message and is data: what a library says, a prompt, or a stored value.
NO_MESSAGES = re.compile(
    "out of memory|allocate memory|Invalid buffer|_STATUS_|requested bytes|new thread|[|]"
    "|power cap|hardware slowdown|power brake|model name|cpu family|The ferry"
    "|A new text|Its partner|majority class|commonest labels|mean value|least populated"
    "|tokens for |the study$|the study, and |the budget$|spilled into|^not enough evidence$"
    "|^from .* import |^outputs = |^tokenizer = |^head = "
)
# These fetch, lock, store or watch, and no result depends on their version.
PLUMBING = {"filelock", "huggingface-hub", "nvidia-ml-py", "platformdirs", "psutil", "pydantic"}


@pytest.fixture(scope="module")
def distributions():
    return metadata.packages_distributions()


def script(step):
    return ROOT / "scripts" / f"run_{step}.py"


def reached(step):
    """The winner's modules are those of all experiments."""
    evidence = [each.evidence for each in EXPERIMENTS if each.evidence and step is WINNER]
    return reachable(script(step.name), [*step.modules, *evidence])


@pytest.mark.parametrize("keyed", STEPS, ids=lambda step: step.name)
def test_every_library_that_a_job_imports_is_in_its_key(keyed, distributions):
    step, paths = keyed.name, {path for path in reached(keyed) if path.suffix == ".py"}
    if step == "winner":  # it asks the methods only what they are
        paths = {path for path in paths if re.search("recommend|evidence|winner", str(path))}
    if step in ("aggregate", "render"):  # they read the registry, and plan nothing
        paths = {path for path in paths if re.search("report|recomm|analysis|figures", str(path))}
        paths = {
            path for path in paths if step == "render" or not re.search("figures|render", path.name)
        }
    imported = set()
    for path in paths:
        for node in ast.walk(ast.parse(path.read_bytes())):
            if isinstance(node, ast.Import):
                imported |= {alias.name.split(".")[0] for alias in node.names}
            elif isinstance(node, ast.ImportFrom):
                imported.add(node.module.split(".")[0])
    imported -= {"onnx", "onnxruntime", "cuda"}  # in the settings of the jobs that use them
    imported -= {"triton"}  # each version of torch requires its own
    if not step.startswith("prepare"):
        imported -= {"babel"} - set(keyed.libraries)  # it only helps to refuse numbers as classes
    imported -= {"peft"}  # in the key of a job whose model is an adapter
    if step in ("export", "serving"):
        imported -= {"simplemma"}  # in the settings of `export`, whose record `serving` reads
    others = imported - sys.stdlib_module_names - {"transformerbench", "compression", "backports"}
    needed = {re.sub("[_.]", "-", distributions[name][0].lower()) for name in others}
    assert needed - PLUMBING <= set(keyed.libraries)


@pytest.mark.parametrize("experiment", EXPERIMENTS, ids=lambda experiment: experiment.name)
def test_a_job_reaches_its_worker_and_no_other_experiment(experiment):
    paths = {path for step in experiment.steps if step.name != "trace" for path in reached(step)}
    files = {path.relative_to(PACKAGE) for path in paths if path.is_relative_to(PACKAGE)}
    packages = {path.parts[1] for path in files if path.parts[0] == "experiments"}
    assert packages == {"__init__.py", experiment.name}
    assert any(path.stem.endswith("worker") for path in files - {Path("measure/worker.py")})
    assert not {path.parts[0] for path in files} & {"recommend", "traces", "reporting", "cli"}
    assert not {path.stem for path in files} & {"plan", "analysis", "figures", "formats"}


def test_the_winner_is_chosen_without_the_report():
    packages = {path.relative_to(PACKAGE).parts[0] for path in reached(WINNER) - {script("winner")}}
    assert "recommend" in packages
    assert not packages & {"reporting", "wording.py"}


def same_digest(before, after):
    trees = (without_messages(ast.parse(source))[0] for source in (before, after))
    return len(set(map(ast.dump, trees))) == 1


@pytest.mark.parametrize(
    "source",
    [
        'raise UserError(f"TEXT {path}")',
        'assert rows, "TEXT"',
        'print("TEXT")',
        'progress.report(0.5, f"TEXT {n}")',
        'Outcome(status="failed", reason="TEXT" + more)',
        'fold.status, fold.reason = "failed", "TEXT"',
        'hint = "TEXT" if near else ""',
        'DIVERGED: Message = "TEXT"',
        'def notes() -> Iterator[Message]:\n  yield "TEXT"',
        'def lacks(dtype) -> Message | None:\n  return "TEXT" if dtype == "tf32" else None',
    ],
)
def test_a_message_is_not_in_the_digest(source):
    assert same_digest(source, source.replace("TEXT", "Other words"))


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ('raise UserError("a")', 'raise UnsupportedModelError("a")'),
        ('fold.status, fold.reason = "failed", "a"', 'fold.status, fold.reason = "skipped", "a"'),
        ('reason = "a" if dtype == "tf32" else None', 'reason = "a" if dtype == "bf16" else None'),
        ('reason = "a"', 'reason = ""'),
        ('why = f"in {rows // size} steps"', 'why = f"in {rows * size} steps"'),
        ('raise UnsupportedModelError(f"{limit}")', 'raise UnsupportedModelError(f"{limit + 1}")'),
        ('PROMPT = "a few words"', 'PROMPT = "other words"'),
        ("assert rows > 1", "assert rows > 2"),
    ],
)
def test_what_decides_anything_is_in_the_digest(before, after):
    assert not same_digest(before, after)


def test_no_message_of_a_measuring_job_is_in_its_key():
    """Mark a new one as jobs/keys.py describes, or list it above if a result depends on it."""
    left = {
        (path.relative_to(ROOT).as_posix().removeprefix("src/transformerbench/"), node.value)
        for path in set().union(*map(reached, MEASURING)) - UNKEYED
        if path.suffix == ".py"
        for node in ast.walk(without_messages(ast.parse(path.read_bytes()))[0])
        if isinstance(node, ast.Constant) and re.search("[a-z]{2} [a-z]{2}", str(node.value))
    }
    assert {(path, text) for path, text in left if not NO_MESSAGES.search(text)} == set()


@pytest.mark.parametrize(
    ("file", "old", "new", "reruns"),
    [
        ("kernels/c/encoder/attention.h", "EXPONENT -60", "EXPONENT -50", True),
        ("kernels/c/vector.h", "#define LANES 8", "#define LANES 4", True),
        ("engines/native/int8_texts.txt", "No.", "Yes.", True),
        ("kernels/c/encoder/attention.c", "// One head's", "// A head's", False),
        ("kernels/c/tiled.c", "STREAMS 2", "STREAMS 4", False),
    ],
)
def test_what_native_runs_is_in_the_key_of_inference_and_not_of_training(
    monkeypatch, tmp_path, file, old, new, reruns
):
    steps = [step for step in STEPS if step.name in ("inference", "screen", "score", "finetune")]

    def digests():
        return [code_digest(script(step.name), modules=step.modules) for step in steps]

    before = digests()
    edit_code(monkeypatch, tmp_path, file, old, new)
    changed = [now != was for now, was in zip(digests(), before, strict=True)]
    assert changed == [reruns and step.name != "finetune" for step in steps]


def test_the_wording_of_the_report_is_in_its_key(monkeypatch, tmp_path):
    before = code_digest(script("aggregate"), with_messages=True)
    edit_code(monkeypatch, tmp_path, "jobs/rows.py", "the job did not finish", "it did not")
    assert code_digest(script("aggregate"), with_messages=True) != before
