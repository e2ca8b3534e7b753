"""`packed` against sentence-transformers on a GPU in fp16, from texts to mean hidden states.

Both run BERT-base with the same random weights, each at its own best batch size, and take turns.
Exits with 1 if their outputs differ or a target is missed. On the CPU it is a rehearsal, in fp32
and on a few rows, and sets no target.
"""

import argparse
import statistics
import sys
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
import torch
import transformers
from sentence_transformers import SentenceTransformer

from inputs import reviews, save_model
from transformerbench.api import Runner
from transformerbench.measure.statistics import paired_speedup
from transformerbench.measure.timer import Timer
from transformerbench.models.agreement import disagreement

OURS, THEIRS = "packed", "sentence-transformers"
# The rows on a GPU, the sentences in a median row, and the least speed-up. Within 5% is a tie.
TEXTS = {"short": (8192, 1.5, 1.3), "long": (1024, 40, 0.95)}
BATCH_SIZES = {"cuda": [32, 64, 128, 256, 512, 1024], "cpu": [2, 4]}
REHEARSAL_ROWS = 4
ROUNDS = 7
TOLERANCE = 0.02  # rounding in fp16 stays well under this, and a wrong mask goes far over

Embed = Callable[[list[str], int], np.ndarray]


def load_engines(folder: Path, device: str) -> dict[str, Embed]:
    runner = Runner(
        folder, engine=OURS, dtype="fp16" if device == "cuda" else "fp32", device=device
    )
    peer = SentenceTransformer(str(folder), device=device)
    if device == "cuda":
        peer.half()

    def ours(texts: list[str], size: int) -> np.ndarray:
        runner._model.engine.batch_size = size
        return runner(texts)

    return {OURS: ours, THEIRS: lambda texts, size: peer.encode(texts, batch_size=size)}


def at_best_batch_size(embed: Embed, texts: list[str], device: str, timer: Timer) -> partial:
    seconds = {}
    for size in BATCH_SIZES[device]:
        try:  # the first pass warms up
            seconds[size] = min(timer.once(partial(embed, texts, size))[1] for _ in range(2))
        except torch.OutOfMemoryError:
            break
    return partial(embed, texts, min(seconds, key=seconds.__getitem__))


def speedup(embeds: dict[str, Embed], texts: list[str], device: str) -> float:
    timer = Timer(getattr(torch, device).synchronize)
    passes = {name: at_best_batch_size(e, texts, device, timer) for name, e in embeds.items()}
    if wrong := disagreement(passes[OURS](), passes[THEIRS](), TOLERANCE):
        sys.exit(f"The two give different outputs: {wrong.replace('plain fp32 model', 'peer')}.")
    times: dict[str, list[float]] = {name: [] for name in passes}
    for turn in range(ROUNDS):
        rounds = timer.in_turns(list(passes.values()), first=turn, enough=0)
        for name, seconds in zip(passes, rounds, strict=True):
            times[name] += seconds
    for name, work in passes.items():
        throughput = len(texts) / statistics.median(times[name])
        print(f"  {name}: {throughput:,.1f} rows/s at batch {work.args[1]}")
    gain, low, high = paired_speedup(times[OURS], times[THEIRS])
    print(f"  {OURS} is {gain:.2f} times as fast ({low:.2f} to {high:.2f})")
    return gain


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="cuda", choices=list(BATCH_SIZES))
    parser.add_argument("--tiny", action="store_true", help="two narrow layers")
    given, missed = parser.parse_args(), []
    on_gpu = given.device == "cuda"
    print("Random weights, on", f"the {torch.cuda.get_device_name()}" if on_gpu else "the CPU")
    with tempfile.TemporaryDirectory() as name:
        config = save_model(Path(name), "bert", given.tiny)
        transformers.set_seed(0)
        transformers.AutoModel.from_config(config).save_pretrained(name)
        embeds = load_engines(Path(name), given.device)
        for kind, (rows, sentences, target) in TEXTS.items():
            texts = [text for text, _ in reviews(rows if on_gpu else REHEARSAL_ROWS, sentences)]
            words = statistics.fmean(len(text.split()) for text in texts)
            print(f"{len(texts):,} {kind} texts, of {words:.0f} words on average:")
            if speedup(embeds, texts, given.device) < target and on_gpu:
                missed.append(f"{target} times on {kind} texts")
    if missed:
        sys.exit(f"Missed: {' and '.join(missed)}.")


if __name__ == "__main__":
    main()
