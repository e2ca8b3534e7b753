"""One serving process. It keeps its `Runner` from one call to the next."""

import statistics
import time
from collections.abc import Callable, Iterable
from functools import partial
from itertools import cycle, islice
from typing import Any

import numpy as np

from transformerbench.api import Runner
from transformerbench.checkpoints.recipe import NO_RECIPE, read_recipe
from transformerbench.checkpoints.tokenizer import Tokenizer
from transformerbench.classify.methods.blend.model import members_in
from transformerbench.classify.registry import METHODS
from transformerbench.classify.saved import SavedClassifier, saved_classifier
from transformerbench.data.examples import Text, joined, parts
from transformerbench.experiments.serving.records import Setting
from transformerbench.experiments.serving.served import ServedModel
from transformerbench.experiments.serving.traffic import LATE_SHARE, Seconds, send
from transformerbench.measure.host import peak_resident_mib
from transformerbench.measure.timer import Timer
from transformerbench.models.batcher import QUEUE_SIZE

FEWEST_TEXTS = 16  # from which the full throughput is estimated
LONE_REQUESTS = 5

_run: Callable[[list[Text]], Any] = list
_texts: list[Text] = []


def load(served: ServedModel, texts: list[Text], threads: int, batch_size: int) -> str:
    """Returns the engine's name."""
    global _run, _texts
    runner = Runner(served.folder, **served.options, threads=threads, batch_size=batch_size)
    _run, _texts = runner.predict if served.saved else runner, texts
    _run(texts[:2])
    return runner.engine


def unloaded_p99_ms() -> float:
    """The time of one text at the 99th percentile of length, with nothing else to do."""
    by_length = sorted(_texts, key=lambda text: len(joined(text)))
    text = by_length[int((1 - LATE_SHARE) * (len(by_length) - 1))]
    times = (Timer().once(partial(_run, [text]))[1] for _ in range(LONE_REQUESTS))
    return 1e3 * statistics.median(times)


def full_throughput(batch_size: int, seconds: float) -> float:
    """Texts a second, in full batches without a pause. The first batch warms up."""
    texts, done = cycle(_texts), 0
    _run(list(islice(texts, batch_size)))
    start = time.perf_counter()
    while done < FEWEST_TEXTS or time.perf_counter() - start < seconds:
        done += len(_run(list(islice(texts, batch_size))))
    return done / (time.perf_counter() - start)


def answer(setting: Setting, positions: Iterable[int], due: Seconds, *limits: float) -> Seconds:
    """`limits` are those of `send`."""
    return send(_run, setting, [_texts[position] for position in positions], due, *limits)


def peak_mib() -> float:
    return peak_resident_mib()


def host_cost(served: ServedModel) -> tuple[list[int], int, float]:
    """Each text's tokens in a row, a request's rows, and its seconds without the model."""
    options, saved = served.options, saved_classifier(served.folder)
    follows = saved or options["task"] != "representations"
    recipe = read_recipe(served.encoders[0]) if follows else NO_RECIPE
    tokenizer = Tokenizer(served.encoders[0], options["trust_remote_code"], recipe)
    clean = saved.cleaner() if saved and saved.cleaning else None
    rows = _rows_of_pair(served, saved) if saved and saved.columns.text_pair else 1

    def lengths(texts: list[Text]) -> list[int]:
        texts = list(map(clean, texts)) if clean else texts
        given = [part for text in texts for part in parts(text)] if rows > 1 else texts
        found = tokenizer.encode(given, options.get("max_length")).lengths
        return list(found.reshape(-1, rows).mean(1).round().astype(int).tolist())

    own, texts = lengths(_texts), list(islice(cycle(_texts), QUEUE_SIZE))
    at_once = np.full(len(texts), time.monotonic())
    seconds = float(send(lengths, Setting(batch_size=32), texts, at_once).max())
    return own, rows, seconds / len(texts) + served.head_seconds


def _rows_of_pair(served: ServedModel, saved: SavedClassifier) -> int:
    is_blend = served.encoders != [served.folder]
    method = (
        members_in(saved.folder(served.folder), METHODS)[1][0][0]
        if is_blend
        else METHODS[saved.method]
    )
    return method.rows_of_pair
