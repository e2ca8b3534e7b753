"""Giving back the pages of a checkpoint whose weights have been converted.

Transformers maps a checkpoint's file into memory. Its pages stay resident for as long as any of its
tensors lives, such as the embedding table, and so count as a second copy of the weights.
"""

import ctypes
import mmap
import sys

import psutil
import torch


class MappedPages:
    """Those of a model's files that hold its weights, and have not been written to.

    It has none if other engines go on using the model, since they would have to read them again.
    """

    def __init__(self, model: torch.nn.Module, alone: bool) -> None:
        storages = [weight.untyped_storage() for weight in model.parameters() if weight.is_cpu]
        looks = alone and storages and sys.platform == "linux"
        # Each span holds on to a storage. Otherwise its file would be unmapped with the last weight
        # that is converted, and `release` would wipe whatever took its place.
        self._spans: list[tuple[int, int, torch.UntypedStorage]] = []
        for each in psutil.Process().memory_maps(grouped=False) if looks else []:
            start, end = (int(address, 16) for address in each.addr.split("-"))
            if each.path.startswith("/") and not (each.anonymous or each.swap):
                inside = [storage for storage in storages if start <= storage.data_ptr() < end]
                self._spans += [(start, end - start, storage) for storage in inside[:1]]

    def release(self) -> None:
        """Nothing is lost: a page that is needed again is read again from the file."""
        for start, size, _ in self._spans:
            span = ctypes.c_void_p(start), ctypes.c_size_t(size)
            ctypes.CDLL(None).madvise(*span, mmap.MADV_DONTNEED)
