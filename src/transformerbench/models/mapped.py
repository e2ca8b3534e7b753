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
        weights = [weight.data_ptr() for weight in model.parameters() if weight.is_cpu]
        looks = alone and weights and sys.platform == "linux"
        self._spans = []
        for each in psutil.Process().memory_maps(grouped=False) if looks else []:
            start, end = (int(address, 16) for address in each.addr.split("-"))
            unchanged_file = each.path.startswith("/") and not (each.anonymous or each.swap)
            if unchanged_file and any(start <= address < end for address in weights):
                self._spans.append((ctypes.c_void_p(start), ctypes.c_size_t(end - start)))

    def release(self) -> None:
        """Nothing is lost: a page that is needed again is read again from the file."""
        for span in self._spans:
            ctypes.CDLL(None).madvise(*span, mmap.MADV_DONTNEED)
