"""What an hour costs on the machines of a study."""

from transformerbench.jobs.manifest import Manifest
from transformerbench.simulator.catalogue import reported_gpu


def gpu_name(view: Manifest) -> str:
    """Of the machine that `view` is narrowed to, as the catalogue has it if it can."""
    gpu = reported_gpu(view.machine.gpu)
    return gpu.name if gpu else view.machine.gpu or view.machine_name


def price_of(view: Manifest, device: str) -> float | None:
    machines = view.study.get("machines", [])
    known = [m.get("price_per_hour") for m in machines if m["name"] == view.machine_name]
    known.append(view.study.get("price_per_hour"))
    if device == "cuda":
        by_gpu = view.serving_prices | (view.epochs.prices if view.epochs else {})
        known.append(by_gpu.get(gpu_name(view)))
    return next((price for price in known if price is not None), None)
