"""Fine-tuning: one fold, in a process of its own, from the checkpoint's weights."""

from collections import Counter

from transformerbench.data.classes import check_classes, class_sizes, text_identity
from transformerbench.data.examples import Examples
from transformerbench.data.splits import split_folds
from transformerbench.data.tokens import Row, Tokens
from transformerbench.experiments.bench import claimed_bench
from transformerbench.measure.worker import KilledForMemoryError, Workers
from transformerbench.results.finetune import Fold
from transformerbench.results.progress import Progress
from transformerbench.study.sections.finetune import FoldJob
from transformerbench.study.spec import Spec

WORKER = "transformerbench.experiments.finetune_worker"

Labelled = list[tuple[Row, int]]


def finetune_fold(spec: Spec, progress: Progress) -> Fold:
    settings = FoldJob.model_validate(spec.settings)
    fold, train, held_out = _split(spec, settings)
    with claimed_bench(spec, progress) as bench:
        fold.other_gpu_processes = bench.other_gpu_processes
        try:
            fold = Workers(WORKER, bench.target.device).call(
                "train_fold", bench, settings, fold, train, held_out, progress
            )
        except KilledForMemoryError as error:
            fold.status, fold.reason = "out_of_memory", str(error)
    return fold


def _split(spec: Spec, settings: FoldJob) -> tuple[Fold, Labelled, Labelled]:
    """Here and not in the worker, whose peak memory must not hold the whole file."""
    assert spec.target
    examples, tokens = Examples.load(spec.inputs["examples"]), Tokens.load(spec.inputs["tokens"])
    sizes = class_sizes(examples)
    check_classes(sizes, settings.folds, settings.max_rows)  # again, since cleaning merges texts
    numbers: dict[str | None, int] = {label: number for number, label in enumerate(sizes)}
    splits = split_folds(examples, settings.folds, settings.max_rows, spec.target.seed)
    split = splits[settings.fold - 1]
    train, held_out = (
        list(zip(tokens.rows(side), (numbers[examples.labels[i]] for i in side), strict=True))
        for side in split
    )
    fold = Fold(
        classes=list(sizes),
        labelled_rows=sum(size.rows for size in sizes.values()),
        train_rows=len(train),
        held_out=split.held_out,
        truth=[label for _, label in held_out],
        copies=list(Counter(text_identity(examples.texts[i]) for i in split.held_out).values()),
    )
    return fold, train, held_out
