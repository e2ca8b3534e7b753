"""Running a model on texts with any engine. docs/api.md describes this module."""

import random
import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import torch
from numpy.typing import NDArray

from transformerbench.errors import UnsupportedModelError, UserError, suggest
from transformerbench.measure.device import lacking
from transformerbench.models.engine import Options
from transformerbench.models.engines import ENGINES, check_rows_stay_apart
from transformerbench.models.loading import load_for
from transformerbench.models.tokenizing import Tokenizer
from transformerbench.study.pins import pin_model
from transformerbench.study.schema import ModelSettings

__all__ = ["Runner", "UnsupportedModelError", "UserError"]

CHOICES = {
    "task": ("representations", "classification"),
    "engine": tuple(ENGINES),
    "dtype": ("fp32", "tf32", "fp16", "bf16", "int8"),
    "attention": ("sdpa", "eager"),
    "weights": ("pretrained", "random"),
}
PROBE = "A few plain words, which show whether the rows of a batch stay apart."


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


def _check_count(name: str, count: object) -> None:
    if not (isinstance(count, int | np.integer) and count > 0):
        raise UserError(f"{name}: {count!r} is not a whole number above 0.")


class Runner:
    """A loaded model. Call it with texts, from one thread at a time."""

    def __init__(
        self,
        model: str | Path,
        *,
        task: str = "representations",
        engine: str = "packed",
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
        pin = pin_model(
            ModelSettings.model_validate(named | {"trust_remote_code": trust_remote_code}), {}
        )
        folder = pin.fetch(weights=True)
        self._tokenizer, self._max_length = Tokenizer(folder, trust_remote_code), max_length
        with _keeping_seeds():
            loaded = load_for(task, folder, pin.random_weights, 0, device, trust_remote_code)
        probe = self._tokenizer.encode([PROBE]).rows([0])
        check_rows_stay_apart(loaded, engine, probe)
        names = loaded.config.id2label if task == "classification" else None
        self.labels = [name for _, name in sorted(names.items())] if names else None
        options = Options(dtype, attention, threads, alone=True)
        self._engine = ENGINES[engine](loaded, batch_size, options)
        self._width = self._engine(probe * 2).shape[1]

    def __call__(self, texts: Iterable[str]) -> NDArray[np.float32]:
        """One row for each text, in their order: its representation, or its logits."""
        if isinstance(texts, str) or not isinstance(texts, Iterable):
            raise UserError("Give a list of texts, also where there is only one.")
        texts = list(texts)
        for index, text in enumerate(texts):
            if not isinstance(text, str) or re.search("[\ud800-\udfff]", text):
                raise UserError(f"texts[{index}] is {text!r}, which is not text.")
        if not texts:
            return np.empty((0, self._width), np.float32)
        rows = self._tokenizer.encode(texts).rows(range(len(texts)))
        if self._max_length:
            rows = self._tokenizer.truncate(rows, self._max_length)
        return self._engine(rows).numpy()
