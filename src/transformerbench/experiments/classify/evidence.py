"""The quick methods' scores, and what each inference setting does to a fold's scores."""

from collections.abc import Iterator
from dataclasses import replace
from operator import eq
from statistics import fmean

from transformerbench.classify.evaluation import Blends
from transformerbench.classify.metrics import metrics
from transformerbench.classify.registry import METHODS
from transformerbench.classify.scoring import ScoringJob, Served, ServingSetting
from transformerbench.jobs.manifest import Manifest, grid_words
from transformerbench.jobs.rows import JobRow, job_results
from transformerbench.recommend.classifiers import ScoredClassifier, baselines_and_classifiers
from transformerbench.recommend.inference_rows import ScoredServing, ServedRow
from transformerbench.recommend.scores import task_of
from transformerbench.storage.records import Outcome


def gather(manifest: Manifest) -> list[JobRow]:
    return [*baselines_and_classifiers(manifest), *blends(manifest), *served_rows(manifest)]


def blends(manifest: Manifest) -> Iterator[ScoredClassifier]:
    for _, shared, job in job_results(manifest, "blend", Blends):
        for each in job.evaluations if job else ():
            assert job and each.speed
            place = replace(shared, machine=job.machine, device=job.device)
            yield ScoredClassifier.scoring(each, place if each.speed.engine else shared, manifest)


def served_rows(manifest: Manifest) -> Iterator[ServedRow]:
    for entry, shared, job in job_results(manifest, "score", Served):
        asked = ScoringJob.model_validate(entry.settings)
        if not job or job.status != "ok":
            yield from (_row(shared, asked, each, job or shared) for each in asked.servings)
        elif fold := job.fold:
            task = task_of(manifest, entry.dataset, job.classes)
            trained = METHODS[asked.method].training(task)
            if job.fold_record:
                settings = next(e.settings for e in manifest.entries if e.record == job.fold_record)
                trained = ", ".join(grid_words(settings | job.chosen))
            as_trained = metrics(task, fold.truth, fold.predicted).scores
            for serving in job.servings:
                row = _row(shared, asked, serving, serving)
                row.trained, row.held_out_rows = trained, len(fold.truth)
                cells = vars(row) | {f"fold_{name}": score for name, score in as_trained.items()}
                if serving.status != "ok":
                    yield ServedRow(**cells)
                    continue
                row = ScoredServing(**cells | metrics(task, fold.truth, serving.predicted).scores)
                if task.labels:
                    row.same_labels = fmean(map(eq, serving.predicted, fold.predicted))
                yield row


def _row(
    shared: JobRow, asked: ScoringJob, setting: ServingSetting, outcome: Outcome | JobRow
) -> ServedRow:
    return ServedRow(
        **vars(shared.ended(outcome)),
        method=asked.method,
        engine=setting.engine,
        dtype=setting.dtype,
        attention=setting.attention,
        max_length=setting.max_length,
    )
