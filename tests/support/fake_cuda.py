"""A stand-in for a GPU's memory, as torch and NVML each report it. Amounts are in MiB."""

import torch

from nvml import card

MIB = 2**20
TOTAL, CONTEXT, OTHER_PROGRAMS = 16_000, 400, 1000


class FakeCuda:
    def __init__(self, monkeypatch, nvml, nvml_knows_memory=True):
        self.context = self.reserved = self.peak_reserved = self.outside_torch = 0
        used = (lambda: self.used() * MIB) if nvml_knows_memory else None
        nvml(card("Tesla T4", "GPU-" + "0" * 36, used=used))
        calls = {
            "mem_get_info": self.mem_get_info,
            "memory_reserved": lambda: self.reserved * MIB,
            "max_memory_reserved": lambda: self.peak_reserved * MIB,
            "empty_cache": lambda: None,
            "reset_peak_memory_stats": lambda: setattr(self, "peak_reserved", self.reserved),
        }
        for name, call in calls.items():
            monkeypatch.setattr(torch.cuda, name, call)

    def used(self):
        return OTHER_PROGRAMS + self.context + self.reserved + self.outside_torch

    def mem_get_info(self):
        self.context = CONTEXT
        return (TOTAL - self.used()) * MIB, TOTAL * MIB

    def reserve(self, mib):
        """torch's allocator takes this much more, or gives it back."""
        self.reserved += mib
        self.peak_reserved = max(self.peak_reserved, self.reserved)
