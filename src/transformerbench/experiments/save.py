"""Training the most accurate configuration on all labelled rows, to keep."""

from pathlib import Path

from transformerbench.experiments.bench import claimed_bench
from transformerbench.experiments.training.best import most_accurate
from transformerbench.experiments.training.checkpoints import checkpoint_folder
from transformerbench.experiments.training.task import Corpus, Labelled, Task
from transformerbench.measure.worker import Workers
from transformerbench.models.source import ModelPin
from transformerbench.results.files import MODEL
from transformerbench.results.finetune import Fold, Saved
from transformerbench.results.progress import Progress
from transformerbench.results.record import read_record
from transformerbench.study.sections.finetune import ALONE, FoldJob
from transformerbench.study.spec import Spec

WORKER = "transformerbench.experiments.save_worker"


def save_best(spec: Spec, progress: Progress) -> Saved:
    corpus = Corpus(spec.inputs["examples"])
    saved = Saved(train_rows=len(corpus.labelled))
    if not (best := most_accurate(spec, spec.settings["models"])):
        return saved.model_copy(
            update={"status": "skipped", "reason": "no configuration has a score"}
        )
    record = read_record(best.record, Fold)
    saved.engine, saved.fold_record = record.result.engine, best.record
    settings = FoldJob.model_validate(best.settings | ALONE | {"engine": saved.engine})
    tokens = Path(record.spec["inputs"]["tokens"])
    pin = ModelPin.model_validate(spec.settings["models"][best.model])
    job = spec.model_copy(update={"model": pin, "inputs": {"tokens": tokens}})
    with checkpoint_folder(spec.record) as checkpoints, claimed_bench(job, progress) as bench:
        # By configuration, since folds that are measured again may name another.
        own = checkpoints / best.record.stem
        task = Task(
            settings,
            len(corpus.classes),
            corpus.side(tokens, corpus.labelled),
            Labelled([], []),
            own,
        )
        saved.folder = spec.record.with_suffix(MODEL)
        done: Saved = Workers(WORKER, bench.target.device).call(
            "train_and_save", bench, task, corpus.classes, saved, progress
        )
    return done
