"""Saving a frozen encoder with its head, and running a saved folder, in a fresh process."""

from pathlib import Path

import torch

from transformerbench.checkpoints.loading import load_encoder
from transformerbench.checkpoints.pooling import load_projection
from transformerbench.checkpoints.tokenizer import Tokenizer
from transformerbench.classify.loading import open_saved
from transformerbench.classify.methods.frozen.pairs import save_pair_head
from transformerbench.classify.saved import SavedClassifier
from transformerbench.classify.sentence_folder import save_with_head
from transformerbench.data.examples import Text
from transformerbench.engines.checks.agreement import check_finite
from transformerbench.experiments.screen.vectors import Encoder
from transformerbench.experiments.screen.worker import recipe_of
from transformerbench.jobs.spec import Target
from transformerbench.measure.device import Device
from transformerbench.models.text_model import HowToRun
from transformerbench.tasks.solvers import Array, LinearHead


def save_frozen(encoder: Encoder, head: LinearHead, paired: bool, folder: Path) -> None:
    pin, recipe = encoder.pin, recipe_of(encoder)
    weights = pin.random_weights, encoder.target.seed, "cpu"
    projection = load_projection(recipe, *weights)
    assert projection
    save_with_head(
        folder,
        load_encoder(encoder.folder, *weights, pin.remote_code),
        Tokenizer(encoder.folder, pin.remote_code, recipe),
        projection,
        None if paired else {name: torch.from_numpy(a) for name, a in head._asdict().items()},
        encoder.max_length,
    )
    if paired:
        save_pair_head(folder, head)


def run_saved(
    target: Target, saved: SavedClassifier, folder: Path, remote_code: bool, sets: list[list[Text]]
) -> list[Array]:
    Device(target.device, target.threads)
    model = open_saved(folder, saved, HowToRun(target.device, remote_code=remote_code))
    outputs = list(map(model, sets))
    for each in outputs:
        check_finite(each, "fp32")
    return outputs
