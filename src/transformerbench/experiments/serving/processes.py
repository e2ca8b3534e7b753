"""The processes that serve one model on this machine, under load together."""

import math
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np

from transformerbench.data.examples import Text
from transformerbench.experiments.serving.config import FEWEST_REQUESTS, ServingJob
from transformerbench.experiments.serving.records import Setting, Trial
from transformerbench.experiments.serving.served import ServedModel
from transformerbench.experiments.serving.traffic import (
    LATE_SHARE,
    Arrivals,
    judged,
    poisson_arrivals,
)
from transformerbench.measure.worker import KeptWorker, Workers

WORKER = "transformerbench.experiments.serving.worker"
LEAD_SECONDS = 0.1  # for each process to get its arrivals, before the first is due


@dataclass
class Server:
    job: ServingJob
    workers: list[KeptWorker]
    threads: int  # of each
    texts: int
    engine: str = ""

    def on_each(self, function: str, *arguments: object) -> list[Any]:
        """At the same time, as they would compete for caches and memory in production."""
        futures = [worker.submit(function, *arguments) for worker in self.workers]
        return [future.result() for future in futures]

    def setting(self, batch_size: int, wait_ms: float) -> Setting:
        split = {"processes": len(self.workers), "threads": self.threads}
        return Setting(**split, batch_size=batch_size, wait_ms=wait_ms)

    def trial(
        self, setting: Setting, rate: float, seed: list[int], times: int = 1, gives_up: bool = True
    ) -> Trial:
        """`times` as long as usual. Each request goes to a process at random."""
        requests = times * max(FEWEST_REQUESTS, round(rate * self.job.seconds))
        due, texts = poisson_arrivals(rate, requests, self.texts, seed)
        owners = np.random.default_rng([*seed, 1]).integers(len(self.workers), size=requests)
        most_late = LATE_SHARE * requests if gives_up else math.inf
        when = time.monotonic() + LEAD_SECONDS, self.job.p99_ms / 1e3, most_late
        futures = [
            worker.submit("answer", setting, Arrivals(due[owners == n], texts[owners == n]), *when)
            for n, worker in enumerate(self.workers)
        ]
        latencies = np.empty(requests)
        for n, future in enumerate(futures):
            latencies[owners == n] = future.result()
        return judged(setting, rate, latencies, self.job.p99_ms)


@contextmanager
def serving(
    job: ServingJob, served: ServedModel, texts: list[Text], processes: int, threads: int
) -> Iterator[Server]:
    """`threads` are shared among the processes."""
    workers = Workers(WORKER, served.options["device"])
    with ExitStack() as stack:
        kept = [stack.enter_context(workers.kept()) for _ in range(processes)]
        server = Server(job, kept, max(1, threads // processes), len(texts))
        engines = server.on_each("load", served, texts, server.threads, job.batch_sizes[-1])
        server.engine = engines[0]
        yield server
