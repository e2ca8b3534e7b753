"""Ending a command tidily when it is told to stop."""

import signal
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

USUAL_HANDLERS = (signal.SIG_DFL, signal.default_int_handler)  # not one that nohup has set


class _Stopped(KeyboardInterrupt):
    """Where a plain one has passed through `exec`, Python ends by the signal whatever we do."""


@contextmanager
def stopping_on(*signals: signal.Signals) -> Iterator[None]:
    """Each unwinds the block as Ctrl-C does, and gives the status that a shell would show."""
    received: list[int] = []

    def stop(number: int, _: Any) -> None:
        received.append(number)
        raise _Stopped

    in_main_thread = threading.current_thread() is threading.main_thread()
    ours = [s for s in signals if in_main_thread and signal.getsignal(s) in USUAL_HANDLERS]
    before = {number: signal.signal(number, stop) for number in ours}
    try:
        yield
    except BaseException as error:
        # A library that is stopped while it loads may raise another error in its place.
        if not (received or isinstance(error, KeyboardInterrupt)):
            raise
        number = received[0] if received else signal.SIGINT
        if number == signal.SIGINT:
            print("Interrupted.", file=sys.stderr)
        raise SystemExit(128 + number) from None
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)
