"""Collecting single requests into batches, for a server. docs/deploying.md describes `Batcher`."""

import atexit
import math
import os
import queue
import threading
import time
from collections import OrderedDict
from collections.abc import Callable
from concurrent.futures import Future
from typing import Any, NamedTuple, Self
from weakref import WeakSet

from transformerbench.data.examples import Text
from transformerbench.errors import UserError, check_count

QUEUE_SIZE = 1024
BATCH_SIZE = 32  # for any function but a `Runner`


class HasBatchSize:
    """A runner whose batch size a `Batcher` takes by default."""

    batch_size: int


class _Request(NamedTuple):
    text: Text
    future: Future[Any]
    arrived: float


class Batcher:
    """Calls `runner` from one thread of its own, with the texts that have been waiting.

    `runner` is a `Runner`, its `predict`, or any function that gives one result for each text.
    """

    def __init__(
        self,
        runner: Callable[[list[Text]], Any],
        *,
        batch_size: int | None = None,
        wait_ms: float = 0,
        queue_size: int = QUEUE_SIZE,
    ) -> None:
        if not callable(runner):
            raise UserError(f"runner: {runner!r:.200} is not a Runner. Pass Runner(model).")
        if batch_size is None:
            owner = getattr(runner, "__self__", runner)  # of a method such as `predict`
            batch_size = owner.batch_size if isinstance(owner, HasBatchSize) else BATCH_SIZE
        check_count("batch_size", batch_size)
        check_count("queue_size", queue_size)
        if not (isinstance(wait_ms, int | float) and 0 <= wait_ms < math.inf):
            raise UserError(f"wait_ms: {wait_ms!r} is not a number from 0.")
        self._runner, self._wait_seconds = runner, wait_ms / 1e3
        self._batch_size, self._queue_size = min(batch_size, queue_size), queue_size
        self._closed = False
        self._start_afresh()
        _batchers.add(self)

    def _start_afresh(self) -> None:
        """Also in a forked child, which has no thread, and whose requests are its parent's."""
        self._waiting: OrderedDict[Future[Any], _Request] = OrderedDict()
        self._changed = threading.Condition()
        self._thread: threading.Thread | None = None

    def submit(self, text: Text) -> Future[Any]:
        """The future of one text's result. It never blocks, but raises `queue.Full`."""
        request = _Request(text, Future(), time.monotonic())
        request.future.add_done_callback(self._drop_if_cancelled)
        with self._changed:
            if self._closed:
                raise RuntimeError("This Batcher has been closed.")
            if len(self._waiting) >= self._queue_size:
                message = f"{self._queue_size:,} texts are waiting already."
                raise queue.Full(message)
            if not (self._thread and self._thread.is_alive()):
                self._thread = threading.Thread(target=self._serve, name="Batcher", daemon=True)
                self._thread.start()
            self._waiting[request.future] = request
            self._changed.notify()
        return request.future

    def close(self) -> None:
        """Takes no more texts, and waits for those that it has."""
        with self._changed:
            self._closed = True
            self._changed.notify()
        if self._thread and self._thread is not threading.current_thread():
            self._thread.join()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _drop_if_cancelled(self, future: Future[Any]) -> None:
        if future.cancelled():
            with self._changed:
                waited = self._waiting.pop(future, None)
            if waited:
                future.set_running_or_notify_cancel()  # `concurrent.futures.wait` needs that

    def _abandon(self) -> None:
        """Lets the running batch end, and starts no other."""
        with self._changed:
            self._closed, waiting = True, list(self._waiting)
        for future in waiting:
            future.cancel()
        self.close()

    def _serve(self) -> None:
        while (batch := self._next_batch()) is not None:
            if wanted := [each for each in batch if each.future.set_running_or_notify_cancel()]:
                self._answer(wanted)

    def _next_batch(self) -> list[_Request] | None:
        """`None` once it is closed and nothing waits."""
        waiting, size = self._waiting, self._batch_size
        with self._changed:
            self._changed.wait_for(lambda: waiting or self._closed)
            if not waiting:
                return None
            if self._wait_seconds:
                left = next(iter(waiting.values())).arrived + self._wait_seconds - time.monotonic()
                self._changed.wait_for(lambda: len(waiting) >= size or self._closed, left)
            return [waiting.popitem(last=False)[1] for _ in range(min(size, len(waiting)))]

    def _answer(self, batch: list[_Request]) -> None:
        try:
            results = list(self._runner([request.text for request in batch]))
            if len(results) != len(batch):
                raise UserError(f"The runner gave {len(results)} results for {len(batch)} texts.")
        except BaseException as error:  # or its callers would wait for ever
            if len(batch) == 1:
                batch[0].future.set_exception(error)
                return
        else:
            for request, result in zip(batch, results, strict=True):
                request.future.set_result(result)
            return
        # Halving finds the bad text. Here the error no longer holds the batch's memory.
        self._answer(batch[: len(batch) // 2])
        self._answer(batch[len(batch) // 2 :])


_batchers: WeakSet[Batcher] = WeakSet()


@atexit.register
def _abandon_all() -> None:
    """Python would end their threads inside torch, which aborts the process."""
    for batcher in list(_batchers):
        batcher._abandon()


def _restart_all() -> None:
    for batcher in _batchers:
        batcher._start_afresh()


os.register_at_fork(after_in_child=_restart_all)
