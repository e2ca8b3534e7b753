"""Real steps on a GPU, over a grid of model families and settings: memory and time of each.

Predictions are checked against the files that this writes, and a GPU's efficiencies are
calibrated on them. It needs no weights and no network.
"""

import argparse
import gc
import json
import statistics
from functools import partial
from itertools import product
from pathlib import Path

import torch
import transformers
from torch.profiler import DeviceType, ProfilerActivity, profile

from transformerbench.errors import UnsupportedModelError
from transformerbench.measure.device import Device
from transformerbench.measure.gpu import MIB
from transformerbench.models.steps import Step, build_model
from transformerbench.results.workload import Workload

DECODER = {"hidden_size": 1024, "intermediate_size": 2816, "num_hidden_layers": 8}
DECODER |= {"num_attention_heads": 16}
# Each family's changes to its default config, and its language-model head.
FAMILIES = {
    "bert": ({}, "masked-lm"),
    "gpt2": ({}, "causal-lm"),
    "llama": (DECODER | {"num_key_value_heads": 4}, "causal-lm"),
    "opt": ({}, "causal-lm"),
    "modernbert": ({"num_hidden_layers": 9}, "masked-lm"),
}
SHAPES = [(32, 512), (6, 200)]
MIXED = Workload(dtype="fp16", head="causal-lm")
STEPS = 3
TIMED = 5


def workloads(language: str) -> list[Workload]:
    settings: list[dict[str, object]] = []
    for attention in ("eager", "sdpa"):
        plain = {"head": language, "optimizer": "none"}
        settings += [
            {"attention": attention, **others}
            for others in (
                *({"dtype": dtype} for dtype in ("fp32", "tf32", "fp16", "bf16")),
                *(plain | {"dtype": dtype} for dtype in ("fp32", "fp16")),
                *({"mode": "inference", "optimizer": "none", "dtype": d} for d in ("fp32", "fp16")),
            )
        ]
    settings.append({"head": language, "dtype": "bf16"})
    settings.append({"head": language, "dtype": "fp16", "gradient_checkpointing": True})
    settings.append({"optimizer": "sgd", "attention": "eager", "gradient_checkpointing": True})
    return [Workload.model_validate(setting) for setting in settings]


def measure(device: Device, config: object, workload: Workload, rows: int, length: int) -> dict:
    gc.collect()
    torch._C._cuda_clearCublasWorkspaces()
    torch.cuda.empty_cache()
    torch.cuda.reset_peak_memory_stats()
    left = torch.cuda.memory_reserved() / MIB
    device.allow_tf32(workload.dtype == "tf32")
    with torch.device("cuda"):
        model = build_model(config, workload)
    step = Step(model, workload)
    work = partial(step, step.batch(rows, length))
    for _ in range(STEPS):
        work()
    memory = {
        "allocated_mib": round(torch.cuda.max_memory_allocated() / MIB, 1),
        "reserved_mib": torch.cuda.max_memory_reserved() / MIB,
        "left_mib": left,
        "driver_mib": round(device.gpu.memory_used_mib()),
    }
    seconds = statistics.median(device.timer.once(work)[1] for _ in range(TIMED))
    with profile(activities=[ProfilerActivity.CUDA]) as profiler:
        device.timer.once(work)
    events = profiler.profiler.kineto_results.events()
    kernels = [event.duration_ns() for event in events if event.device_type() == DeviceType.CUDA]
    times = {"step_ms": round(1e3 * seconds, 3), "kernel_ms": round(sum(kernels) / 1e6, 3)}
    return memory | times | {"kernels": len(kernels)}


def allocations(device: Device) -> dict:
    """What three steps ask of the allocator: a size, or ~n to free what the nth request got."""
    config = transformers.AutoConfig.for_model("gpt2", n_layer=2)
    torch.cuda.empty_cache()
    torch.cuda.memory._record_memory_history(context=None)
    with torch.device("cuda"):
        step = Step(build_model(config, MIXED), MIXED)
    inputs = step.batch(12, 300)
    for _ in range(STEPS):
        step(inputs)
    events, places = [], {}
    for event in torch.cuda.memory._snapshot()["device_traces"][0]:
        if event["action"] == "alloc":
            places[event["addr"]] = len(events)
            events.append(event["size"])
        elif event["action"] == "free_completed":
            events.append(~places.pop(event["addr"]))
    torch.cuda.memory._record_memory_history(None)
    allocated = torch.cuda.max_memory_allocated() / MIB
    reserved = torch.cuda.max_memory_reserved() / MIB
    return {"allocated_mib": allocated, "reserved_mib": reserved, "events": events}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="for steps.jsonl and allocations.json")
    parser.add_argument("--families", nargs="+", choices=FAMILIES, default=list(FAMILIES))
    given = parser.parse_args()
    device = Device("cuda", 4)
    torch.manual_seed(0)
    gc.collect()
    gc.freeze()  # or each collection would go through all of Transformers
    requests = json.dumps(allocations(device), separators=(",", ":"))
    (given.folder / "allocations.json").write_text(requests + "\n", "utf-8")
    with (given.folder / "steps.jsonl").open("w", encoding="utf-8") as file:
        machine = {"gpu": device.gpu.name, "total_mib": torch.cuda.mem_get_info()[1] / MIB}
        machine["multiprocessors"] = torch.cuda.get_device_properties().multi_processor_count
        machine |= {"torch": torch.__version__, "transformers": transformers.__version__}
        print(json.dumps(machine), file=file)
        for family in given.families:
            changes, language = FAMILIES[family]
            config = transformers.AutoConfig.for_model(family, **changes)
            for workload, (rows, length) in product(workloads(language), SHAPES):
                row = {"family": family, "workload": workload.model_dump(exclude_defaults=True)}
                row |= {"batch_size": rows, "length": length}
                try:
                    row |= measure(device, config, workload, rows, length)
                except (torch.OutOfMemoryError, UnsupportedModelError):
                    continue
                print(json.dumps(row), file=file, flush=True)


if __name__ == "__main__":
    main()
