"""Giving back the pages of a checkpoint whose weights have been converted.

Transformers maps a checkpoint's file into memory. Its pages stay resident for as long as any of its
tensors lives, such as the embedding table, and so count as a second copy of the weights.
"""

import ctypes
import mmap
import sys

import psutil


class MappedWeights:
    """The checkpoints that this process has mapped, and has not written to."""

    def __init__(self) -> None:
        maps = psutil.Process().memory_maps(grouped=False) if sys.platform == "linux" else []
        self._spans = [
            [int(address, 16) for address in each.addr.split("-")]
            for each in maps
            if each.path.endswith(".safetensors") and not each.anonymous
        ]

    def release(self) -> None:
        """A page that is needed again is read again from the file."""
        for start, end in self._spans:
            ctypes.CDLL(None).madvise(
                ctypes.c_void_p(start), ctypes.c_size_t(end - start), mmap.MADV_DONTNEED
            )
