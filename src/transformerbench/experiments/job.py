"""What every job does around its own work: telemetry, progress, the record, and failure."""

import platform
import sys
import traceback
from collections.abc import Callable
from datetime import UTC, datetime

from pydantic import BaseModel

from transformerbench.errors import OutOfMemoryError, UserError
from transformerbench.measure.gpu import visible_gpu
from transformerbench.measure.machine import describe_machine
from transformerbench.measure.telemetry import Telemetry
from transformerbench.results.files import beside_log, write_text
from transformerbench.results.progress import Progress
from transformerbench.results.record import Outcome, Record, Status, write_failure
from transformerbench.study.spec import Spec

Work = Callable[[Spec, Progress], BaseModel]


def main(work: Work) -> None:
    """Run the job whose spec is the first argument. A failure leaves its reason by the log."""
    spec = Spec.model_validate_json(sys.argv[1])
    progress, failure = beside_log(spec.record, ".progress"), beside_log(spec.record, ".failure")
    failure.unlink(missing_ok=True)
    try:
        run_job(work, spec, Progress(progress))
    except UserError as error:
        status: Status = "out_of_memory" if isinstance(error, OutOfMemoryError) else "failed"
        write_failure(spec.record, Outcome(status=status, reason=str(error)))
        sys.exit(str(error))
    except Exception as error:
        reason = traceback.format_exception_only(error)[0].splitlines()[0]
        write_failure(spec.record, Outcome(status="failed", reason=reason))
        raise
    finally:
        progress.unlink(missing_ok=True)


def fail_on(outcome: Outcome) -> None:
    """Turn a lack of numbers into the job's failure, so that it shows and is tried again."""
    if outcome.status == "out_of_memory":
        raise OutOfMemoryError(outcome.reason)
    if outcome.status == "failed":
        raise UserError(outcome.reason)


def run_job(work: Work, spec: Spec, progress: Progress) -> None:
    progress.report(0, "starting")
    gpu = visible_gpu()
    machine = describe_machine(gpu)
    if spec.target and spec.target.machine != machine.name:
        raise UserError(f"This job is for {spec.target.machine}, but started on {machine.name}.")
    started = datetime.now(UTC)
    with Telemetry(gpu) as telemetry:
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
