"""What every job does around its own work: telemetry, progress, the record, and failure."""

import os
import platform
import signal
import sys
import threading
import time
import traceback
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from datetime import UTC, datetime
from pathlib import Path

import psutil
from pydantic import BaseModel

from transformerbench.classify.finalists import looked_up
from transformerbench.errors import (
    Message,
    OutOfMemoryError,
    StorageError,
    UserError,
    out_of_memory_reason,
)
from transformerbench.jobs.integrity import (
    checksums_of_inputs,
    checksums_of_outputs,
    restore_previous,
)
from transformerbench.jobs.keys import code_digest, library_versions
from transformerbench.jobs.manifest import Entry, Manifest
from transformerbench.jobs.spec import ALL_RECORDS, Spec
from transformerbench.measure.benchmark import fail_on
from transformerbench.measure.exclusive import hidden_gpus, reserved_gpus
from transformerbench.measure.gpu import Gpu, visible_gpu
from transformerbench.measure.host import describe_machine
from transformerbench.measure.telemetry import Telemetry
from transformerbench.measure.worker import HOST_OUT_OF_MEMORY, ON_CLUSTER
from transformerbench.storage.files import MANIFEST, beside_log, write_text, writing
from transformerbench.storage.progress import Progress
from transformerbench.storage.records import (
    Machine,
    Outcome,
    Record,
    TelemetrySample,
    read_stored,
    write_failure,
)

RUN_PID = "TRANSFORMERBENCH_RUN_PID"  # of the process that runs the study, for jobs on its host
WATCH_SECONDS = 0.5

Work = Callable[[Spec, Progress], BaseModel]


def main(work: Work) -> None:
    """Run the job whose spec is the first argument. A failure leaves its reason by the log."""
    spec = Spec.model_validate_json(sys.argv[1])
    progress = beside_log(spec.record, ".progress")
    try:
        with _stopping_with_the_run(spec), writing(spec.record):
            beside_log(spec.record, ".failure").unlink(missing_ok=True)
            check_unchanged(spec, Path(sys.argv[0]))
            run_job(work, spec, Progress(progress, _title(spec)))
    except UserError as error:
        _note_failure(spec, str(error), isinstance(error, OutOfMemoryError))
        sys.exit(str(error))
    except Exception as error:
        lack = out_of_memory_reason(error)
        summary = traceback.format_exception_only(error)[0].splitlines()[0]
        _note_failure(spec, lack or summary, out_of_memory=bool(lack))
        raise
    finally:
        with suppress(OSError):
            progress.unlink()


def _entries() -> dict[Path, Entry]:
    """By record. Of two names for one job, the first is kept."""
    entries = read_stored(MANIFEST, Manifest).entries if MANIFEST.exists() else []
    return {entry.record: entry for entry in reversed(entries)}


def _title(spec: Spec) -> str:
    with suppress(KeyError, UserError):
        return _entries()[spec.record].title
    return spec.step


def _note_failure(spec: Spec, reason: str, out_of_memory: bool = False) -> None:
    outcome = Outcome(status="out_of_memory" if out_of_memory else "failed", reason=reason)
    with suppress(StorageError):  # the run notices a full disk itself
        write_failure(spec.record, outcome)


@contextmanager
def _stopping_with_the_run(spec: Spec) -> Iterator[None]:
    """A job that outlived its run would disturb the next run's timings and files."""

    def stop(reason: str) -> None:
        _note_failure(spec, reason)
        with suppress(OSError):
            beside_log(spec.record, ".progress").unlink()
        for child in psutil.Process().children(recursive=True):
            with suppress(psutil.Error):
                child.kill()
        os._exit(1)  # an exception would first wait for the workers

    def on_signal(number: int, _: object) -> None:
        reason = f"The job was stopped by {signal.Signals(number).name}."
        if ON_CLUSTER in os.environ:
            reason = f"{reason} Slurm sends that when a job is cancelled or its time is up."
        stop(reason)

    def watch(pid: int) -> None:
        with suppress(psutil.NoSuchProcess):
            run = psutil.Process(pid)
            while run.is_running() and run.status() != psutil.STATUS_ZOMBIE:
                time.sleep(WATCH_SECONDS)
        stop(reason="The run that started the job was killed.")

    if pid := os.environ.get(RUN_PID):
        threading.Thread(target=watch, args=[int(pid)], daemon=True).start()
    before = signal.signal(signal.SIGTERM, on_signal)
    try:
        yield
    finally:
        signal.signal(signal.SIGTERM, before)


def check_unchanged(spec: Spec, script: Path) -> None:
    """A job may wait for days, or run in another Python, and its key must still be true."""
    found = library_versions(set(spec.libraries) - {"python"})
    for name, version in spec.libraries.items():
        if found[name].partition("+")[0] != version.partition("+")[0]:
            raise UserError(
                f"This job was planned for {name} {version}, but finds {found[name]}. Run again."
            )
    if code_digest(script, spec.is_report, spec.modules) != spec.code:
        raise UserError("transformerbench has changed since this job was planned. Run again.")


def run_job(work: Work, spec: Spec, progress: Progress) -> None:
    progress.report(0, "starting")
    reads = checksums_of_inputs([*spec.inputs.values(), *_waits(spec)])
    if restore_previous(spec.record, reads):
        print("Its inputs came out the same, so its earlier result is kept.")
        return
    if spec.model:
        spec = spec.model_copy(update={"model": looked_up(spec.model)})
    target = spec.target
    gpu: Gpu | None
    with ExitStack() as stack:
        if target and target.device == "cuda":
            gpu = stack.enter_context(reserved_gpus(target.gpus, progress))[0]
        else:
            gpu = visible_gpu()  # it still names the machine, and telemetry still watches it
            stack.enter_context(hidden_gpus())
        machine = describe_machine(gpu)
        if target and not target.named and target.machine != machine.name:
            raise UserError(f"This job is for {target.machine}, but started on {machine.name}.")
        started = datetime.now(UTC)
        telemetry = stack.enter_context(Telemetry(gpu))
        result = work(spec, progress)
    if spec.must_work and isinstance(result, Outcome):
        fail_on(result)
    record = Record(
        spec=spec.model_dump(mode="json"),
        machine=machine,
        system=platform.platform(),
        gpu_driver=gpu.driver() if gpu else None,
        started=started.isoformat(timespec="seconds"),
        seconds=telemetry.readings[-1].seconds,
        telemetry=telemetry.readings,
        reads=reads,
        writes=checksums_of_outputs(spec),
        provisional=_provisional(result, machine, telemetry.readings[0]),
        unfetched=[pin.model_dump(mode="json") for pin in getattr(result, "unfetched", [])],
        result=result,
    )
    # The record comes last: once it exists, so does everything beside it.
    write_text(spec.record, record.model_dump_json(serialize_as_any=True))


def _waits(spec: Spec) -> list[Path]:
    if not spec.waits:
        return []
    entries = _entries()
    if spec.waits == ALL_RECORDS:
        return [record for record in entries if record.exists()]
    if own := entries.get(spec.record):
        return own.waits
    raise UserError(f"{MANIFEST} is not this study's. Run again, without --no-hooks.")


def _provisional(result: BaseModel, machine: Machine, first: TelemetrySample) -> Message | None:
    """Running out of memory would happen again only if other programs did not hold much of it."""
    # The result itself, and the cells of its sweep.
    parts = [result, *(each for _, field in result if isinstance(field, list) for each in field)]
    outcomes = (each for each in parts if isinstance(each, Outcome))
    reasons = [each.reason for each in outcomes if each.status == "out_of_memory"]
    if reasons and getattr(result, "other_gpu_processes", None):
        return "it ran out of memory while other programs used the GPU"
    if HOST_OUT_OF_MEMORY in reasons and first.host_memory_mib > machine.memory_gib * 1024 / 2:
        return "it ran out of memory while other programs held over half of the host's"
    return None
