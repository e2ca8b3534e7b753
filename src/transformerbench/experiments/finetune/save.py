"""Finding the most accurate configuration, and training it on all labelled rows to keep."""

from collections import defaultdict
from collections.abc import Collection
from operator import eq

from transformerbench.errors import UserError
from transformerbench.experiments.finetune.config import ALONE, FoldJob
from transformerbench.experiments.finetune.records import Fold, Saved
from transformerbench.experiments.finetune.task import Corpus, Labelled, Task, checkpoint_folder
from transformerbench.measure.context import worker_context
from transformerbench.measure.worker import Workers
from transformerbench.models.source import ModelPin
from transformerbench.pipeline.files import MANIFEST, MODEL, digest
from transformerbench.pipeline.manifest import Entry, Manifest
from transformerbench.pipeline.progress import Progress
from transformerbench.pipeline.records import read_record, read_stored
from transformerbench.pipeline.spec import Spec

WORKER = "transformerbench.experiments.finetune.save_worker"


def most_accurate(spec: Spec, models: Collection[str] = ()) -> Entry | None:
    """The first fold of the best configuration among those that the job waits for.

    A large grid's folds would not fit in a command, so the manifest lists them.
    """
    entries = read_stored(MANIFEST, Manifest).entries if MANIFEST.exists() else []
    waits = next((set(entry.waits) for entry in entries if entry.record == spec.record), None)
    if waits is None:
        raise UserError(f"{MANIFEST} is not this study's. Run again, without --no-hooks.")
    configurations = defaultdict(list)
    for entry in entries:
        is_own_fold = entry.step == "finetune" and entry.record in waits
        if is_own_fold and (not models or entry.model in models):
            configuration = digest([entry.model, entry.dataset, entry.settings | {"fold": 0}])
            configurations[configuration].append(entry)
    best, most = None, -1
    for same in configurations.values():
        folds = [read_record(entry.record, Fold).result for entry in same]
        right = sum(sum(map(eq, fold.truth, fold.predicted)) for fold in folds)
        if right > most and all(fold.status == "ok" for fold in folds):
            best, most = min(same, key=lambda entry: entry.settings["fold"]), right
    return best


def save_best(spec: Spec, progress: Progress) -> Saved:
    corpus = Corpus(spec.inputs["examples"])
    saved = Saved(train_rows=len(corpus.labelled))
    if not (best := most_accurate(spec, spec.settings["models"])):
        saved.status, saved.reason = "skipped", "no configuration has a score"
        return saved
    record = read_record(best.record, Fold)
    saved.engine, saved.fold_record = record.result.engine, best.record
    settings = FoldJob.model_validate(best.settings | ALONE | {"engine": saved.engine})
    tokens = spec.inputs[f"tokens for {best.model}"]
    pin = ModelPin.model_validate(spec.settings["models"][best.model])
    job = spec.model_copy(update={"model": pin, "inputs": {"tokens": tokens}})
    with checkpoint_folder(spec) as checkpoints, worker_context(job, progress) as context:
        # By configuration, since folds that are measured again may name another.
        own = checkpoints / best.record.stem
        task = Task(
            settings,
            len(corpus.classes),
            corpus.side(tokens, corpus.labelled),
            Labelled([], [], []),
            own,
        )
        saved.folder = spec.record.with_suffix(MODEL)
        done: Saved = Workers(WORKER, context.target.device).call(
            "train_and_save", context, task, corpus.classes, saved, progress
        )
    return done
