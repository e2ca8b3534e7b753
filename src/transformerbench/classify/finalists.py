"""The models that `screen` chose, and looking them up. The plan knows them only by their rank."""

from pathlib import Path
from typing import NamedTuple

from pydantic import BaseModel

from transformerbench.checkpoints.source import Finalist, ModelPin
from transformerbench.classify.evaluation import Evaluation, Scores, Speed
from transformerbench.errors import UserError
from transformerbench.jobs.manifest import Manifest, ModelNote
from transformerbench.storage.records import Outcome, read_record

# A training step takes three times the arithmetic of a forward pass, and runs less efficiently.
TRAINING_PASSES = {"packed": 4.5, "padded": 10.0}
NATIVE_SPEEDUP = 1.3  # of a forward pass, which training does not share
LEAST_ROW_SECONDS = 0.002  # a GPU waits for the host in each of its small steps
ROWS_INPUT = "rows"  # the screen's record, for a job whose rows the screen has chosen


class Sized(NamedTuple):
    """What there was time for. It takes the place of the study's keys."""

    max_rows: int | None
    holdout: bool


class InPieces(BaseModel):
    """What reading whole texts costs and gains, against truncating them at the limit."""

    limit: int
    share: float  # of the rows, that lie beyond it
    work: float  # the tokens that were read, for each that lies within it
    truncated_scores: Scores = {}  # of the linear head; only the best encoder has them


class ScreenedModel(Outcome):
    """An encoder that is `ok` was scored on all the folds, or else dropped on a sample."""

    name: str
    pin: ModelPin
    rows: int = 0  # that it was scored within
    embed_seconds: float | None = None
    scores: Scores = {}
    truncated_share: float | None = None
    speed: Speed | None = None
    needed_seconds: float | None = None  # more, for all rows, if the time limit stopped it
    vectors: Path | None = None  # a cache, which may have been deleted
    evaluation: Evaluation | None = None  # only the best one's has a curve
    kernel: Evaluation | None = None
    agreement: float | None = None  # with fp32, of the lower precision that was tried
    speedup: float = 1  # of the precision in `speed`, over fp32
    pieces: InPieces | None = None  # if it read some texts so
    head: str | None = None  # the first fold's, as `arrays_as_text` writes it

    @property
    def evaluations(self) -> list[Evaluation]:
        return [each for each in (self.evaluation, self.kernel) if each]

    @property
    def exact_speed(self) -> Speed | None:
        """An estimate for fp32, with texts truncated at the limit."""
        if not self.speed:
            return None
        slower = self.speedup / (self.pieces.work if self.pieces else 1)
        rate, latency = self.speed.rows_per_s / slower, self.speed.latency_ms * slower
        return self.speed.model_copy(
            update={"rows_per_s": rate, "latency_ms": latency, "dtype": "fp32"}
        )

    def epoch_seconds(self, rows: int) -> float:
        """An estimate for fine-tuning it on so many rows once."""
        speed = self.exact_speed
        assert speed
        engine = speed.engine
        passes = TRAINING_PASSES["packed" if engine == "packed" or speed.packs else "padded"]
        passes *= NATIVE_SPEEDUP if engine == "native" else 1
        return rows * max(passes / speed.rows_per_s, LEAST_ROW_SECONDS)


class Screened(BaseModel):
    rows: int  # in all folds together
    max_length: int | None = None
    middle_layers: bool = False
    time_limited: bool = False
    sized: Sized | None = None  # if the study leaves the rows to it
    quick_rows: int | None = None  # the most that a quick method has the time to be trained on
    models: list[ScreenedModel]  # the best first
    unfetched: list[ModelPin] = []  # which the next run tries to download again

    def named(self, name: str) -> ScreenedModel:
        return next(model for model in self.models if model.name == name)

    def finalist(self, rank: int, most_epoch_seconds: float | None) -> ScreenedModel | None:
        """If too few train in time, the quickest of the others follow."""
        ranked = [model for model in self.models if model.status == "ok" and model.speed]
        if most_epoch_seconds:
            ranked.sort(key=lambda model: max(model.epoch_seconds(self.rows), most_epoch_seconds))
        return ranked[min(rank, len(ranked)) - 1] if ranked else None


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
