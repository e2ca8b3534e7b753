"""Keeping exactly one copy of a model's weights, in memory that is the process's own."""

import ctypes
import mmap
import sys

import psutil
import torch

COPIED_VALUES = 2**22  # at once, which are held twice for a moment


def release_free_memory() -> None:
    """Blocks of ever new sizes fragment glibc's heap, which keeps the gaps unless it is asked."""
    if trim := getattr(ctypes.CDLL(None), "malloc_trim", None):
        trim(0)


@torch.no_grad()
def detach_from_files(model: torch.nn.Module) -> None:
    """Transformers maps a checkpoint into memory, so a change to the file would reach the model.

    The file's pages are given back as they are copied.
    """
    tensors = [*model.parameters(), *model.buffers()]
    is_large = sum(tensor.numel() for tensor in tensors) > COPIED_VALUES
    spans = _unchanged_mappings(tensors) if is_large else []  # finding them takes a while
    for tensor in tensors:
        copy = torch.empty_like(tensor, memory_format=torch.contiguous_format)
        pieces = (each.flatten().split(COPIED_VALUES) for each in (copy, tensor))
        for target, source in zip(*pieces, strict=True):
            target.copy_(source)
            for start, size, _ in spans:
                span = ctypes.c_void_p(start), ctypes.c_size_t(size)
                ctypes.CDLL(None).madvise(*span, mmap.MADV_DONTNEED)
        tensor.data = copy


def _unchanged_mappings(tensors: list[torch.Tensor]) -> list[tuple[int, int, torch.UntypedStorage]]:
    """The start and size of each mapped file that holds some of them, and was not written to.

    Each comes with a storage that keeps it mapped. Otherwise, giving back its pages could wipe
    whatever took its place.
    """
    storages, spans = [tensor.untyped_storage() for tensor in tensors], []
    for each in psutil.Process().memory_maps(grouped=False) if sys.platform == "linux" else []:
        start, end = (int(address, 16) for address in each.addr.split("-"))
        if each.path.startswith("/") and not (each.anonymous or each.swap):
            inside = [storage for storage in storages if start <= storage.data_ptr() < end]
            spans += [(start, end - start, storage) for storage in inside[:1]]
    return spans
