"""Looking up the models that `screen` chose. The plan knows them only by their rank."""

from transformerbench.checkpoints.source import Finalist, ModelPin
from transformerbench.classify.records import Screened, ScreenedModel
from transformerbench.errors import UserError
from transformerbench.jobs.manifest import Manifest, ModelNote
from transformerbench.storage.records import read_record


def screened_model(finalist: Finalist) -> ScreenedModel:
    screened = read_record(finalist.screen, Screened).result
    if not (model := screened.finalist(finalist.rank, finalist.most_epoch_seconds)):
        raise UserError("`screen` could run no model, so there is none to take from it.")
    return model


def looked_up(pin: ModelPin) -> ModelPin:
    """The real model in place of a stand-in, with what the job asked of that."""
    if not pin.finalist:
        return pin
    real = screened_model(pin.finalist).pin.for_output("embeddings" if pin.follows_recipe else "")
    random = real.random_weights or pin.random_weights
    return real.model_copy(update={"finalist": pin.finalist, "random_weights": random})


def name_finalists(manifest: Manifest) -> Manifest:
    """Each entry gets its model's real name, if the screen has a result."""
    wanted = {entry.finalist.screen.name for entry in manifest.entries if entry.finalist}
    screens = {
        entry.record.name: read_record(entry.record, Screened).result
        for entry in manifest.entries
        if entry.record.name in wanted and entry.record.exists() and not entry.left_out
    }
    entries, notes = [], {note.name: note for note in manifest.models}
    for entry in manifest.entries:
        if (finalist := entry.finalist) and entry.model:
            screened = screens.get(finalist.screen.name)
            model = screened and screened.finalist(finalist.rank, finalist.most_epoch_seconds)
            name = model.name if model else entry.model
            entry = entry.model_copy(update={"model": name})
            unknown = ModelNote(name=name, source=name, revision="unknown", random_weights=False)
            notes.setdefault(name, unknown)
        entries.append(entry)
    return manifest.model_copy(update={"entries": entries, "models": list(notes.values())})
