"""Serving: find the setting that holds the limit at the highest rate, and confirm that rate."""

import math
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np
import psutil

from transformerbench.data.examples import Text, stored_labels, texts_at
from transformerbench.data.tokens import sampled
from transformerbench.engines.traits import ENGINE_TRAITS
from transformerbench.experiments.serving.config import FEWEST_REQUESTS, ServingJob
from transformerbench.experiments.serving.records import MeasuredCapacity, Setting, Trial
from transformerbench.experiments.serving.search import (
    CURVE_SHARES,
    RESOLUTION,
    confirmed_rate,
    highest_rate,
)
from transformerbench.experiments.serving.served import ServedModel, served_model
from transformerbench.experiments.serving.traffic import LATE_SHARE, judged, poisson_arrivals
from transformerbench.jobs.spec import Spec, Target
from transformerbench.measure.benchmark import fail_on, highest, recording_status
from transformerbench.measure.exclusive import claim
from transformerbench.measure.gpu import MIB
from transformerbench.measure.host import OtherLoad
from transformerbench.measure.worker import KilledForMemoryError, Workers
from transformerbench.storage.progress import Progress
from transformerbench.storage.records import Outcome

WORKER = "transformerbench.experiments.serving.worker"
LEAD_SECONDS = 0.1  # for each process to get its arrivals, before the first is due
MOST_TEXTS = 5000
THROUGHPUT_SHARE = 0.15  # of a trial's time, in which the full throughput is estimated
CONFIRMING_TIMES = 4  # as long as a trial of the search
LONGEST_CURVE_TRIAL = 8  # times the usual, for the points under half the highest rate
USABLE_MEMORY = 0.8  # of what the host has free
SEARCH_SHARE = 0.6  # of the job's time


def measure_serving(spec: Spec, progress: Progress) -> MeasuredCapacity:
    assert spec.target
    job, result, target = ServingJob.model_validate(spec.settings), MeasuredCapacity(), spec.target
    with recording_status(result):
        served = served_model(spec, job)
        result.saved, result.options = served.saved, served.options
        path = spec.inputs["examples"]
        texts = texts_at(path, sampled(len(stored_labels(path)), MOST_TEXTS, target.seed))
        order = np.random.default_rng(target.seed).permutation(len(texts))  # a file may be sorted
        with claim(target.device, target.threads, progress) as result.other_gpu_processes:
            LoadTest(job, served, [texts[i] for i in order], target, progress, result).run()
    return result


def splits(threads: int, device: str) -> list[int]:
    """The numbers of processes to try. A GPU gets one, and a CPU up to one for each thread."""
    if device != "cpu":
        return [1]
    return sorted({threads, *(2**power for power in range(threads.bit_length()))})


@dataclass
class LoadTest:
    job: ServingJob
    served: ServedModel
    texts: list[Text]
    target: Target
    progress: Progress
    result: MeasuredCapacity
    _trials: int = 0  # so far; each has a seed of its own
    _done: float = 0.01

    def run(self) -> None:
        result = self.result
        counts = self.job.processes or splits(self.target.threads, self.served.options["device"])
        best: Trial | None = None
        leaders: dict[int, Trial] = {}  # by processes, where those gave the best rate so far
        for place, processes in enumerate(counts):
            self._done = max(self._done, SEARCH_SHARE * place / len(counts))
            room_mib = USABLE_MEMORY * psutil.virtual_memory().available / MIB
            if processes * (result.peak_mib or 0) > room_mib:
                result.skipped_processes.append(processes)
                continue
            try:
                with self._serving(processes) as engine:
                    # What the code for users and the predictions for GPUs need.
                    result.options = result.options | {"engine": engine}
                    if engine in ENGINE_TRAITS and not result.lengths:
                        cost = self._workers[0].submit("host_cost", self.served).result()
                        result.lengths, result.rows_per_request, result.host_seconds = cost
                    if best := self._search(best):
                        leaders[best.setting.processes] = best
                    result.peak_mib = max(self._on_each("peak_mib"))
            except KilledForMemoryError:
                if not place:
                    raise
                result.skipped_processes += counts[place:]
                break
        for place, (processes, leader) in enumerate(reversed(leaders.items())):
            self._done = SEARCH_SHARE + (1 - SEARCH_SHARE) * place / len(leaders)
            to_beat = RESOLUTION * result.highest.rate if result.highest else 0
            if leader.rate > to_beat:  # an earlier leader, if the last one's luck did not repeat
                with self._serving(processes):
                    self._confirm(leader, to_beat)

    @contextmanager
    def _serving(self, processes: int) -> Iterator[str]:
        """Fresh processes, which share the threads. Yields the engine that they chose."""
        workers = Workers(WORKER, self.served.options["device"])
        with ExitStack() as stack:
            self._workers = [stack.enter_context(workers.kept()) for _ in range(processes)]
            self._threads = max(1, self.target.threads // processes)
            largest = self.job.batch_sizes[-1]
            yield self._on_each("load", self.served, self.texts, self._threads, largest)[0]

    def _on_each(self, function: str, *arguments: object) -> list[Any]:
        """At the same time, as they would compete for caches and memory in production."""
        futures = [worker.submit(function, *arguments) for worker in self._workers]
        return [future.result() for future in futures]

    def _trial(self, setting: Setting, rate: float, times: int = 1, gives_up: bool = True) -> Trial:
        """`times` as long as usual. Each request goes to a process at random."""
        self.progress.report(self._done, f"sending {rate:,.1f} requests a second")
        seed = [self.target.seed, self._trials]
        self._trials += 1
        requests = times * max(FEWEST_REQUESTS, round(rate * self.job.seconds))
        due, texts = poisson_arrivals(rate, requests, len(self.texts), seed)
        owners = np.random.default_rng([*seed, 1]).integers(setting.processes, size=requests)
        limits = self.job.p99_ms / 1e3, LATE_SHARE * requests if gives_up else math.inf
        due += time.monotonic() + LEAD_SECONDS
        futures = [
            worker.submit("answer", setting, texts[owners == n], due[owners == n], *limits)
            for n, worker in enumerate(self._workers)
        ]
        latencies = np.empty(requests)
        for n, future in enumerate(futures):
            latencies[owners == n] = future.result()
        return judged(setting, rate, latencies, self.job.p99_ms)

    def _search(self, best: Trial | None) -> Trial | None:
        """Each setting is tried just above the best rate so far, and further only if that holds."""
        result, unloaded = self.result, self._workers[0].submit("unloaded_p99_ms").result()
        result.unloaded_p99_ms = min(unloaded, result.unloaded_p99_ms or unloaded)
        if unloaded > self.job.p99_ms:
            return best

        def challenge(size: int, wait: float) -> Trial | None:
            setting = Setting(
                processes=len(self._workers), threads=self._threads, batch_size=size, wait_ms=wait
            )

            def attempt(rate: float) -> Trial:
                result.search.append(trial := self._trial(setting, rate))
                return trial

            to_beat, least = best.rate if best else 0, min(throughputs.values())
            return highest_rate(attempt, throughputs[size], to_beat, unbatched=least) or best

        throughputs, (no_wait, *waits) = self._throughputs(), self.job.waits_ms
        for size in sorted(throughputs, key=throughputs.__getitem__, reverse=True):
            if not (best := challenge(size, no_wait)):
                return None  # at the lowest rates, all batch sizes do the same
        for wait in waits if (size := max(throughputs)) > 1 else []:
            best = challenge(size, wait)
        return best

    def _throughputs(self) -> dict[int, float]:
        """By batch size. A batch that takes longer than the limit makes larger ones pointless."""
        found: dict[int, float] = {}
        for size in self.job.batch_sizes:
            with recording_status(outcome := Outcome()):
                each = self._on_each("full_throughput", size, THROUGHPUT_SHARE * self.job.seconds)
            if outcome.status != "ok":  # it ran out of memory
                if not found:
                    fail_on(outcome)
                break
            found[size] = sum(each)
            if size / max(each) > self.job.p99_ms / 1e3:
                break
        return found

    def _confirm(self, leader: Trial, to_beat: float) -> None:
        """In fresh processes, and on new arrivals."""
        result, setting = self.result, leader.setting

        def attempt(rate: float) -> Trial:
            trials.append(trial := self._trial(setting, rate, CONFIRMING_TIMES))
            return trial

        trials: list[Trial] = []
        self._on_each("full_throughput", setting.batch_size, 0)
        load = OtherLoad([worker.process.pid for worker in self._workers])
        best = confirmed_rate(attempt, leader.rate, to_beat)
        result.search += [trial for trial in trials if trial is not best]
        result.other_cores = highest([result.other_cores, load.cores()])
        if not best:
            return
        result.highest, result.curve = best, []
        for share in CURVE_SHARES:
            self._done += (1 - self._done) / 10
            slow = FEWEST_REQUESTS / (share * best.rate) > LONGEST_CURVE_TRIAL * self.job.seconds
            if share >= 0.5 or not slow:
                result.curve.append(self._trial(setting, share * best.rate, gives_up=False))
