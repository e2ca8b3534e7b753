"""Each configuration's evaluation, from the records of its folds."""

from dataclasses import dataclass, replace

from transformerbench.classify.evaluation import Tuning
from transformerbench.classify.methods.fine_tuned.evaluation import (
    evaluation_of,
    has_collapsed,
    has_diverged,
    tuning_of,
)
from transformerbench.classify.methods.fine_tuned.records import TrainedFold
from transformerbench.classify.methods.fine_tuned.settings import PlannedFold
from transformerbench.jobs.manifest import Entry, Manifest
from transformerbench.jobs.rows import JobRow, busy, grouped, job_results
from transformerbench.recommend.classifiers import FailedClassifier, ScoredClassifier
from transformerbench.recommend.scores import task_of
from transformerbench.tasks.task import Task


@dataclass
class FoldResult:
    entry: Entry
    planned: PlannedFold
    job: JobRow  # with the fold's outcome, and the load that it ran beside
    fold: TrainedFold | None
    task: Task

    @property
    def tuning(self) -> Tuning:
        return tuning_of(self.planned, self.fold)

    @property
    def collapsed(self) -> bool | None:
        return has_collapsed(self.fold)

    @property
    def diverged(self) -> bool | None:
        return has_diverged(self.fold, self.task)


def configurations(manifest: Manifest) -> list[list[FoldResult]]:
    """The folds of each."""
    results = []
    for entry, job, fold in job_results(manifest, "finetune", TrainedFold):
        if fold:
            job = replace(job.ended(fold), other_gpu_processes=fold.other_gpu_processes)
            job.other_cores = fold.course.other_cores if fold.course else None
        task = task_of(manifest, entry.dataset, fold.classes if fold else [])
        results.append(FoldResult(entry, PlannedFold(**entry.settings), job, fold, task))

    def configuration(result: FoldResult) -> tuple[object, ...]:
        entry = result.entry
        rank = entry.finalist and entry.finalist.rank  # the study may list that model as well
        return entry.dataset, entry.device, entry.model, rank, result.planned.configuration

    return grouped(results, configuration)


def gather(manifest: Manifest) -> list[ScoredClassifier | FailedClassifier]:
    return [scored(results, manifest) for results in configurations(manifest)]


def scored(results: list[FoldResult], manifest: Manifest) -> ScoredClassifier | FailedClassifier:
    """A score without the folds that went wrong would flatter the configuration."""
    first = results[0]
    if bad := next((result for result in results if result.job.status != "ok"), None):
        failed = FailedClassifier(**vars(first.job.ended(bad.job)))
        return replace(failed, reason=f"fold {bad.planned.fold}: {bad.job.reason}")
    folds = [result.fold for result in results if result.fold]
    model, record = str(first.job.model), first.entry.record
    evaluation = evaluation_of(model, first.planned, folds, record, first.task)
    evaluation.disturbed = any(busy(result.job) for result in results)
    return ScoredClassifier.scoring(evaluation, first.job, manifest)
