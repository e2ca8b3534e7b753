"""Each configuration's evaluation, from the records of its folds."""

from dataclasses import dataclass, fields, replace
from statistics import fmean

from transformerbench.classify.evaluation import Evaluation, Tuning
from transformerbench.classify.methods.fine_tuned.method import METHOD
from transformerbench.classify.methods.fine_tuned.records import TrainedFold
from transformerbench.classify.methods.fine_tuned.settings import PlannedFold
from transformerbench.jobs.manifest import Entry, Manifest, grid_words
from transformerbench.jobs.rows import JobRow, busy, grouped, job_results
from transformerbench.recommend.classifiers import FailedClassifier, ScoredClassifier
from transformerbench.recommend.scores import task_of
from transformerbench.tasks.task import Task, varies

# Training has diverged if its loss ends this many times above both its start and a blind guess.
DIVERGED = 1.5


@dataclass
class FoldResult:
    entry: Entry
    planned: PlannedFold
    job: JobRow  # with the fold's outcome, and the load that it ran beside
    fold: TrainedFold | None
    task: Task

    @property
    def tuning(self) -> Tuning:
        known = vars(self.planned) | (self.fold.resolved if self.fold else {})
        return Tuning(**{each.name: known[each.name] for each in fields(Tuning)})

    @property
    def collapsed(self) -> bool | None:
        if not (self.fold and self.fold.status == "ok"):
            return None
        return varies(self.fold.truth) and not varies(self.fold.predicted)

    @property
    def diverged(self) -> bool | None:
        if not (history := self.fold and self.fold.course):
            return None
        if None in history.step_losses[-1:] or None in history.held_out_losses:
            return True
        if not (finite := [loss for loss in history.step_losses if loss is not None]):
            return None
        end = fmean(finite[-max(3, len(finite) // 10) :])
        return end > DIVERGED * max(finite[0], self.task.blind_loss)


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
    peaks = [fold.course.peak_mib if fold.course else None for fold in folds]
    scoring = [fold.course.evaluate_seconds if fold.course else None for fold in folds]
    evaluation = Evaluation(
        method=METHOD.name,
        model=str(first.job.model),
        training=", ".join(grid_words(first.tuning.settings)),
        tuning=first.tuning,
        classes=folds[0].classes,
        labelled_rows=folds[0].labelled_rows,
        folds=list(folds),
        peak_mib=max(filter(None, peaks)) if all(peaks) else None,
        truncated_share=sum(f.cut_rows or 0 for f in folds) / sum(f.train_rows for f in folds),
        tokenized_for=first.planned.tokenized_for,
        scoring_seconds=fmean(filter(None, scoring)) if all(scoring) else None,
        first_fold=first.entry.record,
        collapsed=any(result.collapsed for result in results),
        diverged=any(result.diverged for result in results),
        disturbed=any(busy(result.job) for result in results),
    )
    return ScoredClassifier.scoring(evaluation, first.job, manifest)
