"""Outcomes that are results and not failures: they would come out the same on a second try."""

from collections.abc import Iterator
from contextlib import contextmanager

from transformerbench.measure.device import is_out_of_memory
from transformerbench.models.engine import UnsupportedModelError
from transformerbench.results.record import Outcome


@contextmanager
def recording_status(result: Outcome) -> Iterator[None]:
    try:
        yield
    except UnsupportedModelError as error:
        result.status, result.reason = "skipped", str(error)
    except (RuntimeError, MemoryError) as error:
        if not is_out_of_memory(error):
            raise
        # Torch goes on for many sentences; the first two say what was asked for.
        result.status = "out_of_memory"
        result.reason = ". ".join(str(error).split(". ")[:2]).strip() or "out of memory"
