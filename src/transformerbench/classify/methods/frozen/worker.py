"""Embedding rows with one encoder, or saving it with its head, in a process of its own."""

import math
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
import torch

from transformerbench.checkpoints.config import load_config
from transformerbench.checkpoints.loading import load_encoder
from transformerbench.checkpoints.pooling import load_projection
from transformerbench.checkpoints.recipe import Recipe
from transformerbench.checkpoints.sizes import size_of
from transformerbench.checkpoints.tokenizer import Tokenizer
from transformerbench.classify.heads import Tick, apart
from transformerbench.classify.latency import latency_ms
from transformerbench.classify.methods.frozen.method import PAIR_HEAD_FILE
from transformerbench.classify.methods.frozen.vectors import (
    MOST_TOKENS,
    Embedded,
    EmbeddingCost,
    Encoder,
    Request,
)
from transformerbench.classify.sentence_folder import for_classifying, save_with_head
from transformerbench.classify.weights import write_arrays
from transformerbench.data.examples import parts
from transformerbench.engines.base import Options
from transformerbench.engines.checks.agreement import cosines
from transformerbench.engines.native.bert_style import MODULES
from transformerbench.engines.traits import ENGINE_TRAITS
from transformerbench.errors import UnsupportedModelError
from transformerbench.measure.device import Device, lacking
from transformerbench.models.text_model import HowToRun, TextModel
from transformerbench.tasks.solvers import Array, LinearHead

LOWER_PRECISION = {"cpu": "int8", "cuda": "fp16"}
FEWEST_PARAMETERS = 2e6  # in its layers; a smaller model gains nothing from a lower precision
# The texts on which a lower precision is tried, and the least cosine that it must have to fp32.
TRIED_TEXTS, TRIED_CHARACTERS, LEAST_AGREEMENT = 24, 200, 0.98
COUNTED_ROWS = 300  # that show how many rows are truncated

_opened: list[TextModel] = []  # a kept worker runs one encoder


def recipe_of(encoder: Encoder) -> Recipe:
    folder, remote_code = encoder.folder, encoder.pin.remote_code
    recipe = for_classifying(encoder.pin.recipe(folder), folder, remote_code)
    config = load_config(folder, remote_code)
    depth = (
        config.num_hidden_layers if encoder.middle_layers and config.model_type in MODULES else 0
    )
    middle = tuple(sorted({depth // 3, 2 * depth // 3} - {0}))
    return replace(
        recipe, middle_layers=middle, most_tokens=None if encoder.max_length else MOST_TOKENS
    )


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


def _open_as_asked(request: Request, measured: EmbeddingCost, device: Device) -> TextModel:
    encoder, kind = request.encoder, request.encoder.target.device
    if encoder.dtype != "auto":
        measured.dtype = encoder.dtype
        return open_encoder(encoder, [*filter(None, [encoder.engine])], Options(encoder.dtype))
    exact, dtype = open_encoder(encoder), LOWER_PRECISION.get(kind)
    if not dtype or lacking(kind, dtype) or size_of(encoder.pin).layers < FEWEST_PARAMETERS:
        return exact
    if kind == "cpu" and not ENGINE_TRAITS[exact.engine_name].own_kernels:
        return exact  # torch's own int8 is far less accurate
    texts = list(dict.fromkeys(t[:TRIED_CHARACTERS] for t in apart(request.texts)))[:TRIED_TEXTS]
    with suppress(UnsupportedModelError):
        lower = open_encoder(encoder, [exact.engine_name], Options(dtype))
        (ours, seconds), (theirs, exact_seconds) = (
            device.timer.once(partial(each, texts)) for each in (lower, exact)
        )
        if np.isfinite(ours).all():
            measured.agreement = _agreement(ours, theirs, exact.vector_width)
        if (measured.agreement or 0) >= LEAST_AGREEMENT:
            measured.dtype, measured.speedup = dtype, exact_seconds / seconds
            return lower
    return exact


def _agreement(ours: Array, theirs: Array, width: int) -> float:
    """Of how the texts differ from their mean, which is all that a head goes by."""
    mean = theirs.mean(0)
    layers = zip(*(np.hsplit(each - mean, [width]) for each in (ours, theirs)), strict=True)
    return min(float(cosines(one, other).mean()) for one, other in layers if one.size)


def embed(request: Request) -> Embedded:
    encoder, texts, measured = request.encoder, request.texts, request.measured.model_copy()
    device, done = Device(encoder.target.device, encoder.target.threads), 0.0
    if not _opened:
        model, measured.loading_seconds = device.timer.once(
            partial(_open_as_asked, request, measured, device)
        )
        _opened.append(model)
    model, count = _opened[0], len(parts(texts[0]))

    def tick(rows: float) -> None:
        nonlocal done
        done += rows / count
        counts = f"{done:,.0f} of {len(texts):,}"
        request.progress.tick(request.fraction, f"embedding with {request.name}, {counts} rows")

    read = _truncating if encoder.max_length else _in_pieces
    (vectors, starts), seconds = device.timer.once(partial(read, model, request, measured, tick))
    if not np.isfinite(vectors).all():
        raise UnsupportedModelError("its vectors are not finite")
    measured.rows += len(texts)
    measured.seconds += seconds
    if encoder.max_length:
        measured.truncated_rows += round(len(texts) * _truncated_share(model, request))
    if measured.latency_ms is None:
        measured.latency_ms = latency_ms(lambda one: model(apart(one)), texts, device.timer)
    peaks = filter(None, [measured.peak_mib, device.peak_mib()])
    measured.engine, measured.peak_mib = model.engine_name, max(peaks, default=None)
    measured.width, measured.middle_layers = (
        model.vector_width,
        model.tokenizer.recipe.middle_layers,
    )
    measured.limit = model.tokenizer.limit_with(encoder.max_length)
    if ENGINE_TRAITS[model.engine_name].own_kernels:
        measured.packs = model.engine.model.is_backend_compatible()
    return Embedded(vectors.reshape(len(texts), -1), starts, measured)


def _truncating(
    model: TextModel, request: Request, measured: EmbeddingCost, tick: Tick
) -> tuple[Array, dict[int, Array]]:
    return model(apart(request.texts), tick=tick), {}


def _in_pieces(
    model: TextModel, request: Request, measured: EmbeddingCost, tick: Tick
) -> tuple[Array, dict[int, Array]]:
    """It also counts the long texts, and gives their vectors up to the limit."""
    pieces, vectors = model.in_pieces(apart(request.texts), None, tick)
    rows, width, starts = len(request.texts), model.vector_width, {}
    is_long = np.greater(pieces.counts, 1).reshape(rows, -1)
    measured.long_rows += int(is_long.any(1).sum())
    measured.truncated_rows += int(np.reshape(pieces.are_truncated, (rows, -1)).any(1).sum())
    measured.tokens += sum(pieces.lengths)
    measured.tokens_within_limit += int(pieces.within_limit @ np.array(pieces.lengths))
    if is_long.shape[1] == 1 and is_long.any():
        truncated = pieces.joined(vectors[:, :width], width, pieces.within_limit)
        starts = {place: truncated[place] for place in np.flatnonzero(is_long).tolist()}
    return pieces.joined(vectors, width), starts


def _truncated_share(model: TextModel, request: Request) -> float:
    tokenizer, texts = model.tokenizer, request.texts[:COUNTED_ROWS]
    each, limit = apart(texts), tokenizer.limit_with(request.encoder.max_length)
    lengths = tokenizer.untruncated_lengths(each, tokenizer.encode(each))
    return float(np.mean(np.reshape(lengths, (len(texts), -1)).max(1) > (limit or math.inf)))


def save(encoder: Encoder, head: LinearHead | None, paired: bool, folder: Path) -> None:
    pin, recipe = encoder.pin, recipe_of(encoder)
    weights = pin.random_weights, encoder.target.seed, "cpu"
    projection = load_projection(recipe, *weights)
    assert projection
    arrays = head._asdict() if head else {}
    save_with_head(
        folder,
        load_encoder(encoder.folder, *weights, pin.remote_code),
        Tokenizer(encoder.folder, pin.remote_code, recipe),
        projection,
        None if paired else {name: torch.from_numpy(a) for name, a in arrays.items()},
        encoder.max_length,
    )
    if paired and arrays:
        write_arrays(folder / PAIR_HEAD_FILE, arrays)
