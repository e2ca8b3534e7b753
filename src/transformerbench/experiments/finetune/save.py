"""Fine-tuning the configuration that `winner` chose on all labelled rows, to keep."""

import shutil

from transformerbench.classify.finalists import looked_up
from transformerbench.classify.methods.fine_tuned.records import Saved, TrainedFold
from transformerbench.classify.methods.fine_tuned.settings import FoldJob
from transformerbench.classify.methods.fine_tuned.training import (
    LabelledRows,
    Training,
    awaited_folds,
    checkpoint_folder,
    labelled,
    settings_to_repeat,
)
from transformerbench.classify.records import Decision
from transformerbench.classify.sized import open_corpus
from transformerbench.jobs.spec import Spec
from transformerbench.measure.context import worker_context
from transformerbench.measure.worker import Workers
from transformerbench.storage.files import MODEL, put_model
from transformerbench.storage.progress import Progress
from transformerbench.storage.records import read_record

WORKER = "transformerbench.classify.methods.fine_tuned.worker"


def save_best(spec: Spec, progress: Progress) -> Saved:
    assert spec.target
    corpus = open_corpus(spec)
    saved = Saved(train_rows=len(corpus.labelled))
    wanted = Decision.model_validate_json(spec.inputs["decision"].read_bytes()).to_train
    if not wanted:
        reason = "no configuration has a score and predicts more than one class"
        saved.status, saved.reason = "skipped", reason
        return saved
    best = next(entry for entry in awaited_folds(spec) if entry.record == wanted)
    settings, rows = FoldJob(**vars(settings_to_repeat(best))), corpus.labelled
    if settings.most_seconds:  # the time allows only for the rows of the folds
        split = corpus.splits(settings.folds, settings.max_rows, spec.target.seed)[0]
        rows = split.train if settings.keeps_weights else split.rows
    saved.engine, saved.fold_record, saved.train_rows = settings.engine, best.record, len(rows)
    saved.folder, kept = spec.record.with_suffix(MODEL), best.record.with_suffix(MODEL)
    if settings.keeps_weights and kept.exists():
        fold = read_record(best.record, TrainedFold).result
        saved.thresholds, saved.course = fold.thresholds, fold.course
        with checkpoint_folder(spec) as scratch:
            shutil.copytree(kept, scratch / "model", dirs_exist_ok=True)
            put_model(scratch / "model", saved.folder)
        return saved
    tokens, pin = spec.inputs[f"tokens for {best.model}"], spec.candidates[str(best.model)]
    job = spec.model_copy(update={"model": looked_up(pin), "inputs": {"tokens": tokens}})
    with checkpoint_folder(spec) as checkpoints, worker_context(job, progress) as context:
        # By configuration, since folds that are measured again may name another.
        own = checkpoints / best.record.stem
        train = labelled(corpus, tokens, rows)
        training = Training(settings, corpus.task, train, LabelledRows([], [], []), own)
        done: Saved = Workers(WORKER, context.target.device).call(
            "train_and_save", context, training, saved, progress
        )
    return done
