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
from transformerbench.jobs.manifest import Manifest
from transformerbench.jobs.spec import ALL_RECORDS, Spec
from transformerbench.measure.benchmark import fail_on
from transformerbench.measure.exclusive import hidden_gpus, reserved_gpus
from transformerbench.measure.gpu import Gpu, visible_gpu
from transformerbench.measure.host import describe_machine
from transformerbench.measure.telemetry import Telemetry
from transformerbench.measure.worker import HOST_OUT_OF_MEMORY, ON_CLUSTER
from transformerbench.storage.files import CURRENT, MANIFEST, beside_log, write_text, writing
from transformerbench.storage.progress import Progress
from transformerbench.storage.records import (
    Machine,
    Outcome,
    Record,
    Status,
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
        status: Status = "out_of_memory" if isinstance(error, OutOfMemoryError) else "failed"
        _note_failure(spec, Outcome(status=status, reason=str(error)))
        sys.exit(str(error))
    except Exception as error:
        if reason := out_of_memory_reason(error):
            _note_failure(spec, Outcome(status="out_of_memory", reason=reason))
        else:
            reason = traceback.format_exception_only(error)[0].splitlines()[0]
            _note_failure(spec, Outcome(status="failed", reason=reason))
        raise
    finally:
        with suppress(OSError):
            progress.unlink()


def _title(spec: Spec) -> str:
    record = spec.record
    with suppress(FileNotFoundError, UserError):
        for entry in read_stored(MANIFEST, Manifest).entries:
            if entry.record == record:
                return entry.title
    return spec.step


def _note_failure(spec: Spec, outcome: Outcome) -> None:
    with suppress(StorageError):  # the run notices a full disk itself
        write_failure(spec.record, outcome)


@contextmanager
def _stopping_with_the_run(spec: Spec) -> Iterator[None]:
    """A job that outlived its run would disturb the next run's timings and files."""

    def stop(reason: str) -> None:
        _note_failure(spec, Outcome(status="failed", reason=reason))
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
    if code_digest(script, spec.area == CURRENT, spec.modules) != spec.code:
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
    record = spec.record
    entries = read_stored(MANIFEST, Manifest).entries if MANIFEST.exists() else []
    if spec.waits == ALL_RECORDS:
        return [entry.record for entry in entries if entry.record.exists()]
    for entry in entries:
        if entry.record == record:
            return entry.waits
    raise UserError(f"{MANIFEST} is not this study's. Run again, without --no-hooks.")


def _provisional(result: BaseModel, machine: Machine, first: TelemetrySample) -> Message | None:
    """Running out of memory would happen again only if other programs did not hold much of it."""
    reasons = [each.reason for each in _outcomes(result) if each.status == "out_of_memory"]
    if reasons and getattr(result, "other_gpu_processes", None):
        return "it ran out of memory while other programs used the GPU"
    if HOST_OUT_OF_MEMORY in reasons and first.host_memory_mib > machine.memory_gib * 1024 / 2:
        return "it ran out of memory while other programs held over half of the host's"
    return None


def _outcomes(value: object) -> Iterator[Outcome]:
    """The result itself, and the cells of its sweep."""
    if isinstance(value, Outcome):
        yield value
    if isinstance(value, BaseModel):
        for _, field in value:
            if isinstance(field, list):
                yield from (each for each in field if isinstance(each, Outcome))
