"""One serving process. It keeps its `Runner` from one call to the next."""

import statistics
import time
from collections.abc import Callable
from functools import partial
from itertools import cycle, islice
from typing import Any

import numpy as np

from transformerbench.api import Runner
from transformerbench.data.examples import Text, joined
from transformerbench.experiments.serving.records import Setting
from transformerbench.experiments.serving.served import Served
from transformerbench.experiments.serving.traffic import LATE_SHARE, Arrivals, Seconds, send
from transformerbench.measure.host import peak_resident_mib
from transformerbench.measure.timer import Timer
from transformerbench.models.batcher import QUEUE_SIZE
from transformerbench.models.recipe import NO_RECIPE, read_recipe
from transformerbench.models.tokenizing import Tokenizer

FEWEST_TEXTS = 16  # from which the full throughput is estimated
LONE_REQUESTS = 5

_run: Callable[[list[Text]], Any] = list
_texts: list[Text] = []


def load(served: Served, texts: list[Text], threads: int, batch_size: int) -> str:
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


def answer(
    setting: Setting, arrivals: Arrivals, start: float, limit_seconds: float, most_late: float
) -> Seconds:
    texts = [_texts[position] for position in arrivals.texts]
    return send(_run, setting, texts, start + arrivals.seconds, limit_seconds, most_late)


def peak_mib() -> float:
    return peak_resident_mib()


def host_cost(served: Served) -> tuple[list[int], float]:
    """Each text's length in tokens, and the seconds that a request takes without the model."""
    options = served.options
    follows = served.saved or options["task"] != "representations"
    recipe = read_recipe(served.folder) if follows else NO_RECIPE
    tokenizer = Tokenizer(served.folder, options["trust_remote_code"], recipe)
    tokenize = partial(tokenizer.rows, max_length=options.get("max_length"))
    lengths, texts = list(map(len, tokenize(_texts))), list(islice(cycle(_texts), QUEUE_SIZE))
    at_once = np.full(len(texts), time.monotonic())
    return lengths, float(send(tokenize, Setting(batch_size=32), texts, at_once).max()) / len(texts)
