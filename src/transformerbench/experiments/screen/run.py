"""The `screen` job: embed a dataset with each candidate, and score its heads on the folds."""

from contextlib import closing
from pathlib import Path

from threadpoolctl import threadpool_limits

from transformerbench.checkpoints.sizes import size_of
from transformerbench.checkpoints.source import ModelPin
from transformerbench.classify.finalists import Screened, ScreenedModel
from transformerbench.classify.methods.frozen.vectors import Vectors
from transformerbench.experiments.screen.candidate import Candidate
from transformerbench.experiments.screen.clock import Clock
from transformerbench.experiments.screen.config import ScreenJob
from transformerbench.experiments.screen.embedder import Embedder
from transformerbench.experiments.screen.problem import Screening
from transformerbench.experiments.screen.search import Search
from transformerbench.experiments.screen.sizing import Sizing
from transformerbench.jobs.spec import Spec, Target
from transformerbench.measure.exclusive import claim
from transformerbench.storage.files import OUTPUTS, digest, file_sha256
from transformerbench.storage.progress import Progress
from transformerbench.tasks.corpus import Corpus


def screen(spec: Spec, progress: Progress) -> Screened:
    target, job = spec.target, ScreenJob.model_validate(spec.settings)
    assert target
    # scikit-learn's OpenMP threads would spin while BLAS needs the cores.
    limits = threadpool_limits({"openmp": 1, "blas": target.threads})
    with claim(target.device, target.threads, progress), limits:
        return _screen(spec, job, target, Clock(job.minutes, progress))


def _screen(spec: Spec, job: ScreenJob, target: Target, clock: Clock) -> Screened:
    corpus, examples = Corpus(spec.inputs["examples"]), file_sha256(spec.inputs["examples"])
    middle_layers = job.blend and not corpus.paired

    def problem_of(rows: int | None) -> Screening:
        splits, outputs = (
            corpus.splits(job.folds, rows, target.seed),
            spec.record.with_suffix(OUTPUTS),
        )
        return Screening(
            corpus, splits, job.holdout, job.metric, target.seed, job.blend, outputs, job.other_rows
        )

    # Until the rows are chosen, the candidates have no folds.
    unsized = Screening(corpus, [], job.holdout, job.metric, target.seed)
    candidates = [
        Candidate(
            unsized,
            ScreenedModel(name=name, pin=(pin := job.models[name])),
            Vectors(corpus, _cache(spec, job, pin, examples)),
            size_of(pin),
        )
        for name in job.order
    ]
    sizing = Sizing(corpus, job, clock, problem_of)
    with closing(Embedder(job, target, middle_layers, clock)) as embedder:
        problem = (
            sizing.choose(candidates, embedder) if job.sizes_rows else problem_of(job.max_rows)
        )
        for candidate in candidates:
            candidate.problem = problem
        ranked = Search(problem, candidates, embedder, clock).run()
    return Screened(
        unfetched=embedder.unfetched,
        rows=len(problem.order),
        max_length=job.max_length,
        middle_layers=middle_layers,
        time_limited=bool(job.minutes),
        sized=sizing.sized,
        quick_rows=sizing.quick_rows,
        models=[candidate.result for candidate in ranked],
    )


def _cache(spec: Spec, job: ScreenJob, pin: ModelPin, examples: str) -> Path:
    """Named for all that the vectors and their time depend on, and for no other candidate."""
    own = {"model": pin, "settings": job.model_dump(include={"max_length", "precision", "blend"})}
    key = digest([spec.model_copy(update=own).key, examples])
    return spec.record.parent / "vectors" / f"{key}.npz"
