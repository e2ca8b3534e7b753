"""One encoder's vectors for a dataset. They are kept on disk, so that each row is embedded once."""

import zipfile
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple

import numpy as np
from pydantic import BaseModel

from transformerbench.checkpoints.source import ModelPin
from transformerbench.classify.evaluation import Speed
from transformerbench.classify.linear import pair_features
from transformerbench.data.examples import Text
from transformerbench.jobs.spec import Target
from transformerbench.measure.worker import Workers
from transformerbench.storage.files import replacing
from transformerbench.storage.progress import Progress
from transformerbench.tasks.corpus import Corpus
from transformerbench.tasks.solvers import Array

WORKER = "transformerbench.classify.methods.frozen.worker"
SAVED_ROWS = 50_000  # that a killed job loses at most
MOST_TOKENS = 8192  # of a text that is read in pieces


@dataclass(frozen=True)
class Encoder:
    """What a worker needs to load one."""

    pin: ModelPin
    folder: Path
    target: Target
    max_length: int | None  # without it, a long text is read in pieces
    middle_layers: bool = False
    dtype: str = "fp32"  # or `auto`, for the fastest that agrees with fp32
    engine: str | None = None


class EmbeddingCost(BaseModel):
    """What embedding has taken so far, and how it was done."""

    seconds: float = 0
    rows: int = 0
    loading_seconds: float = 0
    latency_ms: float | None = None
    peak_mib: float | None = None
    engine: str | None = None
    packs: bool = False
    dtype: str = "fp32"
    agreement: float | None = None  # with fp32, of the lower precision that was tried
    speedup: float = 1  # over fp32
    width: int = 0  # of a vector, without its middle layers
    middle_layers: tuple[int, ...] = ()
    limit: int | None = None  # of a piece of text that is read whole, in tokens
    truncated_rows: int = 0
    long_rows: int = 0  # that were read in pieces
    tokens: int = 0
    tokens_within_limit: int = 0

    def speed(self) -> Speed | None:
        if not self.rows or self.latency_ms is None:
            return None
        return Speed(
            rows_per_s=self.rows / self.seconds,
            latency_ms=self.latency_ms,
            peak_mib=self.peak_mib,
            engine=self.engine,
            dtype=self.dtype,
            packs=self.packs,
        )


@dataclass(frozen=True)
class Request:
    encoder: Encoder
    texts: list[Text]
    measured: EmbeddingCost
    progress: Progress
    fraction: float  # of the job that is done
    name: str


class Embedded(NamedTuple):
    vectors: Array  # a pair's are one after the other
    starts: dict[int, Array]  # of the long texts, by their place: the vector up to the limit
    measured: EmbeddingCost


Embed = Callable[[Request], Embedded]


def in_new_worker(request: Request) -> Embedded:
    embedded: Embedded = Workers(WORKER, request.encoder.target.device).call("embed", request)
    return embedded


class Vectors:
    def __init__(self, corpus: Corpus, path: Path) -> None:
        self._corpus, self.path = corpus, path
        self.measured, self._array = EmbeddingCost(), np.empty((0, 0), np.float32)
        self._places: dict[int, int] = {}  # by position among the examples, as are the next
        self._starts: dict[int, Array] = {}
        damaged = suppress(OSError, ValueError, KeyError, EOFError, zipfile.BadZipFile)
        with damaged, np.load(path) as stored:  # the archive has checksums of its own
            measured = EmbeddingCost.model_validate_json(stored["measured"].item())
            positions, array = stored["positions"].tolist(), stored["vectors"]
            self._starts = dict(zip(stored["long"].tolist(), stored["starts"], strict=True))
            self.measured, self._array = measured, array
            self._places = {position: place for place, position in enumerate(positions)}

    def __getitem__(self, positions: Sequence[int]) -> Array:
        """As a linear head takes them."""
        return self._features(self._array[self._at(positions), : self._last_width])

    def joined(self, positions: Sequence[int]) -> Array:
        """With the middle layers."""
        return self._features(self._array[self._at(positions)])

    def truncated(self, positions: Sequence[int]) -> Array:
        """As `__getitem__`, had long texts been read only up to the limit."""
        vectors = self[positions]
        for place, position in enumerate(positions):
            vectors[place] = self._starts.get(position, vectors[place])
        return vectors

    def last_layer(self, joined: Array) -> Array:
        return joined[:, : self._last_width]

    def of_others(
        self, encoder: Encoder, texts: list[Text], progress: Progress, name: str
    ) -> Array:
        """As `joined`, for texts that are not among the examples. They are not kept."""
        request = Request(encoder, texts, self.measured, progress, 0, name)
        return self._features(in_new_worker(request).vectors)

    def lacking(self, positions: Sequence[int]) -> list[int]:
        return [position for position in positions if position not in self._places]

    def embed(
        self,
        encoder: Encoder,
        positions: Sequence[int],
        progress: Progress,
        fraction: float = 0,
        name: str = "",
        embed: Embed = in_new_worker,
    ) -> None:
        """Further rows get the precision that the first had."""
        while wanted := self.lacking(positions)[:SAVED_ROWS]:
            if (measured := self.measured).rows:
                encoder = replace(encoder, dtype=measured.dtype, engine=measured.engine)
            request = Request(
                encoder, self._corpus.texts(wanted), measured, progress, fraction, name
            )
            new, starts, self.measured = embed(request)
            self._array = np.concatenate([self._array, new]) if self._places else new
            self._starts |= {wanted[place]: vector for place, vector in starts.items()}
            for position in wanted:
                self._places[position] = len(self._places)
            self._save()

    def _save(self) -> None:
        with replacing(self.path) as scratch, scratch.open("wb") as file:
            np.savez(
                file,
                vectors=self._array,
                positions=list(self._places),
                long=list(self._starts),
                starts=list(self._starts.values()),
                measured=self.measured.model_dump_json(),
            )

    def _at(self, positions: Sequence[int]) -> list[int]:
        return [self._places[position] for position in positions]

    @property
    def _last_width(self) -> int | None:
        """Pairs have no middle layers."""
        return None if self._corpus.paired else self.measured.width

    def _features(self, vectors: Array) -> Array:
        return pair_features(*np.hsplit(vectors, 2)) if self._corpus.paired else vectors
