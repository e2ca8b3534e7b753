"""A configuration's evaluation, from the records of its folds."""

from dataclasses import fields
from pathlib import Path
from statistics import fmean

from transformerbench.classify.evaluation import Evaluation, Tuning
from transformerbench.classify.methods.fine_tuned.method import METHOD
from transformerbench.classify.methods.fine_tuned.records import TrainedFold
from transformerbench.classify.methods.fine_tuned.settings import PlannedFold
from transformerbench.jobs.manifest import grid_words
from transformerbench.tasks.task import Task, varies

# Training has diverged if its loss ends this many times above both its start and a blind guess.
DIVERGED = 1.5


def tuning_of(planned: PlannedFold, fold: TrainedFold | None) -> Tuning:
    known = vars(planned) | (fold.resolved if fold else {})
    return Tuning(**{each.name: known[each.name] for each in fields(Tuning)})


def has_collapsed(fold: TrainedFold | None) -> bool | None:
    if not (fold and fold.status == "ok"):
        return None
    return varies(fold.truth) and not varies(fold.predicted)


def has_diverged(fold: TrainedFold | None, task: Task) -> bool | None:
    if not (history := fold and fold.course):
        return None
    if None in history.step_losses[-1:] or None in history.held_out_losses:
        return True
    if not (finite := [loss for loss in history.step_losses if loss is not None]):
        return None
    end = fmean(finite[-max(3, len(finite) // 10) :])
    return end > DIVERGED * max(finite[0], task.blind_loss)


def evaluation_of(
    model: str, planned: PlannedFold, folds: list[TrainedFold], first_fold: Path, task: Task
) -> Evaluation:
    tuning = tuning_of(planned, folds[0])
    peaks = [fold.course.peak_mib if fold.course else None for fold in folds]
    scoring = [fold.course.evaluate_seconds if fold.course else None for fold in folds]
    return Evaluation(
        method=METHOD.name,
        model=model,
        training=", ".join(grid_words(tuning.settings)),
        tuning=tuning,
        classes=folds[0].classes,
        labelled_rows=folds[0].labelled_rows,
        folds=list(folds),
        peak_mib=max(filter(None, peaks)) if all(peaks) else None,
        truncated_share=sum(f.cut_rows or 0 for f in folds) / sum(f.train_rows for f in folds),
        tokenized_for=planned.tokenized_for,
        scoring_seconds=fmean(filter(None, scoring)) if all(scoring) else None,
        first_fold=first_fold,
        collapsed=any(map(has_collapsed, folds)),
        diverged=any(has_diverged(fold, task) for fold in folds),
    )
