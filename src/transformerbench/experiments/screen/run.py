"""The `screen` job: embed a dataset with each candidate, and score a linear head on the folds."""

import math
import time
from pathlib import Path

from threadpoolctl import threadpool_limits

from transformerbench.checkpoints.sizes import size_of
from transformerbench.checkpoints.source import ModelPin
from transformerbench.classify.finalists import Screened, ScreenedModel
from transformerbench.classify.methods.frozen.vectors import Encoder, Vectors
from transformerbench.errors import UserError
from transformerbench.experiments.screen.candidate import Candidate, Screening
from transformerbench.experiments.screen.config import ScreenJob
from transformerbench.experiments.screen.selection import Selection
from transformerbench.jobs.spec import Spec, Target
from transformerbench.measure.benchmark import recording_failure
from transformerbench.measure.exclusive import claim
from transformerbench.storage.files import OUTPUTS, digest, file_sha256
from transformerbench.storage.progress import Progress
from transformerbench.tasks.corpus import Corpus


class _Embedder:
    """Downloads each encoder when it is first needed. The clock stands still for that."""

    def __init__(self, job: ScreenJob, target: Target, progress: Progress) -> None:
        self._job, self._target, self._progress = job, target, progress
        self._seconds = 60 * (job.minutes or math.inf)
        self._end = time.monotonic() + self._seconds
        self.candidates: list[Candidate] = []
        self.unfetched: list[ModelPin] = []

    def seconds_left(self) -> float:
        return self._end - time.monotonic()

    def __call__(self, candidate: Candidate, rows: int, slowest_row_seconds: float) -> bool:
        result, wanted = candidate.result, candidate.problem.order[:rows]
        if not candidate.vectors.lacking(wanted):
            return True
        if not (encoder := self._fetch(result)):
            return False
        with recording_failure(result):
            given = (self._progress, self._fraction(), result.name, slowest_row_seconds)
            has_all = candidate.vectors.embed(encoder, wanted, *given)
            self._progress.report(self._fraction(), f"scoring {result.name}")
            return has_all
        return False

    def _fetch(self, result: ScreenedModel) -> Encoder | None:
        self._progress.wait(self._fraction(), f"fetching {result.name}")
        start, pin = time.monotonic(), result.pin.for_output("embeddings")
        try:
            folder = pin.fetch(weights=True)
        except UserError as error:
            result.status = "skipped"
            result.reason = f"it could not be downloaded ({error}); the next run tries again"
            self.unfetched.append(pin)
            return None
        finally:
            self._end += time.monotonic() - start
            self._progress.report(self._fraction(), f"loading {result.name}")
        return Encoder(pin, folder, self._target, self._job.max_length)

    def _fraction(self) -> float:
        """By the work that is done or, if that is further on, by the time that is spent."""
        work = sum(each.size.layers * each.expected_rows for each in self.candidates)
        done = sum(each.size.layers * each.result.rows for each in self.candidates) / (work or 1)
        spent = 1 - self.seconds_left() / self._seconds if math.isfinite(self._seconds) else 0
        fraction = max(done, spent)  # a tiny one would foretell days
        return min(0.99, fraction) if fraction >= 0.01 else 0


def screen(spec: Spec, progress: Progress) -> Screened:
    target, job = spec.target, ScreenJob.model_validate(spec.settings)
    assert target
    corpus = Corpus(spec.inputs["examples"])
    splits = corpus.splits(job.folds, job.max_rows, target.seed)
    rows = splits[0].rows
    order = corpus.shuffled(rows, target.seed)
    outputs = spec.record.with_suffix(OUTPUTS)
    problem = Screening(corpus, splits, job.holdout, order, job.metric, target.seed, outputs)
    examples = file_sha256(spec.inputs["examples"])
    # scikit-learn's OpenMP threads would spin while BLAS needs the cores.
    limits = threadpool_limits({"openmp": 1, "blas": target.threads})
    with claim(target.device, target.threads, progress), limits:
        embedder = _Embedder(job, target, progress)
        embedder.candidates = [
            Candidate(
                problem,
                ScreenedModel(name=name, pin=job.models[name]),
                Vectors(corpus, _cache(spec, job.models[name], job.max_length, examples)),
                size_of(job.models[name]),
            )
            for name in job.order
        ]
        ranked = Selection(problem, embedder.candidates, embedder, embedder.seconds_left).run()
    return Screened(
        unfetched=embedder.unfetched,
        rows=len(rows),
        max_length=job.max_length,
        time_limited=bool(job.minutes),
        models=[candidate.result for candidate in ranked],
    )


def _cache(spec: Spec, pin: ModelPin, max_length: int | None, examples: str) -> Path:
    """Named for all that the vectors and their time depend on, and for no other candidate."""
    own = {"model": pin, "settings": {"max_length": max_length}}
    key = digest([spec.model_copy(update=own).key, examples])
    return spec.record.parent / "vectors" / f"{key}.npz"
