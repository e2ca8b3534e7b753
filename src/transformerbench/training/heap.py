"""Keeping the memory of one step's gradients for the next step.

glibc gives the free end of its heap back to the system. Every step would then fault all its
gradients' pages in again, which takes up to a tenth of its time.
"""

import ctypes
from collections.abc import Iterator
from contextlib import contextmanager

M_TRIM_THRESHOLD, M_MMAP_THRESHOLD = -1, -3
LARGEST_IN_HEAP = 32 * 2**20  # bytes, to which glibc would raise its own threshold
NEVER = -1


@contextmanager
def keeping_free_memory() -> Iterator[None]:
    mallopt = getattr(ctypes.CDLL(None), "mallopt", lambda *_: None)  # only glibc has it
    mallopt(M_MMAP_THRESHOLD, LARGEST_IN_HEAP)
    mallopt(M_TRIM_THRESHOLD, NEVER)
    try:
        yield
    finally:
        mallopt(M_TRIM_THRESHOLD, 2 * LARGEST_IN_HEAP)  # likewise glibc's own
