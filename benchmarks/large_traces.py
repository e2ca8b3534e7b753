"""The time and peak memory of `transformerbench trace` on traces of 200 MB.

    python benchmarks/large_traces.py

It makes three: one laid out as the profiler writes it, one of bare kernels and one of bare
operators. The last two pack the most events into their size, which costs the most memory. Each
result is checked against its known busy time. Exits with 1 if a peak reaches 2 GiB.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

MOST_MIB = 2048
START = 1_700_000_000_000
BUSY_US = 4  # in each repeat


def span(category: str, name: str, start: int, length: int, **args: object) -> dict[str, object]:
    place = {"pid": 1, "tid": 7 if category == "kernel" else 1, "ts": start + 0.125, "dur": length}
    return {"ph": "X", "cat": category, "name": name, **place, "args": args}


def as_written(number: int, start: int) -> list[dict[str, object]]:
    shapes = [[768], [1 + number % 5000, 768], [768, 768]]
    inputs = {"Input Dims": shapes, "Input type": ["float"] * 3, "External id": number}
    return [
        span("python_function", "nn.Module: BertAttention_0", start, 9),
        span("cpu_op", "aten::linear", start + 1, 7, **inputs),
        span("cpu_op", "aten::addmm", start + 2, 5, **inputs),
        span("cuda_runtime", "cudaLaunchKernel", start + 3, 2, correlation=number),
        span("kernel", "ampere_sgemm_128x64_tn", start + 5, BUSY_US, correlation=number),
    ]


def bare_kernels(number: int, start: int) -> list[dict[str, object]]:
    return [
        span("cuda_runtime", "l", start, 2, correlation=number),
        span("kernel", "k", start + 5, BUSY_US, correlation=number),
    ]


def bare_operators(_: int, start: int) -> list[dict[str, object]]:
    return [span("cpu_op", "a", start, BUSY_US), span("cpu_op", "b", start + 1, 2)]


def write(path: Path, events: Callable[[int, int], list[dict[str, object]]], size: float) -> int:
    separators = (", ", ": ") if events is as_written else (",", ":")
    repeats = 0
    with path.open("w") as file:
        file.write('{"traceEvents": [')
        while size > 0:
            text = json.dumps(events(repeats, START + 10 * repeats), separators=separators)[1:-1]
            size -= file.write(f",{text}" if repeats else text)
            repeats += 1
        file.write("]}")
    return repeats


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--megabytes", type=float, default=200)
    size, peaks = parser.parse_args().megabytes * 1e6, []
    for events in (as_written, bare_kernels, bare_operators):
        with tempfile.TemporaryDirectory() as folder:
            trace = Path(folder, "trace.json")
            repeats = write(trace, events, size)
            command = [Path(sys.executable).with_name("transformerbench"), "trace", trace, "--json"]
            start = time.perf_counter()
            process = subprocess.Popen(command, stdout=subprocess.PIPE)
            found = json.load(process.stdout)
            usage = os.wait4(process.pid, 0)[2]
        seconds = time.perf_counter() - start
        peaks.append(usage.ru_maxrss / (2**20 if sys.platform == "darwin" else 2**10))
        count = repeats * len(events(0, 0))
        print(f"{events.__name__}: {count:,} events, {seconds:.1f} s, {peaks[-1]:,.0f} MiB")
        busy_ms = next(row["ms"] for row in found["breakdown"] if row["name"] == "busy")
        if abs(busy_ms * 1000 / (repeats * BUSY_US) - 1) > 1e-9:
            sys.exit(f"Its busy time of {busy_ms} ms is wrong.")
    if max(peaks) >= MOST_MIB:
        sys.exit(f"The target of {MOST_MIB:,} MiB is missed.")


if __name__ == "__main__":
    main()
