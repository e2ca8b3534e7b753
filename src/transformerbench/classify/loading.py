"""Opening a folder under results/models/, whichever method it holds."""

from dataclasses import replace
from functools import partial
from pathlib import Path

from transformerbench.checkpoints.recipe import Recipe
from transformerbench.classify.familiarity import Familiarity
from transformerbench.classify.method import Model, ModelFolder
from transformerbench.classify.registry import METHODS
from transformerbench.classify.saved import SETTINGS_FILE, SavedClassifier
from transformerbench.errors import UserError
from transformerbench.models.text_model import HowToRun, TextModel


def open_saved(
    path: Path, saved: SavedClassifier, how: HowToRun, task: str = "classification"
) -> Model:
    if not (method := METHODS.get(saved.method)):
        raise UserError(
            f"{path / SETTINGS_FILE} names the method {saved.method!r}, which is unknown here. "
            "Upgrade transformerbench, or copy the model's folder again."
        )
    saved.check_files(path)
    folder = replace(saved.folder(path), open_transformer=partial(_open, how))
    if task != "classification":
        return method.load_encoder(folder, task)
    model, outputs = method.load(folder), saved.task.outputs
    if model([]).shape[1] != outputs or len(saved.label_thresholds) not in (0, outputs):
        raise UserError(
            f"The labels in {path / SETTINGS_FILE} are not those of the model beside it. Copy "
            "the model's folder again."
        )
    return model


def _open(how: HowToRun, folder: ModelFolder, task: str, recipe: Recipe) -> Model:
    if folder.exact and how.options.dtype != "fp32":
        how = replace(how, engines=(), options=replace(how.options, dtype="fp32"))
    return TextModel(folder.path, task, recipe, how)


def open_familiarity(path: Path, saved: SavedClassifier) -> Familiarity | None:
    return Familiarity.load(path) if saved.calibration.unfamiliar else None
