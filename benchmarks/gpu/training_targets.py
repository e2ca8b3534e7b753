"""The `packed` training engine against the stock Trainer, in the same mixed precision."""

import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

import torch

from rig import Result, Rig, speedups
from transformerbench.checkpoints.loading import load_classifier
from transformerbench.checkpoints.tokenizer import Tokenizer
from transformerbench.classify.methods.fine_tuned.settings import FoldJob
from transformerbench.classify.methods.fine_tuned.training import LabelledRows, Training
from transformerbench.data.tokens import Row
from transformerbench.jobs.spec import Target
from transformerbench.measure.context import WorkerContext
from transformerbench.tasks.single_label import SingleLabel
from transformerbench.training.graphed import with_graphs
from transformerbench.training.packed import TRAINING_ENGINES
from transformerbench.training.padded import backward_pass

sys.path.append(str(Path(__file__).parents[1]))
import training_engines

BATCH_SIZE, ROUNDS, LEAST_SPEEDUP = 16, 3, 2.5
LOSS_SCALE = 2.0**10  # as the Trainer's, it keeps small gradients within the range of fp16
MOST_GRADIENT_ERROR = 0.02  # rounding in fp16 stays under this, and a wrong mask goes far over


def _gradient(rig: Rig, name: str, rows: list[Row]) -> torch.Tensor:
    """Of all weights, on a second batch and without dropout."""
    model = load_classifier(rig.bert, False, 0, rig.device.kind, 2)
    for module in model.modules():
        if isinstance(module, torch.nn.Dropout):
            module.p = 0
    engine = TRAINING_ENGINES[name](model, rig.dtype, rows)
    classifier = with_graphs(engine, rows, BATCH_SIZE)
    classifier.register_forward_hook(_scale_gradient)
    with engine.installed():
        for batch in (rows[BATCH_SIZE - 1 :: -1], rows[:BATCH_SIZE]):
            engine.zero_grad()
            backward_pass(classifier, batch)
    return torch.cat([weight.grad.flatten() for weight in model.parameters()])


def _scale_gradient(_: object, __: object, logits: torch.Tensor) -> None:
    logits.register_hook(lambda gradient: gradient * LOSS_SCALE)


def against_the_trainer(rig: Rig) -> Iterator[Result]:
    """An epoch on short rows. Our time includes capturing the graphs."""
    rows = Tokenizer(rig.bert).rows(texts := rig.texts("short"))
    ours, plain = (_gradient(rig, name, rows) for name in ("packed", "padded"))
    error = float((ours - plain).norm() / plain.norm())
    yield Result("Relative error of the gradient", error, most=MOST_GRADIENT_ERROR, is_speed=False)
    sizes = {"batch_size": BATCH_SIZE, "epochs": 1, "folds": 2, "fold": 1, "max_length": 512}
    settings = FoldJob(engine="packed", dtype=rig.dtype, learning_rate=5e-5, max_rows=None, **sizes)
    train = LabelledRows(rows, [index % 2 for index in range(len(rows))], texts)
    held_out = LabelledRows(*(column[:BATCH_SIZE] for column in train))
    target = Target(machine="", device=rig.device.kind, threads=torch.get_num_threads(), seed=0)
    times: dict[str, list[float]] = {"packed": [], "the stock Trainer": []}
    with tempfile.TemporaryDirectory() as scratch:
        context = WorkerContext(target, rig.bert, False, Path(scratch, "tokens"))
        training = Training(settings, SingleLabel(["a", "b"]), train, held_out, Path(scratch))
        for _ in range(ROUNDS):
            times["packed"].append(training_engines.packed(context, training, "packed")[0])
            times["the stock Trainer"].append(
                training_engines.stock(context, training, "padded")[0]
            )
    gain = speedups(times, len(rows), "rows")["packed"]
    yield Result("Speed-up over the stock Trainer", gain, LEAST_SPEEDUP)
