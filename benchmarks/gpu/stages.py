"""Run GPU checks, one stage after another. Each stage ends within its time limit.

A stage writes STAGE.log to the output folder as it goes, and goes on after a failure. The exit
status is 1 if anything failed or ran out of time. A study that is run again goes on from its
archive. The stages, most valuable first:

  study        from a table to serving under Snakemake, and `predict`; the results go into study.zip
  targets      every speed target, beside sentence-transformers, torch.compile and the stock Trainer
  tests        the tests that need a GPU, starting with those that have never run on one
  experiments  the other experiments under Snakemake; their results go into experiments.zip
  embeddings   only the part of `targets` that compares with sentence-transformers
  predictions  measured against predicted memory and time, in mixed precision
  engines      the other engines under Snakemake; their results go into engines.zip
  telemetry    the CPU time that sampling NVML takes
"""

import argparse
import csv
import os
import re
import shutil
import signal
import subprocess
import sys
import tempfile
import threading
import time
import zipfile
from collections import Counter
from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import partial
from pathlib import Path

from transformerbench.measure.gpu import visible_gpu
from transformerbench.storage import files

HERE = Path(__file__).resolve().parent
ROOT = HERE.parents[1]
MINUTES = 8
# Of those, this many seconds are kept for a command to wind down, and for unpacking and packing.
WINDING_DOWN, PACKING = 15, 15
SECONDS_BETWEEN_SAVES = 30
MOST_ARCHIVE_MIB = 16
ENDING_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)
# Neither the report nor a later run needs these, and the first two are as large as a model.
LEFT_OUT = (files.CHECKPOINTS, files.MODEL, files.PARTIAL, ".snakemake")
TARGET_PARTS = ("peak", "generation", "embeddings", "training", "compiled")
# Their GPU tests have passed on an H100, so they come last.
RUN_BEFORE = ("engines", "fast_engines", "training", "folds", "roofline", "inference")
RUN_BEFORE += ("profile", "generation", "recommending", "lora", "recipe", "frontier", "scaling")
RUN_BEFORE += ("device", "gpu_memory", "conformance", "native", "private_ops", "recipes", "answer")
RUN_BEFORE += ("prediction", "losses")


class Stage:
    """One stage's working folder, log and deadline."""

    def __init__(self, name: str, options: argparse.Namespace, folder: Path) -> None:
        self.name, self.options, self.folder = name, options, folder
        self.problems: list[str] = []
        self.started = time.monotonic()
        self.deadline = self.started + 60 * options.minutes - WINDING_DOWN - PACKING
        # A rehearsal's output must not be taken for a GPU's, or be mixed with it.
        rehearsal = {"cpu": options.device == "cpu", "tiny": options.tiny}
        stem = "-".join([name, *(word for word, applies in rehearsal.items() if applies)])
        self.log, self.archive = (options.output / f"{stem}{end}" for end in (".log", ".zip"))

    def say(self, lines: Iterable[str]) -> None:
        with self.log.open("a", encoding="utf-8", buffering=1) as log:
            for line in lines:
                print(line.rstrip("\n"), file=log)
                print(line.rstrip("\n"), flush=True)

    def python(
        self, title: str, *arguments: object, save: Callable[[], None] | None = None
    ) -> None:
        """Run Python until it ends or time is up. `save` is called meanwhile, and at the end."""
        if time.monotonic() >= self.deadline:
            self.problems.append(f"No time was left for {title}.")
            return
        process = subprocess.Popen(
            [sys.executable, *map(str, arguments)],
            cwd=self.folder,
            env=os.environ | {"HF_HUB_OFFLINE": "1", "PYTHONUNBUFFERED": "1"},
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            errors="replace",
            start_new_session=True,  # so that its jobs can be stopped with it
        )
        copying = threading.Thread(target=self.say, args=[process.stdout], daemon=True)
        copying.start()
        try:
            while process.poll() is None and (left := self.deadline - time.monotonic()) > 0:
                with suppress(subprocess.TimeoutExpired):
                    process.wait(min(left, SECONDS_BETWEEN_SAVES))
                if save:
                    save()
            if process.returncode is None:
                self.problems.append(f"Time ran out during {title}. --minutes allows more.")
            elif process.returncode:
                self.problems.append(f"Exit status {process.returncode} from {title}.")
        finally:
            stop(process)
            copying.join(1)
            if save:
                save()


def stop(process: subprocess.Popen) -> None:
    """An interrupt first, since pytest prints its failures only when it ends."""
    with suppress(ProcessLookupError, subprocess.TimeoutExpired):
        os.killpg(process.pid, signal.SIGINT)
        process.wait(WINDING_DOWN)
    with suppress(ProcessLookupError):
        os.killpg(process.pid, signal.SIGKILL)
    process.wait()


def pack(folder: Path, archive: Path) -> None:
    """`folder`'s inputs and results, which a running study may be changing."""
    if not (folder / files.MANIFEST).exists():  # the study has not started
        return
    with (
        files.replacing(archive) as scratch,
        zipfile.ZipFile(scratch, "w", zipfile.ZIP_DEFLATED) as packed,
    ):
        for parent, folders, names in os.walk(folder):
            folders[:] = [
                name
                for name in folders
                if not name.endswith(LEFT_OUT) and Path(parent, name) != folder / files.MODELS
            ]
            for path in (Path(parent, name) for name in names if not name.endswith(LEFT_OUT)):
                with suppress(FileNotFoundError):
                    packed.write(path, path.relative_to(folder))


def review_tables(stage: Stage) -> None:
    """A setting that fails in a sweep leaves Snakemake's exit status at 0, so read the rows."""
    for table in sorted((stage.folder / files.TABLES).glob("*.csv")):
        with table.open(newline="", encoding="utf-8") as file:
            rows = [row for row in csv.DictReader(file) if row.get("status")]
        if not rows:
            continue
        counts = Counter(row["status"] for row in rows)
        stage.say([f"{table.name}: {', '.join(f'{n} {status}' for status, n in counts.items())}"])
        reasons = (f"  {row['status']}: {row['reason']}" for row in rows if row["status"] != "ok")
        stage.say(dict.fromkeys(reasons))
        if counts["failed"]:
            stage.problems.append(f"{counts['failed']} row(s) of {table.name} failed.")
        on_gpu = [row for row in rows if (row.get("device"), row["status"]) == ("cuda", "ok")]
        if any(row.get("gpu_energy_j_per_1000_rows") == "" for row in on_gpu):
            stage.problems.append(f"{table.name} lacks the GPU's energy.")


def study(stage: Stage) -> None:
    options, archive = stage.options, stage.archive
    if archive.exists():
        stage.say([f"Going on from {archive}. To start anew, move that file away."])
        shutil.unpack_archive(archive, stage.folder)
    else:
        stage.python("making the inputs", HERE / "inputs.py", *tiny(options))
        if stage.problems:
            return
    command = ["-P", "-m", "snakemake", "--snakefile", ROOT / "Snakefile"]
    command += ["--cores", "1", "--resources", "gpu=1", "--configfile", HERE / f"{stage.name}.yaml"]
    if options.device == "cpu":
        command.append(HERE / f"{stage.name}.cpu.yaml")
    stage.python("the study", *command, save=partial(pack, stage.folder, archive))
    review_tables(stage)
    if not archive.exists():
        stage.problems.append("The study did not start, so there is no archive.")
        return
    mib = archive.stat().st_size / 2**20
    stage.say([f"The results are in {archive} ({mib:.1f} MiB)."])
    stage.say(["`report_only` makes their PDF on any machine, so this one needs no Pango."])
    if mib >= MOST_ARCHIVE_MIB:
        stage.problems.append(f"{archive.name} is over {MOST_ARCHIVE_MIB} MiB.")


def study_and_predict(stage: Stage) -> None:
    study(stage)
    stage.python("predict", HERE / "predicting.py", "--device", stage.options.device)


def gpu_test_groups() -> dict[str, list[Path]]:
    """The files with GPU tests. Collecting the others would need packages that the bundle lacks.

    Each group gets a process, since a faulty kernel spoils CUDA for the rest of its process.
    """
    found = sorted(ROOT.glob("tests/**/test_*.py"))
    marked = re.compile(r"^@pytest\.mark\.(gpu|.*DEVICES)", re.MULTILINE)
    found = [path for path in found if marked.search(path.read_text("utf-8"))]
    kernels = [path for path in found if path.stem == "test_feedforward"]
    before = [path for path in found if path.stem.removeprefix("test_") in RUN_BEFORE]
    return {
        "the CUDA kernels' tests": kernels,
        "the tests that are new to a GPU": [path for path in found if path not in kernels + before],
        "the other tests": before,
    }


def tests(stage: Stage) -> None:
    chosen = ["-m", "gpu"] if stage.options.device == "cuda" else ["-k", "cpu"]
    if stage.options.device == "cuda":  # or every test would be skipped, and pass
        stage.python("opening the GPU", "-c", "import torch; torch.ones(1, device='cuda')")
    # The machine's own plugins may not suit the bundle's pytest.
    command = ["-P", "-m", "pytest", "--disable-plugin-autoload", "-p", "no:cacheprovider"]
    for title, paths in gpu_test_groups().items():
        stage.python(title, *command, "-v", "--tb=short", *chosen, *paths)


def targets(stage: Stage, parts: Iterable[str] = TARGET_PARTS) -> None:
    """Each part gets a process, so that a failure in one costs the others nothing."""
    given = ["--device", stage.options.device, *tiny(stage.options)]
    for part in parts:
        stage.python(f"the targets' part `{part}`", HERE / "targets.py", part, *given)


def predictions(stage: Stage) -> None:
    given = [stage.log.with_suffix(""), "--mixed-precision", "--device", stage.options.device]
    stage.python("the benchmark", "-P", HERE.parent / "record_steps.py", *given)


def telemetry(stage: Stage) -> None:
    stage.python("the benchmark", "-P", HERE.parent / "sampler_cost.py", "--seconds", "30")


def tiny(options: argparse.Namespace) -> list[str]:
    return ["--tiny"] if options.tiny else []


STAGES = {
    "study": study_and_predict,
    "targets": targets,
    "tests": tests,
    "experiments": study,
    "embeddings": partial(targets, parts=["embeddings"]),
    "predictions": predictions,
    "engines": study,
    "telemetry": telemetry,
}


def command_line() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("stages", nargs="+", choices=list(STAGES), metavar="STAGE")
    parser.add_argument(
        "--output", type=Path, default="gpu-results", help="a folder (default: gpu-results)"
    )
    parser.add_argument(
        "--device", default="cuda", choices=["cuda", "cpu"], help="cpu rehearses, on fewer rows"
    )
    parser.add_argument(
        "--minutes", type=int, default=MINUTES, help=f"for each stage (default: {MINUTES})"
    )
    parser.add_argument("--tiny", action="store_true", help="small models, for a quick rehearsal")
    return parser


def interrupt(*_: object) -> None:
    """The exception stops the jobs and saves their output. A second signal must not cut in."""
    for ending in ENDING_SIGNALS:
        signal.signal(ending, signal.SIG_IGN)
    raise KeyboardInterrupt


def run_stage(name: str, options: argparse.Namespace) -> bool:
    """Whether it passed. An interrupt ends the program, after the log has its last line."""
    interrupted = False
    with tempfile.TemporaryDirectory() as folder:
        stage = Stage(name, options, Path(folder))
        try:
            STAGES[name](stage)
        except KeyboardInterrupt:
            interrupted = True
            stage.problems.append("Interrupted. The output so far is saved.")
    verdict = "FAILED" if stage.problems else "passed"
    seconds = time.monotonic() - stage.started
    stage.say([*stage.problems, f"{name} on {options.device}: {verdict} in {seconds:.0f} s"])
    if interrupted:
        sys.exit(1)
    return not stage.problems


def main() -> None:
    parser = command_line()
    options = parser.parse_args()
    if options.minutes < 1:
        parser.error("--minutes must be at least 1")
    if options.device == "cuda" and not visible_gpu():
        sys.exit("No NVIDIA GPU is visible. To rehearse without one, add --device cpu.")
    options.output = options.output.resolve()
    options.output.mkdir(parents=True, exist_ok=True)
    for ending in ENDING_SIGNALS:
        if (ending, signal.getsignal(ending)) != (signal.SIGHUP, signal.SIG_IGN):  # under nohup
            signal.signal(ending, interrupt)
    passed = [run_stage(name, options) for name in options.stages]
    sys.exit(0 if all(passed) else 1)


if __name__ == "__main__":
    main()
