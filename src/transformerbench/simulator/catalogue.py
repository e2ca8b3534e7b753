"""The GPU catalogue, and finding a GPU in it by the name that people or drivers give it."""

import csv
import re
from functools import cache
from pathlib import Path

from pydantic import BaseModel

from transformerbench.errors import Message, UserError
from transformerbench.storage.files import GPU_CATALOGUE

BRANDS = {"nvidia", "tesla", "geforce", "amd", "instinct", "gpu"}
OTHER_CHIPS = {"ti", "laptop"}  # a name without such a word means another GPU
SYNONYMS = {"mobile": "laptop"}
USABLE_SHARE = 0.91  # of the advertised memory; the least in the catalogue, on GPUs with ECC
USUAL_CONTEXT_MIB = 600
NEARLY_FULL = 0.95
OLDEST_SUPPORTED = 5  # compute capability


class GpuSpec(BaseModel, frozen=True):
    """FLOP/s are advertised and dense. `None` is a dtype that it lacks, or an unknown figure."""

    name: str
    reported_as: str = ""  # the names that drivers give it, between bars
    released: str | None = None  # as 2018-09
    capability: float | None = None
    multiprocessors: int = 100  # only sizes a buffer of at most about 1 MiB for each
    memory_gb: float
    usable_mib: float | None = None
    context_mib: float | None = None
    gb_per_s: float
    fp32_tflops: float
    tf32_tflops: float | None = None
    fp16_tflops: float | None = None
    bf16_tflops: float | None = None
    int8_tops: float | None = None
    watts: float | None = None
    source: str = ""

    @property
    def capacity_mib(self) -> float:
        return self.usable_mib or round(USABLE_SHARE * 1024 * self.memory_gb)

    @property
    def context(self) -> float:
        return USUAL_CONTEXT_MIB if self.context_mib is None else self.context_mib

    @property
    def size(self) -> tuple[float, float, float]:
        """Orders GPUs from the smallest: by their advertised memory, and then by their speed."""
        return self.memory_gb, self.fp16_tflops or self.fp32_tflops, self.gb_per_s

    @property
    def is_supported(self) -> bool:
        """By any current build of torch."""
        return (self.capability or OLDEST_SUPPORTED) >= OLDEST_SUPPORTED

    @property
    def is_for_servers(self) -> bool:
        return "GeForce" not in self.reported_as

    def is_nearly_full(self, used_mib: float) -> bool:
        return used_mib > NEARLY_FULL * self.capacity_mib

    def flops_per_s(self, dtype: str) -> float | None:
        tera: float | None = self.int8_tops if dtype == "int8" else getattr(self, f"{dtype}_tflops")
        return tera and tera * 1e12

    def lacks(self, dtype: str) -> Message | None:
        if self.flops_per_s(dtype):
            return None
        return f"the {self.name} has no advertised {dtype} FLOP/s"


def filled_cells(path: Path) -> list[dict[str, str]]:
    with path.open(newline="", encoding="utf-8") as file:
        return [{key: cell for key, cell in row.items() if cell} for row in csv.DictReader(file)]


@cache
def catalogue() -> tuple[GpuSpec, ...]:
    return tuple(map(GpuSpec.model_validate, filled_cells(GPU_CATALOGUE)))


def name_words(name: str) -> list[str]:
    """`RTX4090` is two words, `80 GB` is `80`, and `SXM4` is `sxm`."""
    name = re.sub(r"(?<=\d)[ -]?gi?b\b|(?<=sxm)\d|\((r|tm)\)", "", name.lower().replace("_", " "))
    words = re.findall(r"rtx|\d+(?=ti\b)|[^\W_]+", name.replace("pci-e", "pcie"))
    return [SYNONYMS.get(word, word) for word in words if word not in BRANDS]


def reported_gpu(name: str | None) -> GpuSpec | None:
    """Only by a name that the driver gives. GPUs of nearly the same name differ twofold."""
    words = name_words(name or "")
    found = (gpu for gpu in catalogue() if words in map(name_words, gpu.reported_as.split("|")))
    return next(found, None) if words else None


def find_gpu(typed: str) -> GpuSpec:
    """Where only the form factor of a GPU is left open, it is the SXM one, which clouds rent."""
    if gpu := reported_gpu(typed):
        return gpu
    words = set(name_words(typed))
    found = [gpu for gpu in catalogue() if _answers_to(gpu, words)]
    found = [gpu for gpu in found if "SXM" in gpu.name] or found
    if not found:
        similar = [gpu.name for gpu in catalogue() if _chip(gpu) in words]
        listed = ", ".join(gpu.name for gpu in catalogue())
        has: Message = f"the {similar[0]}, which is another GPU" if similar else f"these: {listed}"
        raise UserError(f"{typed!r} is not in the GPU catalogue. It has {has}.")
    if found[1:]:
        names = [repr(gpu.name) for gpu in found]
        raise UserError(f"{typed!r} could be {' or '.join(names)}. Name one of them.")
    return found[0]


def _chip(gpu: GpuSpec) -> str:
    return next(word for word in name_words(gpu.name) if word != "rtx")


def _answers_to(gpu: GpuSpec, typed: set[str]) -> bool:
    own = name_words(gpu.name)
    known = {*own, *name_words(gpu.reported_as), f"{gpu.memory_gb:g}"}
    return {_chip(gpu), *OTHER_CHIPS.intersection(own)} <= typed <= known
