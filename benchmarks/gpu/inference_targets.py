"""The `native` engine against the device's peak, sentence-transformers and `torch.compile`."""

import statistics
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any

import numpy as np
import torch

from rig import TEXTS, Result, Rig, speedups
from transformerbench.api import Runner
from transformerbench.checkpoints.loading import load_encoder
from transformerbench.checkpoints.tokenizer import Tokenizer
from transformerbench.engines.base import Engine, Options
from transformerbench.engines.checks.agreement import cosines
from transformerbench.engines.checks.reference import Reference
from transformerbench.engines.registry import ENGINES
from transformerbench.measure.peaks_worker import probe
from transformerbench.storage.progress import Progress

PEER = "sentence-transformers"
LEAST_PEAK_SHARE, LEAST_COSINE, MOST_REQUEST_MS = 0.45, 0.999, 1.0
LEAST_SPEEDUP = {"short": 3.0, "long": 1.3}  # over the peer
BATCH_SIZES = {"cuda": [32, 64, 128, 256, 512, 1024], "cpu": [2, 4]}
COMPILED_BATCH_SIZE = {"short": 512, "long": 64}  # about as many tokens as `native` takes
CHECKED_ROWS, REQUESTS = 64, 200

Embed = Callable[[list[str], int], np.ndarray]


def useful_flops(config: Any, lengths: Sequence[int]) -> int:
    """Of the matrix multiplications and of attention. Padding counts for nothing."""
    width, wide = config.hidden_size, config.intermediate_size
    by_token, by_pair = 2 * (4 * width * width + 2 * width * wide), 4 * width
    return config.num_hidden_layers * sum(n * by_token + n * n * by_pair for n in lengths)


def _engine(rig: Rig, name: str, batch_size: int | None = None) -> Engine:
    model = load_encoder(rig.bert, False, 0, rig.device.kind)
    return ENGINES[name](model, batch_size, Options(rig.dtype, alone=True))


def _agreement(what: str, output: np.ndarray, expected: np.ndarray) -> Result:
    worst = float(cosines(output, expected).min())
    return Result(f"Lowest cosine, {what}", worst, LEAST_COSINE, is_speed=False)


def against_the_peak(rig: Rig) -> Iterator[Result]:
    """From token ids on the host to vectors on the host."""
    probes = probe(rig.device.kind, torch.get_num_threads(), Progress()).probes
    own = (each for each in probes if (each.quantity, each.dtype) == ("matrix", rig.dtype))
    peak = max(each.amount / min(each.seconds) for each in own)
    print(f"The measured peak in {rig.dtype} is {peak / 1e12:,.3g} TFLOP/s.")
    engine, tokenizer = _engine(rig, "native"), Tokenizer(rig.bert)
    reference = Reference(rig.bert, False, rig.device.kind)
    for kind in TEXTS:
        rows = tokenizer.rows(texts := rig.texts(kind))
        engine.prepare(rows)
        expected = reference.outputs(texts[:CHECKED_ROWS], tokenizer.limit)
        yield _agreement(f"{kind} rows against fp32", engine(rows).numpy()[:CHECKED_ROWS], expected)
        seconds = statistics.median(rig.in_turns({"native": partial(engine, rows)})["native"])
        lengths = list(map(len, rows))
        speed = sum(lengths) / seconds
        print(f"Rows of {statistics.fmean(lengths):.0f} tokens: {speed:,.0f} tokens/s")
        share = useful_flops(engine.model.config, lengths) / seconds / peak
        yield Result(f"Share of the peak, {kind} rows", share, LEAST_PEAK_SHARE)
    yield Result("One request, in ms", _request_ms(rig, engine), most=MOST_REQUEST_MS)


def _request_ms(rig: Rig, engine: Engine) -> float:
    requests = [[row] for row in Tokenizer(rig.bert).rows(rig.texts("short")[:REQUESTS])]
    for request in requests:
        engine.prepare(request)
        engine(request)
    return 1e3 * statistics.median(rig.device.timer.once(partial(engine, r))[1] for r in requests)


def against_sentence_transformers(rig: Rig) -> Iterator[Result]:
    """From texts to vectors. `native` has its default batch size, and the others their best."""
    from sentence_transformers import SentenceTransformer

    runner = partial(Runner, rig.bert, dtype=rig.dtype, device=rig.device.kind)
    native, packed = runner(engine="native"), runner(engine="packed")
    peer = SentenceTransformer(str(rig.bert), device=rig.device.kind)
    if rig.on_gpu:
        peer.half()

    def in_packed(texts: list[str], size: int) -> np.ndarray:
        packed._model.engine.batch_size = size
        return packed(texts)

    for kind, least in LEAST_SPEEDUP.items():
        texts = rig.texts(kind)
        print(f"{len(texts):,} {kind} texts:")
        passes = {
            "native": partial(native, texts),
            "packed": _at_best_batch_size(rig, in_packed, texts),
            PEER: _at_best_batch_size(rig, lambda t, size: peer.encode(t, batch_size=size), texts),
        }
        print(f"  {PEER} is fastest at batch {passes[PEER].args[1]}")
        yield _agreement(f"{kind} texts against {PEER}", passes["native"](), passes[PEER]())
        gain = speedups(rig.in_turns(passes), len(texts), "texts")["native"]
        yield Result(f"Speed-up over {PEER}, {kind} texts", gain, least)


def _at_best_batch_size(rig: Rig, embed: Embed, texts: list[str]) -> partial:
    seconds = {}
    for size in BATCH_SIZES[rig.device.kind]:
        work = partial(embed, texts, size)
        try:  # the first pass warms up
            seconds[size] = min(rig.device.timer.once(work)[1] for _ in range(2))
        except torch.OutOfMemoryError:
            break
    return partial(embed, texts, min(seconds, key=seconds.__getitem__))


def against_torch_compile(rig: Rig) -> Iterator[Result]:
    """The `compiled` engine is the stock model under `torch.compile`, on sorted batches."""
    engines = {name: _engine(rig, name) for name in ("native", "compiled")}
    for kind, size in COMPILED_BATCH_SIZE.items():
        rows, engines["compiled"].batch_size = Tokenizer(rig.bert).rows(rig.texts(kind)), size
        print(f"{len(rows):,} {kind} rows:")
        for engine in engines.values():
            engine.prepare(rows)
        outputs = (engine(rows).numpy() for engine in engines.values())
        yield _agreement(f"{kind} rows against torch.compile", *outputs)
        times = rig.in_turns({name: partial(engine, rows) for name, engine in engines.items()})
        gain = speedups(times, len(rows), "rows")["native"]
        yield Result(f"Speed-up over torch.compile, {kind} rows", gain)
    ours, theirs = (_request_ms(rig, engine) for engine in engines.values())
    yield Result("Speed-up over torch.compile, one request", theirs / ours)
