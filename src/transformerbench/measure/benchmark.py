"""Outcomes that are results and not failures: they would come out the same on a second try."""

import traceback
from collections.abc import Iterator
from contextlib import contextmanager

from transformerbench.errors import (
    OutOfMemoryError,
    UnsupportedModelError,
    UserError,
    out_of_memory_reason,
)
from transformerbench.pipeline.records import Outcome


@contextmanager
def recording_status(result: Outcome) -> Iterator[None]:
    try:
        yield
    except UnsupportedModelError as error:
        result.status, result.reason = "skipped", str(error)
    except Exception as error:  # ONNX Runtime's errors are no RuntimeErrors
        if not (reason := out_of_memory_reason(error)):
            raise
        result.status, result.reason = "out_of_memory", reason


@contextmanager
def recording_failure(result: Outcome) -> Iterator[None]:
    """For one cell of a sweep, whose fault must not cost the others their numbers."""
    try:
        with recording_status(result):
            yield
    except UserError:
        raise
    except Exception as error:
        traceback.print_exc()
        result.status = "failed"
        result.reason = traceback.format_exception_only(error)[0].splitlines()[0]


def fail_on(outcome: Outcome) -> None:
    """Turn a lack of numbers into the job's failure, so that it shows and is tried again."""
    if outcome.status == "out_of_memory":
        raise OutOfMemoryError(outcome.reason)
    if outcome.status == "failed":
        raise UserError(outcome.reason)
