"""Traces made by hand, whose answers are known. Times are microseconds, as in the format."""

import gzip
import json
from pathlib import Path

from transformerbench.traces.summary import summarise


def span(category, name, start, length, thread=1, **arguments):
    event = {"ph": "X", "cat": category, "name": name, "pid": 1, "tid": thread}
    return event | {"ts": start, "dur": length, "args": arguments}


def op(name, start, length, *shapes, dtype="float", thread=1, values=(), **arguments):
    if shapes:
        arguments |= {"Input Dims": list(shapes), "Input type": [dtype] * len(shapes)}
        arguments["Concrete Inputs"] = list(values)
    return span("cpu_op", name, start, length, thread, **arguments)


def launch(number, at, start, length, name="k", stream=7, thread=1, **arguments):
    """A call of 1 µs at `at`, and the kernel that it starts."""
    category = "gpu_memcpy" if name.startswith("Memcpy") else "kernel"
    return [
        span("cuda_runtime", "cudaLaunchKernel", at, 1, thread, correlation=number),
        span(category, name, start, length, stream, correlation=number, **arguments) | {"pid": 0},
    ]


def on_gpu(*calls):
    """Operators, each given as (name, microseconds, shapes...), whose kernels leave no gap."""
    events, start = [], 1000
    for number, (name, length, *shapes) in enumerate(calls, 1):
        events += [op(name, 10 * number, 5, *shapes), *launch(number, 10 * number, start, length)]
        start += length
    return events


def save(events, path="trace.json", gpu=None):
    trace = {"deviceProperties": [{"id": 0, "name": gpu}] if gpu else [], "traceEvents": events}
    text = json.dumps(trace, indent=1).encode()
    Path(path).write_bytes(gzip.compress(text) if str(path).endswith(".gz") else text)
    return Path(path)


def traced(events, gpu=None):
    return summarise(save(events, gpu=gpu), "the trace")


def totals(found, key, value="ms"):
    summed = {}
    for line in found.lines:
        summed[getattr(line, key)] = summed.get(getattr(line, key), 0) + getattr(line, value)
    return summed
