"""What every job does around its own work: telemetry, progress, the record, and failure."""

import platform
import sys
import traceback
from collections.abc import Callable
from contextlib import ExitStack
from datetime import UTC, datetime
from pathlib import Path

from pydantic import BaseModel

from transformerbench.errors import OutOfMemoryError, UserError, out_of_memory_reason
from transformerbench.measure.exclusive import hidden_gpus, reserved_gpus
from transformerbench.measure.gpu import Gpu, visible_gpu
from transformerbench.measure.machine import describe_machine
from transformerbench.measure.telemetry import Telemetry
from transformerbench.results.files import beside_log, write_text
from transformerbench.results.progress import Progress
from transformerbench.results.record import Outcome, Record, Status, write_failure
from transformerbench.study.code import code_digest, library_versions
from transformerbench.study.spec import Spec

Work = Callable[[Spec, Progress], BaseModel]


def main(work: Work) -> None:
    """Run the job whose spec is the first argument. A failure leaves its reason by the log."""
    spec = Spec.model_validate_json(sys.argv[1])
    progress, failure = beside_log(spec.record, ".progress"), beside_log(spec.record, ".failure")
    failure.unlink(missing_ok=True)
    try:
        check_unchanged(spec, Path(sys.argv[0]))
        run_job(work, spec, Progress(progress))
    except UserError as error:
        status: Status = "out_of_memory" if isinstance(error, OutOfMemoryError) else "failed"
        write_failure(spec.record, Outcome(status=status, reason=str(error)))
        sys.exit(str(error))
    except Exception as error:
        if reason := out_of_memory_reason(error):
            write_failure(spec.record, Outcome(status="out_of_memory", reason=reason))
        else:
            reason = traceback.format_exception_only(error)[0].splitlines()[0]
            write_failure(spec.record, Outcome(status="failed", reason=reason))
        raise
    finally:
        progress.unlink(missing_ok=True)


def check_unchanged(spec: Spec, script: Path) -> None:
    """A job may wait for days, or run in another Python, and its key must still be true."""
    found = library_versions(set(spec.libraries) - {"python"})
    for name, version in spec.libraries.items():
        if found[name].partition("+")[0] != version.partition("+")[0]:
            raise UserError(
                f"This job was planned for {name} {version}, but finds {found[name]}. Run again."
            )
    if code_digest(script) != spec.code:
        raise UserError("transformerbench has changed since this job was planned. Run again.")


def fail_on(outcome: Outcome) -> None:
    """Turn a lack of numbers into the job's failure, so that it shows and is tried again."""
    if outcome.status == "out_of_memory":
        raise OutOfMemoryError(outcome.reason)
    if outcome.status == "failed":
        raise UserError(outcome.reason)


def run_job(work: Work, spec: Spec, progress: Progress) -> None:
    progress.report(0, "starting")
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
        result=result,
    )
    # The record comes last: once it exists, so does everything beside it.
    write_text(spec.record, record.model_dump_json(serialize_as_any=True))
