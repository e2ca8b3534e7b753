"""A tokenizer and an engine together: texts in, one row of outputs for each out."""

import itertools
import warnings
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from transformerbench.checkpoints.loading import load_for
from transformerbench.checkpoints.memory import release_free_memory
from transformerbench.checkpoints.pooling import load_projection
from transformerbench.checkpoints.recipe import Recipe
from transformerbench.checkpoints.tokenizer import Tokenizer
from transformerbench.data.examples import Text, in_chunks
from transformerbench.data.tokens import Row
from transformerbench.engines.base import Options
from transformerbench.engines.registry import fastest_first, open_engine
from transformerbench.models.forks import fork_lock
from transformerbench.models.pieces import Pieces

CHUNK_CHARACTERS = 200_000  # tokenized at once; a tokenizer needs about 100 bytes for each
# An engine gets this many rows or tokens at once, and sorts them by length to form its batches.
WINDOW_ROWS, WINDOW_TOKENS = 4096, 2**19
BATCHES_PER_RELEASE = 32  # of free memory, which the next batch has to fetch again

Tokenize = Callable[[list[Text]], list[Row]]


@dataclass(frozen=True)
class HowToRun:
    device: str
    engines: Sequence[str] = ()  # the first that is exact is taken; by default, from the fastest
    batch_size: int | None = None  # by default, the engine's own
    max_length: int | None = None
    options: Options = Options()
    remote_code: bool = False
    random_weights: bool = False
    seed: int = 0  # of random weights


class TextModel:
    def __init__(self, folder: Path, task: str, recipe: Recipe, how: HowToRun) -> None:
        self.tokenizer = Tokenizer(folder, how.remote_code, recipe)
        self._busy = fork_lock()
        self._classifies, self._max_length = task == "classification", how.max_length
        weights = how.random_weights, how.seed, how.device
        load = partial(load_for, task, folder, *weights, how.remote_code)
        projection = load_projection(recipe, *weights)
        options = replace(
            how.options,
            alone=True,
            pooling=recipe.pooling,
            middle_layers=recipe.middle_layers,
            projection=projection,
            tokenizer=self.tokenizer,
        )
        names = how.engines or fastest_first(options.dtype, how.device)
        self.engine_name, self.engine, self._width = open_engine(
            names, load, self.tokenizer, how.batch_size, options, how.max_length
        )
        middle = len(recipe.middle_layers)
        # Of an output, without the middle layers' means that follow the vector.
        self.vector_width = self._width - (middle and middle * self.engine.model.config.hidden_size)

    @property
    def batch_size(self) -> int:
        return self.engine.batch_size

    def __call__(
        self,
        texts: Iterable[Text],
        prompt_name: str | None = None,
        tick: Callable[[int], object] = int,
    ) -> NDArray[np.float32]:
        """`tick` is told each batch's row count."""
        recipe = self.tokenizer.recipe
        recipe.prompt(prompt_name)
        if recipe.most_tokens and not self._max_length:
            pieces, vectors = self.in_pieces(texts, prompt_name, tick)
            return pieces.joined(vectors, self.vector_width)
        rows = partial(self.tokenizer.rows, max_length=self._max_length, prompt_name=prompt_name)
        return self._run(texts, rows, tick)

    def in_pieces(
        self, texts: Iterable[Text], prompt_name: str | None, tick: Callable[[int], object]
    ) -> tuple[Pieces, NDArray[np.float32]]:
        """With each piece's vector. `tick` is told of texts, and not of pieces."""
        pieces, done, told = Pieces(self.tokenizer, prompt_name), 0, 0

        def after_batch(count: int) -> None:
            nonlocal done, told
            done += count
            finished = max(told, done * len(pieces.counts) // len(pieces.lengths))
            tick(finished - told)
            told = finished

        return pieces, self._run(texts, pieces.rows, after_batch)

    def _run(
        self, texts: Iterable[Text], tokenize: Tokenize, tick: Callable[[int], object]
    ) -> NDArray[np.float32]:
        outputs = bytearray()  # grows in place, where joining arrays would hold them all twice
        batches = itertools.count(1)

        def after_batch(count: int) -> None:
            tick(count)
            if next(batches) % BATCHES_PER_RELEASE == 0 and not self.engine.runs_ahead:
                release_free_memory()

        def start(window: list[Row]) -> Callable[[], Any]:
            with self._busy:
                return self.engine.start(window, after_batch)

        # A window's outputs are fetched only once the next has been tokenized and started.
        started = map(start, self._windows(texts, tokenize))
        for fetch, _ in itertools.pairwise(itertools.chain(started, [None])):
            assert fetch
            outputs += fetch().contiguous().numpy().data
        return np.frombuffer(outputs, np.float32).reshape(-1, self._width)

    def _warn_of_cross_encoder(self, texts: list[Text]) -> None:
        if not self.tokenizer.cross_encoder:
            return
        singles = sum(isinstance(text, str) for text in texts)
        if self._classifies and singles:
            advice = "and it got single texts. Give a list of pairs, as in [(query, passage)]."
        elif not self._classifies and singles < len(texts):
            advice = "but this task gives vectors. Pass task='classification' to get its scores."
        else:
            return
        message = f"The model seems to be a cross-encoder, which scores pairs of texts, {advice}"
        warnings.warn(message, stacklevel=6)

    def _windows(self, texts: Iterable[Text], tokenize: Tokenize) -> Iterator[list[Row]]:
        rows: list[Row] = []
        tokens, size = 0, self.engine.batch_size
        for chunk in in_chunks(texts, CHUNK_CHARACTERS):
            self._warn_of_cross_encoder(chunk)
            with self._busy:
                tokenized = tokenize(chunk)
            if self.engine.runs_ahead:  # it should not wait for more to be tokenized
                yield tokenized
                continue
            for row in tokenized:
                rows.append(row)
                tokens += len(row)
                full = len(rows) >= WINDOW_ROWS or tokens >= WINDOW_TOKENS
                if full and len(rows) % size == 0:
                    yield rows
                    rows, tokens = [], 0
        if rows:
            yield rows
