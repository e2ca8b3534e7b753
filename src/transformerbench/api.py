"""Running a model on texts with any engine. docs/api.md describes this module."""

import ctypes
import itertools
import random
import re
import warnings
from collections.abc import Collection, Iterable, Iterator, Sized
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from tqdm import tqdm

from transformerbench.data.examples import Text, in_chunks
from transformerbench.data.tokens import Row
from transformerbench.errors import UnsupportedModelError, UserError, suggest
from transformerbench.measure.device import lacking
from transformerbench.models.engine import Options
from transformerbench.models.engines import ENGINES, FASTEST_FIRST, open_engine
from transformerbench.models.loading import load_for
from transformerbench.models.pooling import load_projection
from transformerbench.models.recipe import NO_RECIPE, read_recipe
from transformerbench.models.tokenizing import Tokenizer
from transformerbench.study.pins import pin_model
from transformerbench.study.schema import ModelSettings

__all__ = ["Runner", "UnsupportedModelError", "UserError"]

CHOICES = {
    "task": ("representations", "embeddings", "classification"),
    "engine": ("auto", *ENGINES),
    "dtype": ("fp32", "tf32", "fp16", "bf16", "int8"),
    "attention": ("sdpa", "eager"),
    "weights": ("pretrained", "random"),
}
CHUNK_CHARACTERS = 200_000  # tokenized at once; a tokenizer needs about 100 bytes for each
# An engine gets this many rows or tokens at once, and sorts them by length to form its batches.
WINDOW_ROWS, WINDOW_TOKENS = 4096, 2**19
BATCHES_PER_RELEASE = 32  # of free memory, which the next batch has to fetch again
QUIET_SECONDS = 2  # before progress is shown
SURROGATE = re.compile("[\ud800-\udfff]")


@contextmanager
def _keeping_seeds() -> Iterator[None]:
    """Loading seeds every generator, and those are the caller's."""
    python, numpy = random.getstate(), np.random.get_state()
    try:
        with torch.random.fork_rng(range(torch.cuda.device_count())):
            yield
    finally:
        random.setstate(python)
        np.random.set_state(numpy)


def _release_free_memory() -> None:
    """Batches of ever new sizes fragment glibc's heap, which keeps the gaps unless it is asked."""
    if trim := getattr(ctypes.CDLL(None), "malloc_trim", None):
        trim(0)


def _check_count(name: str, count: object) -> None:
    if not (isinstance(count, int | np.integer) and count > 0):
        raise UserError(f"{name}: {count!r} is not a whole number above 0.")


def _checked_texts(texts: Iterable[Any]) -> Iterator[Text]:
    for index, given in enumerate(texts):
        listed = isinstance(given, tuple | list) or (isinstance(given, np.ndarray) and given.ndim)
        parts = tuple(given) if listed and len(given) == 2 else (given,)
        if not all(isinstance(part, str) and not SURROGATE.search(part) for part in parts):
            raise UserError(
                f"texts[{index}] is {given!r:.200}, which is not text or a pair of texts."
            )
        yield parts if len(parts) == 2 else parts[0]


class Runner:
    """A loaded model. Call it with texts, from one thread at a time."""

    def __init__(
        self,
        model: str | Path,
        *,
        task: str = "representations",
        engine: str = "auto",
        dtype: str = "fp32",
        attention: str = "sdpa",
        batch_size: int = 32,
        max_length: int | None = None,
        device: str | None = None,
        threads: int | None = None,
        revision: str | None = None,
        weights: str = "pretrained",
        trust_remote_code: bool = False,
    ) -> None:
        chosen = dict(zip(CHOICES, (task, engine, dtype, attention, weights), strict=True))
        for name, value in chosen.items():
            if value not in CHOICES[name]:
                raise UserError(
                    f"{name}: {value!r} is not a choice. {suggest(str(value), CHOICES[name])}"
                )
        _check_count("batch_size", batch_size)
        if max_length is not None:
            _check_count("max_length", max_length)
        if threads is not None:
            _check_count("threads", threads)
        if not isinstance(trust_remote_code, bool):
            raise UserError(f"trust_remote_code: {trust_remote_code!r} is neither True nor False.")
        if not str(model).strip():
            raise UserError("Name a model: a hub id, or a folder.")
        device = device or ("cuda" if torch.cuda.is_available() else "cpu")
        try:
            torch.zeros(1, device=device)
        except (RuntimeError, AssertionError, ImportError) as error:
            raise UserError(
                f"device: torch cannot use {device!r} here. {str(error).splitlines()[0][:200]}"
            ) from error
        if dtype == "tf32" and (lack := lacking(torch.device(device).type, dtype)):
            raise UnsupportedModelError(lack)
        named = {"source": str(model), "revision": revision, "weights": weights}
        settings = ModelSettings.model_validate(named | {"trust_remote_code": trust_remote_code})
        pin = pin_model(settings, {}).for_task(task)
        if warning := pin.recipe_warning(task):
            warnings.warn(f"{model} {warning}", stacklevel=2)
        folder = pin.fetch(weights=True)
        recipe = read_recipe(folder) if pin.follows_recipe else NO_RECIPE
        self._tokenizer = Tokenizer(folder, trust_remote_code, recipe)
        self._classifies = task == "classification"
        self._max_length = int(max_length) if max_length else None
        load = partial(load_for, task, folder, pin.random_weights, 0, device, trust_remote_code)
        with _keeping_seeds():
            projection = load_projection(recipe, pin.random_weights, 0, device)
            options = Options(
                dtype, attention, threads, alone=True, pooling=recipe.pooling, projection=projection
            )
            names = FASTEST_FIRST if engine == "auto" else [engine]
            self.engine, self._engine, self._width = open_engine(
                names, load, self._tokenizer, batch_size, options, self._max_length
            )
        labels = self._engine.model.config.id2label if task == "classification" else None
        self.labels = [name for _, name in sorted(labels.items())] if labels else None

    def __call__(
        self, texts: Iterable[Text], *, prompt_name: str | None = None
    ) -> NDArray[np.float32]:
        """One row for each text or pair of texts, in their order: its vector, or its logits."""
        if isinstance(texts, str) or not isinstance(texts, Iterable):
            raise UserError("Give a list of texts, also where there is only one.")
        if hasattr(texts, "columns"):  # going through a table would give its columns' names
            raise UserError("Give one column of the table, or pairs as zip(table.a, table.b).")
        if isinstance(texts, Collection):  # so that a bad text at the end costs no hours
            for _ in _checked_texts(texts):
                pass
        self._tokenizer.recipe.prompt(prompt_name)
        outputs = bytearray()  # grows in place, where joining arrays would hold them all twice
        total = len(texts) if isinstance(texts, Sized) else None
        with tqdm(total=total, unit=" texts", delay=QUIET_SECONDS, disable=None) as progress:
            batches = itertools.count(1)

            def after_batch(count: int) -> None:
                progress.update(count)
                if next(batches) % BATCHES_PER_RELEASE == 0:
                    _release_free_memory()

            for rows in self._windows(_checked_texts(texts), prompt_name):
                outputs += self._engine(rows, after_batch).numpy().tobytes()
        return np.frombuffer(outputs, np.float32).reshape(-1, self._width)

    def _warn_of_cross_encoder(self, texts: list[Text]) -> None:
        if not self._tokenizer.cross_encoder:
            return
        singles = sum(isinstance(text, str) for text in texts)
        if self._classifies and singles:
            advice = "and it got single texts. Give a list of pairs, as in [(query, passage)]."
        elif not self._classifies and singles < len(texts):
            advice = "but this task gives vectors. Pass task='classification' to get its scores."
        else:
            return
        message = f"The model seems to be a cross-encoder, which scores pairs of texts, {advice}"
        warnings.warn(message, stacklevel=4)

    def _windows(self, texts: Iterable[Text], prompt_name: str | None) -> Iterator[list[Row]]:
        rows: list[Row] = []
        tokens, size = 0, self._engine.batch_size
        for chunk in in_chunks(texts, CHUNK_CHARACTERS):
            self._warn_of_cross_encoder(chunk)
            for row in self._tokenizer.rows(chunk, self._max_length, prompt_name):
                rows.append(row)
                tokens += len(row)
                full = len(rows) >= WINDOW_ROWS or tokens >= WINDOW_TOKENS
                if full and len(rows) % size == 0:
                    yield rows
                    rows, tokens = [], 0
        if rows:
            yield rows
