"""Opening a folder under results/models/, whichever method it holds."""

from dataclasses import replace
from pathlib import Path

from transformerbench.checkpoints.recipe import NO_RECIPE, RECIPE_FILES, read_json, read_recipe
from transformerbench.classify.methods.frozen.pairs import PairModel
from transformerbench.classify.methods.tfidf.model import Tfidf
from transformerbench.classify.saved import SETTINGS_FILE, SavedClassifier
from transformerbench.errors import UserError
from transformerbench.models.text_model import HowToRun, TextModel


def open_saved(
    folder: Path, saved: SavedClassifier, how: HowToRun, task: str = "classification"
) -> TextModel | Tfidf | PairModel:
    """It takes texts that have been cleaned."""
    saved.check_files(folder)
    model = _open(folder, saved, how, task)
    outputs = saved.task.outputs
    fits = model([]).shape[1] == outputs and len(saved.label_thresholds) in (0, outputs)
    if task == "classification" and not fits:
        raise UserError(
            f"The labels in {folder / SETTINGS_FILE} are not those of the model beside it. Copy "
            "the model's folder again."
        )
    return model


def _open(
    folder: Path, saved: SavedClassifier, how: HowToRun, task: str
) -> TextModel | Tfidf | PairModel:
    if saved.method == "tfidf":
        if task != "classification":
            raise UserError(f"{folder} holds a TF-IDF classifier, which gives no {task}.")
        return Tfidf.load(folder)
    recipe = read_recipe(folder)
    has_recipe = saved.method == "frozen" or recipe is not NO_RECIPE
    for name in ("tokenizer_config.json", *(RECIPE_FILES if has_recipe else ())):
        read_json(folder / name)  # the libraries would go on with defaults
    if recipe is NO_RECIPE or task == "representations":
        return TextModel(folder, task, NO_RECIPE, how)
    if saved.method == "frozen" and saved.columns.text_pair:  # its head is not in the recipe
        encoder = TextModel(folder, "embeddings", recipe, how)
        return encoder if task == "embeddings" else PairModel(encoder, folder)
    if task == "embeddings":  # the recipe's last layer is the head
        recipe = replace(recipe, layers=recipe.layers[:-1])
    return TextModel(folder, "embeddings", recipe, how)
