"""The `packed` training engine beside the stock Trainer, which pads or groups by length.

    python benchmarks/training_engines.py path/to/sentiment_sentences.csv
    python benchmarks/training_engines.py path/to/newsgroups_sample.csv --long

Each fold is a round, in which they train for an epoch in turns, each in a fresh process. The
stock Trainer runs as its manual has it, with none of this project's training code. On a CPU that
has bf16, `packed` also trains in that. Exits with 1 if a target is missed.
"""

import argparse
import sys
import tempfile
from pathlib import Path

from transformers import DataCollatorWithPadding, Trainer, TrainingArguments

from transformerbench.checkpoints.loading import load_classifier
from transformerbench.checkpoints.tokenizer import Tokenizer
from transformerbench.classify.methods.fine_tuned.records import Trained
from transformerbench.classify.methods.fine_tuned.settings import FoldJob
from transformerbench.classify.methods.fine_tuned.trainer import train
from transformerbench.classify.methods.fine_tuned.training import Training, labelled
from transformerbench.data.preparing import read_examples
from transformerbench.data.reading import ReadOptions
from transformerbench.jobs.spec import Target
from transformerbench.measure.context import WorkerContext
from transformerbench.measure.device import Device, lacking
from transformerbench.measure.exclusive import claim
from transformerbench.measure.intervals import fold_difference
from transformerbench.measure.statistics import geometric_mean, paired_speedup
from transformerbench.measure.worker import Workers
from transformerbench.storage.progress import Progress
from transformerbench.study.lock import resolve_threads
from transformerbench.study.models import ModelSettings
from transformerbench.study.pins import pin_model
from transformerbench.tasks.corpus import Corpus

SHORT = {"max_rows": 640, "folds": 4, "batch_size": 16, "max_length": 512}
LONG = {"max_rows": 150, "folds": 3, "batch_size": 4, "max_length": 256}
BF16 = "packed in bf16"
STOCK = {"padded": "random", "grouped": "group_by_length"}
LEAST_SPEEDUP = {False: {"padded": 2.9, "grouped": 1.15}, True: {"padded": 1.0, "grouped": 1.0}}
BF16_SPEEDUP = 3.7  # over the padded Trainer in fp32, on short rows

Outcome = tuple[float, float | None, float]  # seconds, peak MiB and accuracy


def stock(context: WorkerContext, training: Training, name: str) -> Outcome:
    target, settings = context.target, training.settings
    device, tokenizer = Device(target.device, target.threads), Tokenizer(context.folder)
    model = load_classifier(
        context.folder, False, target.seed, target.device, training.task.outputs
    )
    rows, held_out = [], []
    for subset, examples in ((training.train, rows), (training.held_out, held_out)):
        truncated = tokenizer.truncate(subset.rows, subset.texts, settings.max_length)
        for row, label in zip(truncated, subset.labels, strict=True):
            examples.append({"input_ids": row.tolist(), "labels": label})
    collate = DataCollatorWithPadding(tokenizer.tokenizer)
    first = collate(rows[: settings.batch_size]).to(model.device)
    model(**first).loss.backward()  # warms up, as ours does
    model.zero_grad()
    arguments = TrainingArguments(
        str(training.checkpoints),
        per_device_train_batch_size=settings.batch_size,
        learning_rate=settings.learning_rate,
        num_train_epochs=1,
        train_sampling_strategy=STOCK[name],
        seed=target.seed,
        fp16=settings.dtype == "fp16",
        use_cpu=target.device == "cpu",
        save_strategy="no",
        disable_tqdm=True,
    )
    trainer = Trainer(model, arguments, collate, rows)
    seconds = trainer.train().metrics["train_runtime"]  # without setting up, as ours is
    peak, scored = device.peak_mib(), trainer.predict(held_out)
    # Grouping by length also reorders the rows that are scored.
    return seconds, peak, float((scored.predictions.argmax(1) == scored.label_ids).mean())


def packed(context: WorkerContext, training: Training, name: str) -> Outcome:
    if name == BF16:
        settings = training.settings.model_copy(update={"dtype": "bf16"})
        training = training._replace(settings=settings)
    result = Trained(train_rows=len(training.train.rows))
    _, logits = train(context, training, result, Progress())
    accuracy = float((logits.argmax(1).numpy() == training.held_out.labels).mean())
    return result.course.train_seconds, result.course.peak_mib, accuracy


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("table", type=Path, help="a table with the columns `text` and `label`")
    parser.add_argument(
        "--long", action="store_true", help="fewer rows, and the targets for long ones"
    )
    parser.add_argument("--model", default="distilbert/distilbert-base-uncased")
    parser.add_argument("--device", default="cpu")
    given = parser.parse_args()
    sizes, threads = LONG if given.long else SHORT, resolve_threads("auto")
    settings = FoldJob(engine="packed", dtype="fp32", learning_rate=5e-5, epochs=1, fold=1, **sizes)
    folder = pin_model(ModelSettings(source=given.model), {}).fetch(weights=True)
    has_bf16 = given.device == "cpu" and not lacking("cpu", "bf16")
    names = ["packed", *STOCK, *([BF16] if has_bf16 else [])]
    seconds, peaks, accuracies = ({name: [] for name in names} for _ in range(3))
    with tempfile.TemporaryDirectory() as scratch, claim(given.device, threads, Progress()):
        stored, tokens = Path(scratch, "examples"), Path(scratch, "tokens")
        examples, _ = read_examples(given.table, ReadOptions(["text"], "label"))
        examples.save(stored)
        Tokenizer(folder).encode(examples.texts).save(tokens)
        corpus, workers = Corpus(stored), Workers("__main__", given.device)
        target = Target(machine="", device=given.device, threads=threads, seed=0)
        context = WorkerContext(target, folder, False, tokens)
        for lead, split in enumerate(corpus.splits(settings.folds, settings.max_rows, 0)):
            subsets = [labelled(corpus, tokens, rows) for rows in (split.train, split.held_out)]
            training = Training(settings, corpus.task, *subsets, Path(scratch, "checkpoints"))
            for turn in range(len(names)):
                name = names[(lead + turn) % len(names)]
                spent, peak, accuracy = workers.call(
                    "stock" if name in STOCK else "packed", context, training, name
                )
                seconds[name].append(spent)
                peaks[name].append(peak or 0)
                accuracies[name].append(accuracy)
                print(f"fold {lead + 1}, {name}: {spent:.3g} s", flush=True)

    print(
        f"{given.model}, {sizes}, {len(split.train)} training rows, {given.device}, "
        f"{threads} threads"
    )
    missed = []
    for name in names:
        print(
            f"{name}: {geometric_mean(seconds[name]).value:.3g} s, "
            f"peak {max(peaks[name]):,.0f} MiB, "
            f"accuracy {sum(accuracies[name]) / settings.folds:.1%}"
        )
    for name, least in LEAST_SPEEDUP[given.long].items():
        speedup, low, high = paired_speedup(seconds["packed"], seconds[name])
        leads = [a - b for a, b in zip(accuracies["packed"], accuracies[name], strict=True)]
        lead, behind, ahead, _ = fold_difference(leads, 1 / (settings.folds - 1))
        print(
            f"packed against {name}: {speedup:.2f} times as fast ({low:.2f} to {high:.2f}), "
            f"accuracy {lead:+.1%} ({behind:+.1%} to {ahead:+.1%})"
        )
        if speedup < least:
            missed.append(f"{least} times {name}")
        if not behind <= 0 <= ahead:
            missed.append(f"the accuracy of {name}")
    if has_bf16:
        speedup, low, high = paired_speedup(seconds[BF16], seconds["padded"])
        print(f"{BF16} against padded: {speedup:.2f} times as fast ({low:.2f} to {high:.2f})")
        if speedup < BF16_SPEEDUP and not given.long:
            missed.append(f"{BF16_SPEEDUP} times padded in bf16")
    if missed:
        sys.exit(f"Missed: {', '.join(missed)}.")


if __name__ == "__main__":
    main()
