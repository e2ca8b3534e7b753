"""Recording a trace with the PyTorch profiler."""

import gzip
import json
import shutil
import tempfile
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

import torch
from torch.profiler import ProfilerActivity, profile, record_function

from transformerbench.measure.device import Device
from transformerbench.measure.records import MODULE, TRACE_NOTES
from transformerbench.storage.files import replacing

ATTEMPTS = 3
ENOUGH_SECONDS = 4.0


def profiler_activities(device: Device) -> list[ProfilerActivity]:
    if device.kind == "cuda":
        return [ProfilerActivity.CPU, ProfilerActivity.CUDA]
    return [ProfilerActivity.CPU]


def record(
    work: Callable[[], object],
    device: Device,
    model: torch.nn.Module,
    trace: Path,
    parameters: int | None = None,
) -> float:
    """Write the trace of one call of `work`, and give the seconds that the call took.

    A peak is the best of several calls, so this is too, unless the work is long.
    """
    # On a GPU, the first recording also pays for starting CUPTI.
    fewest = 2 if device.kind == "cuda" else 1
    activities = profiler_activities(device)
    with tempfile.TemporaryDirectory() as folder, _naming_modules(model):
        seconds: dict[Path, float] = {}
        for attempt in range(ATTEMPTS):
            plain = Path(folder, f"{attempt}.json")
            with profile(activities=activities, record_shapes=True) as profiler:
                profiler.add_metadata_json(TRACE_NOTES, json.dumps({"parameters": parameters}))
                _, seconds[plain] = device.timer.once(work)
            profiler.export_chrome_trace(str(plain))
            if sum(seconds.values()) >= ENOUGH_SECONDS and len(seconds) >= fewest:
                break
        best = min(seconds, key=seconds.__getitem__)
        with (
            replacing(trace) as scratch,
            best.open("rb") as source,
            gzip.open(scratch, "wb", compresslevel=6) as packed,
        ):
            shutil.copyfileobj(source, packed)
    return seconds[best]


@contextmanager
def _naming_modules(model: torch.nn.Module) -> Iterator[None]:
    """What `with_stack=True` would add about modules, without its cost for every Python call."""
    scopes: list[record_function] = []

    def enter(module: torch.nn.Module, _: object) -> None:
        scopes.append(record_function(MODULE + type(module).__name__).__enter__())

    def leave(*_: object) -> None:
        scopes.pop().__exit__(None, None, None)

    with ExitStack() as hooks:
        for module in model.modules():
            hooks.enter_context(module.register_forward_pre_hook(enter))
            hooks.enter_context(module.register_forward_hook(leave, always_call=True))
        yield
