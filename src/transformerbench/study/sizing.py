"""The batches and samples of a first study, from a dataset's counts and the device."""

import math
from dataclasses import dataclass

CHARACTERS_PER_TOKEN = 4
LONGEST_ROW = 512
USUAL_MINUTES = 10
PASS_TOKENS_PER_THREAD = 1500  # that a base-sized model gets in a timed pass of such a study
MOST_THREADS = 16  # beyond which one model gains little
AS_THREADS = {"cuda": 200, "mps": 24}
# A batch of long rows is smaller: on a CPU for time, and on an accelerator for memory.
BATCH_TOKENS = {"cpu": 2048, "mps": 4096, "cuda": 8192}
LEAST_BATCH_TOKENS, FEWEST_IN_BATCH = 512, 2
FULL_GPU_TOKENS, FULL_GPU_ROWS = 16_384, 1024  # the largest batch of the native engine


@dataclass(frozen=True)
class Sizes:
    batch_size: int
    inference_rows: int
    training_batch_size: int
    inference_batch_sizes: list[int]


def row_tokens(mean_characters: float) -> float:
    return min(LONGEST_ROW, 2 + mean_characters / CHARACTERS_PER_TOKEN)


def size_study(
    rows: int, mean_characters: float, device: str, threads: int, minutes: float = USUAL_MINUTES
) -> Sizes:
    """`minutes` are those of a study that only times its models."""
    tokens = row_tokens(mean_characters)
    power = AS_THREADS.get(device, min(threads, MOST_THREADS)) * minutes / USUAL_MINUTES
    # Under two batches would be too few, so a short study on a CPU has smaller ones.
    batch_tokens = min(
        BATCH_TOKENS[device], max(LEAST_BATCH_TOKENS, power * PASS_TOKENS_PER_THREAD)
    )
    batch = min(32, max(FEWEST_IN_BATCH, 2 ** int(math.log2(batch_tokens / tokens))))
    timed = max(2, round(power * PASS_TOKENS_PER_THREAD / tokens / batch)) * batch
    # Short rows fill a GPU only by the hundred. The small batch stays, since `padded` must fit.
    filling = min(FULL_GPU_ROWS, 2 ** int(math.log2(FULL_GPU_TOKENS / tokens)))
    batches = {min(size, timed, rows) for size in (batch, filling if device == "cuda" else batch)}
    return Sizes(min(batch, rows), min(timed, rows), min(16, batch), sorted(batches))
