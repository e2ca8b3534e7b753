"""The probes of a device's peaks, in a fresh process."""

import math
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial

import psutil
import torch

from transformerbench.engines.matmul import FloatLinear, Int8Linear, onednn_is_quicker
from transformerbench.errors import OutOfMemoryError, UnsupportedModelError, is_out_of_memory
from transformerbench.measure.benchmark import raise_if_environment_fault
from transformerbench.measure.device import Device
from transformerbench.measure.host import OtherLoad
from transformerbench.measure.records import MeasuredPeaks, PeakProbe
from transformerbench.storage.progress import Progress
from transformerbench.storage.records import Status

DTYPES = {
    "fp32": torch.float32,
    "tf32": torch.float32,
    "fp16": torch.float16,
    "bf16": torch.bfloat16,
    "int8": torch.int8,
}
MATRIX_SIZES = [128, 256, 512, 1024, 2048, 4096, 8192]
LAYER = (512, 1024, 2048)  # tokens, inputs and outputs
LONG_ENOUGH_SECONDS = 0.03  # a matmul that takes this long is not doubled again
# Each of three tensors is well beyond the cache, which is larger where there are more cores.
STREAM_BYTES = 2**29
FEW_THREADS = 8
SHORTEST_SECONDS = 0.005  # quicker work is repeated, or waiting for the device would count
COPY_BYTES = 2**27
LAUNCHES = 1000
# The probes take turns, so that a slow spell of the machine cannot hold down any one of them.
ROUNDS = 5

Work = Callable[[], object]
Probes = Iterator[tuple[PeakProbe, Work | None]]


def probe(kind: str, threads: int, progress: Progress) -> MeasuredPeaks:
    load, device = OtherLoad(), Device(kind, threads)
    progress.report(0.01, "sizing the probes")
    # These take their memory first, since a matmul can make do with less.
    others = [*_streams(device), *_launches(device), *_copies(device)]
    probes = [pair for dtype in DTYPES for pair in _products(device, dtype)] + others
    works = [(result, _lengthened(result, work, device)) for result, work in probes if work]
    for done in range(ROUNDS):
        progress.report((1 + done) / (1 + ROUNDS), "measuring")
        for result, work in works:
            result.seconds.append(device.timer.once(work)[1])
    return MeasuredPeaks(probes=[result for result, _ in probes], other_cores=load.cores())


def _lengthened(result: PeakProbe, work: Work, device: Device) -> Work:
    work()
    times = math.ceil(SHORTEST_SECONDS / device.timer.once(work)[1])
    result.amount *= times
    return lambda: [work() for _ in range(times)]


def _products(device: Device, dtype: str) -> Probes:
    """The two largest sizes that were worth trying, since either may suit the library better."""
    matrix = partial(PeakProbe, quantity="matrix", dtype=dtype)
    # What a CPU emulates is measured, to show the cost.
    if (device.kind == "cuda" or dtype == "tf32") and (reason := device.lacks(dtype)):
        yield matrix(status="skipped", reason=reason), None
        return
    tried: list[tuple[PeakProbe, Work | None]] = []
    for size in MATRIX_SIZES:
        try:
            work = _product(device, dtype, size)
            work()
            _, seconds = device.timer.once(work)
        except (RuntimeError, TypeError, AttributeError) as error:  # int8's operator is private
            raise_if_environment_fault(error)
            if not tried:
                status: Status = "out_of_memory" if is_out_of_memory(error) else "skipped"
                reason = str(error).splitlines()[0]
                yield matrix(status=status, reason=reason), None
            break
        tried = [*tried[-1:], (matrix(amount=2 * size**3), work)]
        if seconds >= LONG_ENOUGH_SECONDS:
            break
    yield from tried
    if tried and device.kind == "cpu" and (laid_out := _laid_out(dtype)):
        yield matrix(amount=2 * math.prod(LAYER)), laid_out


def _laid_out(dtype: str) -> Work | None:
    """A layer as the packed engine runs it, which can be twice as quick as a plain matmul."""
    tokens, inputs, outputs = LAYER
    activations, weight = (torch.randn(rows, inputs) for rows in (tokens, outputs))
    activations = activations.to(DTYPES[dtype])
    if dtype == "int8":
        with suppress(UnsupportedModelError):
            return partial(Int8Linear(weight, None, None).multiply, activations)
    elif onednn_is_quicker(DTYPES[dtype]):
        return partial(FloatLinear(weight.to(DTYPES[dtype]), None, None), activations)
    return None


def _product(device: Device, dtype: str, size: int) -> Work:
    """Of random values, since a GPU multiplies zeros faster; transposed, as a weight is."""
    values = torch.randn(2, size, size, device=device.kind)
    left, right = ((values * 30).clamp(-127, 127) if dtype == "int8" else values).to(DTYPES[dtype])
    out = torch.empty_like(left, dtype=torch.int32 if dtype == "int8" else left.dtype)
    multiply = torch._int_mm if dtype == "int8" else torch.mm

    def work() -> None:
        device.allow_tf32(dtype == "tf32")
        multiply(left, right.T, out=out)
        device.allow_tf32(False)

    return work


def _streams(device: Device) -> Probes:
    """Bytes read plus bytes written, into memory that is already there."""
    on_gpu = device.kind == "cuda"
    free = torch.cuda.mem_get_info()[0] if on_gpu else psutil.virtual_memory().available
    small = device.kind == "cpu" and torch.get_num_threads() <= FEW_THREADS
    size = STREAM_BYTES // 2 if small or free < 8 * STREAM_BYTES else STREAM_BYTES
    if free < 4 * size:  # smaller tensors would measure the cache
        raise OutOfMemoryError(
            f"Measuring the peaks needs {4 * size // 2**20:,} MiB of free memory."
        )
    first, second, out = torch.ones(3, size // 4, device=device.kind)
    yield PeakProbe(quantity="read", amount=size), first.sum
    yield PeakProbe(quantity="memory", amount=2 * size), partial(out.copy_, first)
    yield PeakProbe(quantity="memory", amount=2 * size), partial(second.mul_, 1.0)
    yield PeakProbe(quantity="memory", amount=3 * size), partial(torch.add, first, second, out=out)


def _launches(device: Device) -> Probes:
    """Operators with next to nothing to do, called from Python as a model calls them."""
    tiny = torch.ones(1, device=device.kind)

    def work() -> None:
        for _ in range(LAUNCHES):
            torch.add(tiny, tiny)

    yield PeakProbe(quantity="launch", amount=LAUNCHES), work


def _copies(device: Device) -> Probes:
    if device.kind == "cpu":
        return
    source = torch.ones(COPY_BYTES // 4, pin_memory=device.kind == "cuda")
    target = torch.empty_like(source, device=device.kind, pin_memory=False)
    yield PeakProbe(quantity="copy", amount=source.nbytes), partial(target.copy_, source)
