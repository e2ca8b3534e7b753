"""Serving: find the setting that holds the limit at the highest rate, and confirm that rate."""

from dataclasses import dataclass

import numpy as np
import psutil

from transformerbench.data.examples import Text, stored_labels, texts_at
from transformerbench.data.tokens import sampled
from transformerbench.engines.traits import ENGINE_TRAITS
from transformerbench.experiments.serving.config import FEWEST_REQUESTS, ServingJob
from transformerbench.experiments.serving.processes import Server, serving
from transformerbench.experiments.serving.records import MeasuredCapacity, Setting, Trial
from transformerbench.experiments.serving.search import (
    CURVE_SHARES,
    RESOLUTION,
    confirmed_rate,
    highest_rate,
)
from transformerbench.experiments.serving.served import ServedModel, served_model
from transformerbench.jobs.spec import Spec, Target
from transformerbench.measure.benchmark import fail_on, highest, recording_status
from transformerbench.measure.exclusive import claim
from transformerbench.measure.gpu import MIB
from transformerbench.measure.host import OtherLoad
from transformerbench.measure.worker import KilledForMemoryError
from transformerbench.storage.progress import Progress
from transformerbench.storage.records import Outcome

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
        texts = _sample(spec)
        with claim(target.device, target.threads, progress) as result.other_gpu_processes:
            LoadTest(job, served, texts, target, progress).fill(result)
    return result


def _sample(spec: Spec) -> list[Text]:
    """In a random order, since a file may be sorted."""
    assert spec.target
    path, seed = spec.inputs["examples"], spec.target.seed
    texts = texts_at(path, sampled(len(stored_labels(path)), MOST_TEXTS, seed))
    return [texts[i] for i in np.random.default_rng(seed).permutation(len(texts))]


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
    _trials: int = 0  # so far; each has a seed of its own
    _done: float = 0.01

    def fill(self, result: MeasuredCapacity) -> None:
        job, threads = self.job, self.target.threads
        counts = job.processes or splits(threads, self.served.options["device"])
        best: Trial | None = None
        leaders: dict[int, Trial] = {}  # by processes, where those gave the best rate so far
        for place, processes in enumerate(counts):
            self._done = max(self._done, SEARCH_SHARE * place / len(counts))
            room_mib = USABLE_MEMORY * psutil.virtual_memory().available / MIB
            if processes * (result.peak_mib or 0) > room_mib:
                result.skipped_processes.append(processes)
                continue
            try:
                with serving(job, self.served, self.texts, processes, threads) as server:
                    self._describe(server, result)
                    if best := self._search(server, result, best):
                        leaders[best.setting.processes] = best
                    result.peak_mib = max(server.on_each("peak_mib"))
            except KilledForMemoryError:
                if not place:
                    raise
                result.skipped_processes += counts[place:]
                break
        for place, (processes, leader) in enumerate(reversed(leaders.items())):
            self._done = SEARCH_SHARE + (1 - SEARCH_SHARE) * place / len(leaders)
            to_beat = RESOLUTION * result.highest.rate if result.highest else 0
            if leader.rate > to_beat:  # an earlier leader, if the last one's luck did not repeat
                with serving(job, self.served, self.texts, processes, threads) as server:
                    self._confirm(server, leader, to_beat, result)

    def _describe(self, server: Server, result: MeasuredCapacity) -> None:
        """What the code for users and the predictions for GPUs need."""
        result.options = result.options | {"engine": server.engine}
        if server.engine in ENGINE_TRAITS and not result.lengths:
            cost = server.workers[0].submit("host_cost", self.served).result()
            result.lengths, result.rows_per_request, result.host_seconds = cost

    def _trial(
        self, server: Server, setting: Setting, rate: float, times: int = 1, gives_up: bool = True
    ) -> Trial:
        self.progress.report(self._done, f"sending {rate:,.1f} requests a second")
        seed = [self.target.seed, self._trials]
        self._trials += 1
        return server.trial(setting, rate, seed, times, gives_up)

    def _search(self, server: Server, result: MeasuredCapacity, best: Trial | None) -> Trial | None:
        """Each setting is tried just above the best rate so far, and further only if that holds."""
        unloaded = server.workers[0].submit("unloaded_p99_ms").result()
        result.unloaded_p99_ms = min(unloaded, result.unloaded_p99_ms or unloaded)
        if unloaded > self.job.p99_ms:
            return best

        def challenge(setting: Setting, throughput: float) -> Trial | None:
            def attempt(rate: float) -> Trial:
                result.search.append(self._trial(server, setting, rate))
                return result.search[-1]

            to_beat, least = best.rate if best else 0, min(throughputs.values())
            return highest_rate(attempt, throughput, to_beat, unbatched=least) or best

        throughputs, (no_wait, *waits) = self._throughputs(server), self.job.waits_ms
        sizes = sorted(throughputs, key=throughputs.__getitem__, reverse=True)
        for size in sizes:
            if not (best := challenge(server.setting(size, no_wait), throughputs[size])):
                return None  # at the lowest rates, all batch sizes do the same
        for wait in waits if (size := max(sizes)) > 1 else []:
            best = challenge(server.setting(size, wait), throughputs[size])
        return best

    def _throughputs(self, server: Server) -> dict[int, float]:
        """By batch size. A batch that takes longer than the limit makes larger ones pointless."""
        found: dict[int, float] = {}
        for size in self.job.batch_sizes:
            with recording_status(outcome := Outcome()):
                each = server.on_each("full_throughput", size, THROUGHPUT_SHARE * self.job.seconds)
            if outcome.status != "ok":  # it ran out of memory
                if not found:
                    fail_on(outcome)
                break
            found[size] = sum(each)
            if size / max(each) > self.job.p99_ms / 1e3:
                break
        return found

    def _confirm(
        self, server: Server, leader: Trial, to_beat: float, result: MeasuredCapacity
    ) -> None:
        """In fresh processes, and on new arrivals."""
        setting, trials = leader.setting, []

        def attempt(rate: float) -> Trial:
            trials.append(self._trial(server, setting, rate, CONFIRMING_TIMES))
            return trials[-1]

        server.on_each("full_throughput", setting.batch_size, 0)
        load = OtherLoad([worker.process.pid for worker in server.workers])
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
                result.curve.append(self._trial(server, setting, share * best.rate, gives_up=False))
