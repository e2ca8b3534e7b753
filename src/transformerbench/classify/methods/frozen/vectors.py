"""One encoder's vectors for a dataset. They are kept on disk, so that each row is embedded once."""

import math
import zipfile
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from pydantic import BaseModel

from transformerbench.checkpoints.source import ModelPin
from transformerbench.classify.evaluation import Speed
from transformerbench.classify.linear import pair_features
from transformerbench.classify.records import Precision
from transformerbench.data.examples import Text
from transformerbench.jobs.spec import Target
from transformerbench.measure.worker import Workers
from transformerbench.storage.files import replacing
from transformerbench.storage.progress import Progress
from transformerbench.tasks.corpus import Corpus
from transformerbench.tasks.solvers import Array

WORKER = "transformerbench.classify.methods.frozen.worker"
SAVED_ROWS = 50_000  # that a killed job loses at most


@dataclass(frozen=True)
class Encoder:
    """What a worker needs to load one."""

    pin: ModelPin
    folder: Path
    target: Target
    max_length: int | None
    precision: Precision | None = None


class EmbeddingCost(BaseModel):
    """What embedding has taken so far."""

    seconds: float = 0
    rows: int = 0
    row_seconds: float = 0  # to expect of further rows
    latency_ms: float | None = None
    truncated_share: float | None = None  # of the first rows
    peak_mib: float | None = None
    engine: str | None = None
    packs: bool = False

    def speed(self) -> Speed | None:
        if not self.rows or self.latency_ms is None:
            return None
        return Speed(
            rows_per_s=self.rows / self.seconds,
            latency_ms=self.latency_ms,
            peak_mib=self.peak_mib,
            engine=self.engine,
            packs=self.packs,
        )


@dataclass(frozen=True)
class Request:
    encoder: Encoder
    texts: list[Text]
    measured: EmbeddingCost
    slowest_row_seconds: float  # the worker stops after its first rows if they take longer
    progress: Progress
    fraction: float  # of the job that is done
    name: str


class Vectors:
    def __init__(self, corpus: Corpus, path: Path) -> None:
        self._corpus, self.path = corpus, path
        self.measured, self._array = EmbeddingCost(), np.empty((0, 0), np.float32)
        self._places: dict[int, int] = {}  # by position among the examples
        damaged = suppress(OSError, ValueError, KeyError, EOFError, zipfile.BadZipFile)
        with damaged, np.load(path) as stored:  # the archive has checksums of its own
            measured = EmbeddingCost.model_validate_json(stored["measured"].item())
            positions, array = stored["positions"].tolist(), stored["vectors"]
            self.measured, self._array = measured, array
            self._places = {position: place for place, position in enumerate(positions)}

    def __getitem__(self, positions: Sequence[int]) -> Array:
        """As a head takes them."""
        return self._features(self._array[[self._places[position] for position in positions]])

    def of_others(
        self, encoder: Encoder, texts: list[Text], progress: Progress, name: str
    ) -> Array:
        """For texts that are not among the examples. They are not kept."""
        request = Request(encoder, texts, self.measured, math.inf, progress, 0, name)
        return self._features(Workers(WORKER, encoder.target.device).call("embed", request)[0])

    def _features(self, vectors: Array) -> Array:
        return pair_features(*np.hsplit(vectors, 2)) if self._corpus.paired else vectors

    def lacking(self, positions: Sequence[int]) -> list[int]:
        return [position for position in positions if position not in self._places]

    def embed(
        self,
        encoder: Encoder,
        positions: Sequence[int],
        progress: Progress,
        fraction: float = 0,
        name: str = "",
        slowest_row_seconds: float = math.inf,
    ) -> bool:
        """Whether it now has them all."""
        while wanted := self.lacking(positions)[:SAVED_ROWS]:
            texts = self._corpus.texts(wanted)
            request = Request(
                encoder, texts, self.measured, slowest_row_seconds, progress, fraction, name
            )
            new, self.measured = Workers(WORKER, encoder.target.device).call("embed", request)
            self._array = np.concatenate([self._array, new]) if self._places else new
            for position in wanted[: len(new)]:
                self._places[position] = len(self._places)
            with replacing(self.path) as scratch, scratch.open("wb") as file:
                measured = self.measured.model_dump_json()
                np.savez(file, vectors=self._array, positions=list(self._places), measured=measured)
            if len(new) < len(wanted):
                return False
        return True
