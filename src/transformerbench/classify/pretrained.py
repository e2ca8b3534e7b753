"""What the methods share whose saved folder is a transformer that gives the outputs itself."""

from dataclasses import replace

from transformerbench.checkpoints.recipe import (
    MODULES_FILE,
    NO_RECIPE,
    RECIPE_FILES,
    read_json,
    read_recipe,
)
from transformerbench.classify.method import READING_FILE, Method, Model, ModelFolder, Standalone

FEATURES = "features"  # in place of a `task` of `Runner`: all that a head on the encoder takes
SENTENCE_TRANSFORMERS = Standalone(
    "sentence-transformers",
    "from sentence_transformers import SentenceTransformer",
    'outputs = SentenceTransformer("MODEL").encode([{text}])[0]',
)
TRANSFORMERS = Standalone(
    "transformers",
    "from transformers import AutoModelForSequenceClassification, AutoTokenizer",
    'tokenizer = AutoTokenizer.from_pretrained("MODEL")\n'
    'model = AutoModelForSequenceClassification.from_pretrained("MODEL")\n'
    'inputs = tokenizer({parts}, truncation=True, return_tensors="pt")\n'
    "outputs = model(**inputs).logits[0].detach().numpy()",
)


class PretrainedMethod(Method):
    """Its folder is a sequence classifier, or has a recipe whose last layer is the head."""

    pretrained = True
    always_has_recipe = False

    def load(self, folder: ModelFolder) -> Model:
        return self.load_encoder(folder, "classification")

    def load_encoder(self, folder: ModelFolder, task: str) -> Model:
        assert folder.open_transformer
        recipe = read_recipe(folder.path)
        has_recipe = self.always_has_recipe or recipe is not NO_RECIPE
        for name in ("tokenizer_config.json", *(RECIPE_FILES if has_recipe else ())):
            read_json(folder.path / name)  # the libraries would go on with defaults
        if recipe is NO_RECIPE or task == "representations":
            return folder.open_transformer(folder, task, NO_RECIPE)
        if task != "classification" and recipe.layers[-1].kind != "Normalize":  # that is its head
            recipe = replace(recipe, layers=recipe.layers[:-1])
        if (reading := folder.path / READING_FILE).exists():
            stored = read_json(reading)
            middle = tuple(stored["middle_layers"]) if task == FEATURES else ()
            recipe = replace(recipe, most_tokens=stored["most_tokens"], middle_layers=middle)
        return folder.open_transformer(folder, "embeddings", recipe)

    def standalone(self, folder: ModelFolder) -> Standalone | None:
        return SENTENCE_TRANSFORMERS if (folder.path / MODULES_FILE).exists() else TRANSFORMERS
