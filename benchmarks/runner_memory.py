"""The memory that `Runner` needs for 200,000 news articles, beyond the model and its output.

    python benchmarks/runner_memory.py fake_news_filipino.csv:article

The table's articles are repeated, each time under a new number, and come from a generator. The
default model is small, so that the run takes minutes. Exits with 1 over 300 MiB, or if the last
rows differ from a call on those articles alone. It reads /proc, and so needs Linux.
"""

import argparse
import re
import sys
import time
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from transformerbench.api import Runner
from transformerbench.data.preparing import read_examples
from transformerbench.data.reading import ReadOptions
from transformerbench.engines.checks.agreement import disagreement

MOST_MIB = 300
MIB = 2**20
CHECKED_ROWS = 8


def resident_mib(field: str) -> float:
    (kib,) = re.findall(rf"{field}:\s+(\d+)", Path("/proc/self/status").read_text())
    return int(kib) / 1024


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("table", help="a file and its column of articles, as FILE:COLUMN")
    parser.add_argument("--model", default="google/bert_uncased_L-2_H-128_A-2")
    parser.add_argument("--rows", type=int, default=200_000)
    given = parser.parse_args()
    path, _, column = given.table.rpartition(":")
    distinct = read_examples(Path(path), ReadOptions(text=[column]))[0].texts

    def articles(first: int = 0) -> Iterator[str]:
        return (f"{row} {distinct[row % len(distinct)]}" for row in range(first, given.rows))

    text_mib = sum(len(article.encode()) for article in articles()) / MIB
    run = Runner(given.model, task="embeddings", device="cpu")
    loaded = resident_mib("VmRSS")
    Path("/proc/self/clear_refs").write_text("5")  # so that the peak starts again from here
    start = time.perf_counter()
    outputs = run(articles())
    seconds, peak = time.perf_counter() - start, resident_mib("VmHWM")
    extra = peak - loaded - outputs.nbytes / MIB

    print(f"{given.model}, {run.engine}: {len(outputs):,} articles of {text_mib:.0f} MiB in all")
    print(f"{seconds:.0f} s; loaded {loaded:.0f} MiB, output {outputs.nbytes / MIB:.0f} MiB")
    print(f"peak {peak:.0f} MiB, which is {extra:.0f} MiB more than those two")
    last = np.concatenate([run([article]) for article in articles(given.rows - CHECKED_ROWS)])
    if wrong := disagreement(outputs[-CHECKED_ROWS:], last):
        sys.exit(f"The last rows are wrong: {wrong}.")
    sys.exit(f"That is over {MOST_MIB} MiB." if extra > MOST_MIB else 0)


if __name__ == "__main__":
    main()
