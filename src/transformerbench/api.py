"""Running a model on texts with any engine. docs/reference/api.md describes this module."""

import os
import random
import warnings
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sized
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple, get_args

import joblib
import numpy as np
import torch
from numpy.typing import NDArray
from tqdm import tqdm

from transformerbench.checkpoints.recipe import NO_RECIPE, read_recipe
from transformerbench.classify.assessing import assess
from transformerbench.classify.loading import open_familiarity, open_saved
from transformerbench.classify.method import Assessed, Model
from transformerbench.classify.saved import SavedClassifier, saved_classifier
from transformerbench.data.conventions import Conventions
from transformerbench.data.examples import Text, cells_of
from transformerbench.engines.base import Engine, Options, using_threads
from transformerbench.engines.checks.agreement import check_finite
from transformerbench.engines.traits import DTYPES, ENGINE_TRAITS, Attention, OutputKind
from transformerbench.errors import (
    UnsupportedModelError,
    UserError,
    check_count,
    first_line,
    is_out_of_memory,
    suggest,
)
from transformerbench.measure.device import lacking
from transformerbench.models.batcher import Batcher, HasBatchSize
from transformerbench.models.given_rows import checked_texts
from transformerbench.models.model_files import ModelFiles
from transformerbench.models.text_model import HowToRun, TextModel
from transformerbench.study.models import ModelSettings
from transformerbench.study.pins import pin_model
from transformerbench.tasks.kinds import TASKS

__all__ = ["Batcher", "Runner", "UnsupportedModelError", "UserError"]

Given = Text | Mapping[str, Any]

CHOICES = {
    "task": get_args(OutputKind),
    "engine": ("auto", *ENGINE_TRAITS),
    "dtype": DTYPES,
    "attention": get_args(Attention),
    "weights": ("pretrained", "random"),
}
QUIET_SECONDS = 2  # before progress is shown


@contextmanager
def _keeping_seeds() -> Iterator[None]:
    """Loading seeds the host's generators, and those are the caller's."""
    python, numpy = random.getstate(), np.random.get_state()
    try:
        with torch.random.fork_rng(devices=[]):
            yield
    finally:
        random.setstate(python)
        np.random.set_state(numpy)


@contextmanager
def _progress(total: int | None) -> Iterator[Callable[[float], object]]:
    if total == 1:  # a bar would add a tenth to a small model's time
        yield int
        return
    with tqdm(total=total, unit=" texts", delay=QUIET_SECONDS, disable=None) as progress:
        yield progress.update


class _Source(NamedTuple):
    """All that a `Runner` is loaded from, and so what its pickle holds."""

    name: str
    files: ModelFiles
    saved: SavedClassifier | None
    task: str
    follows_recipe: bool
    how: HowToRun  # without a device, it takes the best of the machine that loads it


def _fetch_checkpoint(settings: ModelSettings, task: str) -> tuple[Path, bool]:
    """Its folder, and whether the task follows its recipe."""
    pin = pin_model(settings, {}).for_output(task)
    if warning := pin.recipe_warning(task):
        warnings.warn(f"{settings.source} {warning}", stacklevel=3)
    return pin.fetch(weights=True), pin.follows_recipe


def _on_this_machine(how: HowToRun) -> HowToRun:
    device = how.device or ("cuda" if torch.cuda.is_available() else "cpu")
    try:
        torch.zeros(1, device=device)
    except (RuntimeError, AssertionError, ImportError) as error:
        raise UserError(f"device: torch cannot use {device!r} here. {first_line(error)}") from error
    if how.options.dtype == "tf32" and (lack := lacking(torch.device(device).type, "tf32")):
        raise UnsupportedModelError(lack)
    cores, threads = int(joblib.cpu_count()), how.options.threads  # it knows a container's quota
    threads = threads if (threads or torch.get_num_threads()) <= cores else cores
    return replace(how, device=device, options=replace(how.options, threads=threads))


def _open(source: _Source) -> Model:
    folder, how = source.files.folder, _on_this_machine(source.how)
    try:
        with _keeping_seeds(), using_threads(how.options.threads):
            if source.saved:
                return open_saved(folder, source.saved, how, source.task)
            recipe = read_recipe(folder) if source.follows_recipe else NO_RECIPE
            return TextModel(folder, source.task, recipe, how)
    except (UserError, UnsupportedModelError):
        raise
    except Exception as error:  # each library has its own errors for a damaged file
        if is_out_of_memory(error):
            raise
        raise UserError(
            f"{source.name} cannot be loaded ({type(error).__name__}: {first_line(error)}). If "
            "one of its files is missing or damaged, copy or download it again."
        ) from error


def _plain_classifier(model: object) -> SavedClassifier:
    """For a checkpoint with a head, whose confidence and thresholds have not been tuned."""
    assert isinstance(model, TextModel)
    config = model.engine.model.config
    labels = [str(name) for _, name in sorted((config.id2label or {}).items())]
    kinds = {task.problem_type: kind for kind, task in TASKS.items()}
    kind = kinds.get(str(config.problem_type), "class")
    kind = "number" if len(labels) == 1 and kind == "class" else kind
    return SavedClassifier(method="", label_kind=kind, labels=labels)


class Runner(HasBatchSize):
    """A loaded model. Call it with texts, from one thread at a time."""

    def __init__(
        self,
        model: str | Path,
        *,
        task: str | None = None,
        engine: str = "auto",
        dtype: str = "fp32",
        attention: str = "sdpa",
        batch_size: int | None = None,
        max_length: int | None = None,
        device: str | None = None,
        threads: int | None = None,
        revision: str | None = None,
        weights: str = "pretrained",
        trust_remote_code: bool = False,
    ) -> None:
        folder = Path(os.path.expanduser(model))  # noqa: PTH111
        saved = saved_classifier(folder) if str(model).strip() else None
        task = ("classification" if saved else "representations") if task is None else task
        chosen = dict(zip(CHOICES, (task, engine, dtype, attention, weights), strict=True))
        for name, value in chosen.items():
            if value not in CHOICES[name]:
                raise UserError(
                    f"{name}: {value!r} is not a choice. {suggest(str(value), CHOICES[name])}"
                )
        counts = {"batch_size": batch_size, "max_length": max_length, "threads": threads}
        for name, count in counts.items():
            if count is not None:
                check_count(name, count)
        if not isinstance(trust_remote_code, bool):
            raise UserError(f"trust_remote_code: {trust_remote_code!r} is neither True nor False.")
        if not str(model).strip():
            raise UserError("Name a model: a hub id, or a folder.")
        how = HowToRun(
            device or "",
            [] if engine == "auto" else [engine],
            batch_size,
            int(max_length) if max_length else None,
            Options(dtype, attention, threads),
            trust_remote_code,
            weights == "random",
        )
        _on_this_machine(how)  # a wrong device need not wait for a download
        follows_recipe = False
        if not saved:
            named = {"source": str(model), "revision": revision, "weights": weights}
            settings = ModelSettings.model_validate(named | {"trust_remote_code": how.remote_code})
            folder, follows_recipe = _fetch_checkpoint(settings, task)
        files = ModelFiles(folder, saved.sha256 if saved else ())
        self._load(_Source(str(model), files, saved, task, follows_recipe, how))

    def __getstate__(self) -> tuple[_Source, float | None]:
        return self._source, self.threshold

    def __setstate__(self, state: tuple[_Source, float | None]) -> None:
        self._load(state[0])
        self.threshold = state[1]

    def _load(self, source: _Source) -> None:
        saved, classifies = source.saved, source.task == "classification"
        self._source, self._model = source, _open(source)
        self.engine = self._model.engine_name or (saved.method if saved else "")
        self.batch_size = self._model.batch_size or source.how.batch_size or Engine.usual_batch_size
        self._dtype = source.how.options.dtype
        self._needs_pairs = bool(classifies and saved and saved.columns.text_pair)
        self._clean = saved.cleaner() if saved else None
        self._reader = saved.columns.reader() if saved and classifies else None
        self._classifier = (saved or _plain_classifier(self._model)) if classifies else None
        familiar = saved if classifies else None
        self._familiarity = open_familiarity(source.files.folder, familiar) if familiar else None
        self.labels = self._classifier.labels if self._classifier else None
        self.label_kind = self._classifier.label_kind if self._classifier else None
        self.threshold = self._classifier.threshold if self._classifier else None

    def __call__(
        self, texts: Iterable[Given], *, prompt_name: str | None = None
    ) -> NDArray[np.float32]:
        """One row for each text or pair of texts, in their order: its vector, or its logits."""
        with self._reading(texts) as (cleaned, tick):
            outputs = self._model(cleaned, prompt_name, tick)
        check_finite(outputs, self._dtype)
        return outputs

    @contextmanager
    def _reading(
        self, texts: Iterable[Given], needs_words: bool = False
    ) -> Iterator[tuple[Iterable[Text], Callable[[float], object]]]:
        """The texts as the model takes them, and what it tells of its progress."""
        if isinstance(texts, str) or not isinstance(texts, Iterable):
            raise UserError("Give a list of texts, also where there is only one.")
        # Going through a table would give its columns' names.
        if is_table := hasattr(texts, "columns"):
            texts = self._rows_of(texts)
        if isinstance(texts, Collection):  # so that a bad text at the end costs no hours
            for _ in checked_texts(texts, self._reader, self._needs_pairs, needs_words):
                pass
        checked = checked_texts(texts, self._reader, self._needs_pairs, needs_words)
        if is_table and self._reader and self._reader.features:
            rows = list(checked)
            checked = map(Conventions(map(cells_of, rows)), rows)
        cleaned = map(self._clean, checked) if self._clean else checked
        with _progress(len(texts) if isinstance(texts, Sized) else None) as tick:
            yield cleaned, tick

    def _rows_of(self, table: Any) -> list[dict[Any, Any]]:
        if not self._reader:
            raise UserError("Give one column of the table, or pairs as zip(table.a, table.b).")
        names = [name for name in table.columns if name in self._reader.columns]
        names = names if len(names) == len(self._reader.columns) else list(table.columns)
        rows = zip(*(table[name] for name in names), strict=True)
        return [dict(zip(names, row, strict=True)) for row in rows]

    def predict(self, texts: Iterable[Given]) -> list[Any]:
        """For each text: its `label` with its `confidence`, a list of labels, or a number."""
        classifier, assessed = self.assess(texts)
        return classifier.predictions(assessed)

    def assess(self, texts: Iterable[Given]) -> tuple[SavedClassifier, Assessed]:
        """For the commands, which take more from one pass than `predict` gives. It may change."""
        if not self._classifier:
            raise UserError("This Runner gives vectors. For labels, pass task='classification'.")
        if self.label_kind == "number" and self._classifier.labels[1:]:
            raise UserError("This model gives several scores. Call the Runner itself to get them.")
        with self._reading(texts, needs_words=True) as (cleaned, tick):
            assessed = assess(self._model, self._familiarity, cleaned, tick)
        check_finite(assessed.outputs, self._dtype)
        return self._classifier, assessed
