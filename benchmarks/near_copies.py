"""The time and memory that finding near copies takes, and how many planted copies it finds.

Each size runs in a fresh process, whose peak includes the texts. It exits with 1 if a million rows
take five minutes or 2 GiB.
"""

import multiprocessing
import random
import sys
import time

import numpy as np

from transformerbench.data.near_copies import near_copies
from transformerbench.measure.host import peak_resident_mib

SIZES = (250_000, 1_000_000)
WORDS, VOCABULARY, EVERY = 30, 50_000, 10


def measure(rows: int) -> tuple[float, float, float, int]:
    """Every tenth text is the one before it, with another reference and one other word."""
    draw, letters = random.Random(0), "abcdefghijklmnopqrstuvwxyz"
    vocabulary = ["".join(draw.choices(letters, k=draw.randint(3, 9))) for _ in range(VOCABULARY)]
    zipf, texts, words = np.cumsum(1 / np.arange(1, VOCABULARY + 1)).tolist(), [], []
    for row in range(rows):
        new = draw.choices(vocabulary, cum_weights=zipf, k=1 if row % EVERY == 1 else WORDS)
        words = new + words[len(new) :]
        texts.append(f"{' '.join(words)} (ref {draw.randrange(10**6)})")
    start = time.perf_counter()
    numbers = near_copies(texts)
    seconds, found = time.perf_counter() - start, numbers[::EVERY] == numbers[1::EVERY]
    return seconds, peak_resident_mib(), found.mean(), rows - len(set(numbers)) - found.sum()


def main() -> None:
    for rows in SIZES:
        with multiprocessing.get_context("spawn").Pool(1) as pool:
            seconds, peak, found, others = pool.apply(measure, [rows])
        print(
            f"{rows:,} rows: {seconds:.1f} s and {peak:,.0f} MiB. It found {found:.2%} of the "
            f"copies, and joined {others:,} other rows."
        )
    sys.exit(seconds >= 300 or peak >= 2048)


if __name__ == "__main__":
    main()
