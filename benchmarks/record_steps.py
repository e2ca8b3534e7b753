"""Real steps on a GPU, over a grid of model families and settings, beside their predictions.

Each step's memory and time go to steps.jsonl as soon as they are measured, and a GPU's efficiencies
can be calibrated on that file. It needs no weights and no network. Exits with 1 if the median error
of the predictions misses a target. With `--device cpu` it only predicts, as a rehearsal.
"""

import argparse
import gc
import json
import statistics
import sys
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import torch
import transformers
from torch.profiler import DeviceType, ProfilerActivity, profile

from transformerbench.errors import UnsupportedModelError, is_out_of_memory
from transformerbench.measure.device import Device
from transformerbench.measure.gpu import MIB
from transformerbench.simulator.catalogue import GpuSpec, find_gpu, reported_gpu
from transformerbench.simulator.memory import memory_on
from transformerbench.simulator.predictor import Predictor
from transformerbench.simulator.records import Workload
from transformerbench.simulator.workload_step import WorkloadStep, build_model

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
# The most median error of each quantity, as in predictions.py.
TARGETS = {"allocated_mib": 0.04, "reserved_mib": 0.07, "step_ms": 0.12}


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
    step = WorkloadStep(model, workload)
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
        step = WorkloadStep(build_model(config, MIXED), MIXED)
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


def predict(predictor: Predictor, gpu: GpuSpec, rows: int, length: int) -> dict:
    recording = predictor.recordings(gpu).trace(rows, length)
    memory = memory_on(recording, gpu)
    return {
        "allocated_mib": round(memory.allocated_mib, 1),
        "reserved_mib": round(memory.used_mib - gpu.context, 1),
        "step_ms": round(1e3 * predictor.seconds(gpu, recording)[0], 3),
    }


def record(device: Device, gpu: GpuSpec | None, family: str, workload: Workload) -> Iterator[dict]:
    """A row for each shape. One that does not run has a `reason` in place of figures."""
    config = transformers.AutoConfig.for_model(family, **FAMILIES[family][0])
    lack = device.lacks(workload.dtype) if device.kind == "cuda" else None
    predictor = None
    for rows, length in SHAPES:
        row = {"family": family, "workload": workload.model_dump(exclude_defaults=True)}
        row |= {"batch_size": rows, "length": length}
        try:
            if lack:
                raise UnsupportedModelError(lack)
            if device.kind == "cuda":
                row |= measure(device, config, workload, rows, length)
            if gpu and not gpu.lacks(workload.dtype):
                predictor = predictor or Predictor(config, workload)
                row["predicted"] = predict(predictor, gpu, rows, length)
        except UnsupportedModelError as error:
            row["reason"] = str(error)
        except Exception as error:  # the other settings still get their turn
            row["reason"] = str(error).partition("\n")[0]
            row["failed"] = not is_out_of_memory(error)
        yield row


def errors(row: dict) -> dict[str, float]:
    """Of the predictions, relative to what was measured."""
    return {
        name: value / row[name] - 1
        for name, value in row.get("predicted", {}).items()
        if name in row
    }


def missed_targets(rows: list[dict]) -> list[str]:
    missed = []
    for name, target in TARGETS.items():
        if not (found := [abs(errors(row)[name]) for row in rows if errors(row)]):
            return ["no step was both measured and predicted"]
        median = statistics.median(found)
        print(f"{name}: median error {median:.1%}, worst {max(found):.1%}, of {len(found)} steps")
        if median > target:
            missed.append(f"{name} is off by over {target:.0%}")
    return missed


def describe_gpu(device: Device) -> dict:
    machine = {"gpu": device.gpu.name, "total_mib": torch.cuda.mem_get_info()[1] / MIB}
    machine["multiprocessors"] = torch.cuda.get_device_properties().multi_processor_count
    return machine | {"torch": torch.__version__, "transformers": transformers.__version__}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="for steps.jsonl and allocations.json")
    parser.add_argument("--families", nargs="+", choices=FAMILIES, default=list(FAMILIES))
    parser.add_argument("--mixed-precision", action="store_true", help="only those settings")
    parser.add_argument("--device", default="cuda", choices=["cuda", "cpu"])
    given = parser.parse_args()
    given.folder.mkdir(parents=True, exist_ok=True)
    device = Device(given.device, 4)
    torch.manual_seed(0)
    gc.collect()
    gc.freeze()  # or each collection would go through all of Transformers
    if device.gpu:
        requests = json.dumps(allocations(device), separators=(",", ":"))
        (given.folder / "allocations.json").write_text(requests + "\n", "utf-8")
        machine, gpu = describe_gpu(device), reported_gpu(device.gpu.name)
    else:
        machine, gpu = {"gpu": None}, find_gpu("H100 SXM")
    print(f"Predictions are for the {gpu.name}." if gpu else "This GPU is not in the catalogue.")
    rows = []
    with (given.folder / "steps.jsonl").open("w", encoding="utf-8") as file:
        print(json.dumps(machine), file=file)
        for family in given.families:
            for workload in workloads(FAMILIES[family][1]):
                if given.mixed_precision and not (workload.half and workload.optimizes):
                    continue
                for row in record(device, gpu, family, workload):
                    print(json.dumps(row), file=file, flush=True)
                    gaps = ", ".join(f"{name} {gap:+.1%}" for name, gap in errors(row).items())
                    setting = f"{family}, {workload.words()}, {row['batch_size']} × {row['length']}"
                    print(f"{setting}: {gaps or row.get('reason') or 'nothing to compare'}")
                    rows.append(row)
    problems = missed_targets(rows) if device.gpu else []
    if failed := sum(row.get("failed", False) for row in rows):
        problems.append(f"{failed} step(s) failed")
    if problems:
        sys.exit(f"Not met: {'; '.join(problems)}.")


if __name__ == "__main__":
    main()
