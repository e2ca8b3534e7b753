"""Embedding rows with one encoder, or saving it with its head, in a fresh process."""

import math
from collections.abc import Sequence
from functools import partial
from pathlib import Path

import numpy as np
import torch

from transformerbench.checkpoints.loading import load_encoder
from transformerbench.checkpoints.pooling import load_projection
from transformerbench.checkpoints.recipe import NO_RECIPE, Recipe, read_recipe
from transformerbench.checkpoints.tokenizer import Tokenizer
from transformerbench.classify.latency import latency_ms
from transformerbench.classify.methods.frozen.model import HEAD_FILE, apart, embed_apart
from transformerbench.classify.methods.frozen.vectors import EmbeddingCost, Encoder, Request
from transformerbench.classify.sentence_folder import for_classifying, save_with_head
from transformerbench.classify.weights import write_arrays
from transformerbench.data.examples import Text
from transformerbench.engines.base import Options
from transformerbench.engines.traits import ENGINE_TRAITS
from transformerbench.errors import UnsupportedModelError
from transformerbench.measure.device import Device
from transformerbench.models.text_model import HowToRun, TextModel
from transformerbench.tasks.solvers import Array, LinearHead

TRIAL_ROWS = 32  # that show whether an encoder is too slow
COUNTED_ROWS = 300  # that show the rows' lengths


def recipe_of(encoder: Encoder) -> Recipe:
    recipe = read_recipe(encoder.folder) if encoder.pin.follows_recipe else NO_RECIPE
    return for_classifying(recipe, encoder.folder, encoder.pin.remote_code)


def open_encoder(
    encoder: Encoder, engines: Sequence[str] = (), options: Options = Options()
) -> TextModel:
    how = HowToRun(
        encoder.target.device,
        engines,
        max_length=encoder.max_length,
        options=options,
        remote_code=encoder.pin.remote_code,
        random_weights=encoder.pin.random_weights,
        seed=encoder.target.seed,
    )
    return TextModel(encoder.folder, "embeddings", recipe_of(encoder), how)


def embed(request: Request) -> tuple[Array, EmbeddingCost]:
    """The vectors of all the texts or, if it is too slow, of the first."""
    encoder, texts, measured = request.encoder, request.texts, request.measured.model_copy()
    device = Device(encoder.target.device, encoder.target.threads)
    if precision := encoder.precision:
        model = open_encoder(encoder, [precision.engine], Options(precision.dtype))
    else:
        model = open_encoder(encoder)
    before, outputs, done = measured.rows, [], 0.0

    def tick(rows: float) -> None:
        nonlocal done
        done += rows
        counts = f"{done:,.0f} of {len(texts):,}"
        request.progress.tick(request.fraction, f"embedding with {request.name}, {counts} rows")

    has_trial = not before and math.isfinite(request.slowest_row_seconds)
    for part in filter(None, [texts[:TRIAL_ROWS], texts[TRIAL_ROWS:]] if has_trial else [texts]):
        vectors, seconds = device.timer.once(partial(embed_apart, model, part, tick))
        outputs.append(vectors)
        measured.rows += len(part)
        measured.seconds += seconds
        measured.row_seconds = measured.seconds / measured.rows
        if measured.rows == TRIAL_ROWS and has_trial:
            # One batch has far more padding than many, and its rows may be unusually long.
            usual, tried = (_row_positions(model, t, encoder) for t in (texts[:COUNTED_ROWS], part))
            measured.row_seconds *= usual / tried
            if measured.row_seconds > request.slowest_row_seconds:
                break
    if not all(np.isfinite(vectors).all() for vectors in outputs):
        raise UnsupportedModelError("its vectors are not finite")
    if measured.latency_ms is None:
        measured.latency_ms = latency_ms(partial(embed_apart, model), texts, device.timer)
        measured.truncated_share = _truncated_share(model, texts[:COUNTED_ROWS], encoder.max_length)
    peaks = filter(None, [measured.peak_mib, device.peak_mib()])
    measured.engine, measured.peak_mib = model.engine_name, max(peaks, default=None)
    if ENGINE_TRAITS[model.engine_name].own_kernels:
        measured.packs = model.engine.model.is_backend_compatible()
    return np.concatenate(outputs), measured


def save(encoder: Encoder, head: LinearHead, paired: bool, folder: Path) -> None:
    pin, recipe = encoder.pin, recipe_of(encoder)
    weights = pin.random_weights, encoder.target.seed, "cpu"
    projection = load_projection(recipe, *weights)
    assert projection
    save_with_head(
        folder,
        load_encoder(encoder.folder, *weights, pin.remote_code),
        Tokenizer(encoder.folder, pin.remote_code, recipe),
        projection,
        None if paired else {name: torch.from_numpy(a) for name, a in head._asdict().items()},
        encoder.max_length,
    )
    if paired:
        write_arrays(folder / HEAD_FILE, head._asdict())


def _row_positions(model: TextModel, texts: list[Text], encoder: Encoder) -> float:
    """The tokens and the padding that the engine computes for each of these texts."""
    lengths = model.tokenizer.encode(apart(texts), encoder.max_length).lengths.tolist()
    return model.engine.positions(lengths) / len(texts)


def _truncated_share(model: TextModel, texts: list[Text], max_length: int | None) -> float:
    tokenizer, each = model.tokenizer, apart(texts)
    lengths = np.reshape(
        tokenizer.untruncated_lengths(each, tokenizer.encode(each)), (len(texts), -1)
    )
    return float(np.mean(lengths.max(1) > (tokenizer.limit_with(max_length) or math.inf)))
