"""Running one candidate after another, each in a process that lasts until the next one's turn."""

from contextlib import ExitStack

from transformerbench.checkpoints.source import ModelPin
from transformerbench.classify.finalists import ScreenedModel
from transformerbench.classify.methods.frozen.vectors import WORKER, Embedded, Encoder, Request
from transformerbench.errors import UserError
from transformerbench.experiments.screen.candidate import Candidate
from transformerbench.experiments.screen.clock import Clock
from transformerbench.experiments.screen.config import ScreenJob
from transformerbench.jobs.spec import Target
from transformerbench.measure.benchmark import recording_failure
from transformerbench.measure.worker import KeptWorker, Workers


class Embedder:
    """Downloads each encoder when it is first needed. The clock stands still for that."""

    def __init__(self, job: ScreenJob, target: Target, middle_layers: bool, clock: Clock) -> None:
        self._job, self._target, self._middle_layers, self._clock = (
            job,
            target,
            middle_layers,
            clock,
        )
        self._running = ExitStack()
        self._worker: tuple[str, KeptWorker] | None = None  # with its encoder's name
        self.unfetched: list[ModelPin] = []

    def __call__(self, candidate: Candidate, rows: list[int]) -> bool:
        """Whether it now has them."""
        result, clock = candidate.result, self._clock
        if not candidate.vectors.lacking(rows):
            return True
        if not (encoder := self._fetch(result)):
            return False
        with recording_failure(result):
            given = clock.progress, clock.fraction, result.name, self._embed
            candidate.vectors.embed(encoder, rows, *given)
            return True
        return False

    def close(self) -> None:
        self._worker = None
        self._running.close()

    def _embed(self, request: Request) -> Embedded:
        if not self._worker or self._worker[0] != request.name:
            self.close()
            worker = self._running.enter_context(Workers(WORKER, self._target.device).kept())
            self._worker = request.name, worker
        # After an error the worker ends here, which also explains why it died.
        with self._running.pop_all() as running:
            (name, worker), self._worker = self._worker, None
            embedded: Embedded = worker.submit("embed", request).result()
            self._worker, self._running = (name, worker), running.pop_all()
        return embedded

    def _fetch(self, result: ScreenedModel) -> Encoder | None:
        clock, pin = self._clock, result.pin.for_output("embeddings")
        clock.progress.wait(clock.fraction, f"fetching {result.name}")
        try:
            with clock.stopped():
                folder = pin.fetch(weights=True)
        except UserError as error:
            result.status = "skipped"
            result.reason = f"it could not be downloaded ({error}); the next run tries again"
            self.unfetched.append(pin)
            return None
        clock.report(f"loading {result.name}")
        job = self._job
        return Encoder(
            pin, folder, self._target, job.max_length, self._middle_layers, job.precision
        )
