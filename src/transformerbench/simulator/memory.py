"""A recorded step's memory on one GPU, and the search for the longest length that fits."""

import math
from bisect import bisect_left, insort
from collections.abc import Callable

import numpy as np

from transformerbench.simulator.catalogue import GpuSpec
from transformerbench.simulator.recorded_step import Recording, Role
from transformerbench.simulator.records import Memory

MIB = 2**20
GRAIN = 512
SMALL = MIB  # requests up to this have a pool of their own
SMALL_SEGMENT = 2 * MIB
SHARED = 10 * MIB  # larger ones below this share a segment
SHARED_SEGMENT = 20 * MIB

# torch gives cuBLAS this much for each thread that multiplies; more from Hopper on.
WORKSPACE = 8 * MIB + 128 * 1024
HOPPER_WORKSPACE = 32 * MIB
# A multiprocessor holds 2,048 threads, except at these compute capabilities.
FEWER_THREADS = {7.5: 1024, 8.6: 1536, 8.9: 1536, 12.0: 1536}

FIRST_STRIDE = 0.02


class AllocatorFullError(Exception):
    """The request does not fit, even after the cache has been emptied."""


class Allocator:
    """A model of torch's caching allocator for CUDA."""

    def __init__(self, capacity: float = math.inf) -> None:
        self.capacity = capacity
        self.allocated = self.reserved = self.peak_reserved = 0
        self._pools: tuple[list[tuple[int, int]], ...] = ([], [])  # free (size, address), in order
        self._free_from: dict[int, int] = {}  # a free block's start to its size
        self._free_until: dict[int, int] = {}  # and its end to its size
        self._segments: dict[int, int] = {}
        self._lowest = 2**62

    def allocate(self, size: int) -> tuple[int, int, bool]:
        """The block: its address, its size, which may exceed the request, and if it is small."""
        size = -(-size // GRAIN) * GRAIN or GRAIN
        small = size <= SMALL
        pool = self._pools[small]
        if (best := bisect_left(pool, (size, 0))) < len(pool):
            found, address = pool.pop(best)
            del self._free_from[address], self._free_until[address + found]
        else:
            found, address = self._reserve(size)
        if found - size > (0 if small else SMALL):
            insort(pool, (found - size, address + size))
            self._free_from[address + size] = self._free_until[address + found] = found - size
            found = size
        self.allocated += found
        return address, found, small

    def free(self, address: int, size: int, small: bool) -> None:
        self.allocated -= size
        pool = self._pools[small]
        if after := self._free_from.pop(address + size, 0):
            del pool[bisect_left(pool, (after, address + size))]
            size += after
        if before := self._free_until.pop(address, 0):
            address, size = address - before, size + before
            del pool[bisect_left(pool, (before, address))]
        insort(pool, (size, address))
        self._free_from[address] = self._free_until[address + size] = size

    def _reserve(self, size: int) -> tuple[int, int]:
        if SMALL < size < SHARED:
            size = SHARED_SEGMENT
        size = -(-size // SMALL_SEGMENT) * SMALL_SEGMENT
        if self.reserved + size > self.capacity:
            self._empty_cache()
        if self.reserved + size > self.capacity:
            raise AllocatorFullError
        # The driver hands out falling addresses. The gap keeps segments from merging.
        self._lowest -= size + GRAIN
        self._segments[self._lowest] = size
        self.reserved += size
        self.peak_reserved = max(self.peak_reserved, self.reserved)
        return size, self._lowest

    def _empty_cache(self) -> None:
        """Only a segment that is wholly free goes back to the driver."""
        for pool in self._pools:
            for size, address in [b for b in pool if self._segments.get(b[1]) == b[0]]:
                pool.remove((size, address))
                del self._segments[address], self._free_from[address]
                del self._free_until[address + size]
                self.reserved -= size


def room_bytes(gpu: GpuSpec) -> float:
    return (gpu.capacity_mib - gpu.context) * MIB


def fits(recording: Recording, gpu: GpuSpec) -> bool:
    return _replay_within(recording, gpu) is not None


def _replay_within(recording: Recording, gpu: GpuSpec) -> tuple[Allocator, list[int]] | None:
    if recording.peak_bytes() > room_bytes(gpu):  # which is much quicker to tell
        return None
    try:
        return _replay(recording, gpu, room_bytes(gpu))
    except AllocatorFullError:
        return None


def memory_on(recording: Recording, gpu: GpuSpec) -> Memory:
    """What does not fit is shown as it would be on a GPU without a limit."""
    within = _replay_within(recording, gpu)
    allocator, allocated = within or _replay(recording, gpu, math.inf)
    blocks, asked = recording.requests()
    until = np.argmax(allocated) + 1
    by_role = np.bincount(recording.roles[blocks[:until]], asked[:until], len(Role)) / MIB
    used = allocator.peak_reserved / MIB + gpu.context
    return Memory(
        fits=within is not None,
        allocated_mib=max(allocated) / MIB,
        used_mib=used,
        weights_mib=by_role[Role.WEIGHTS],
        gradients_mib=by_role[Role.GRADIENTS],
        optimizer_mib=by_role[Role.OPTIMIZER],
        activations_mib=by_role[Role.ACTIVATIONS],
        cache_mib=by_role[Role.CACHE],
        overhead_mib=used - by_role.sum(),  # with the blocks that the recording has at size 0
    )


def partial_sums_bytes(rows: int, columns: int, gpu: GpuSpec) -> int:
    """What CUDA's sum down a matrix borrows, when several blocks of threads share a column.

    A block has 128 threads, and takes 128 columns and four rows at a time. torch adds blocks until
    they fill the GPU, as long as each thread keeps 16 to 256 values.
    """
    filling = gpu.multiprocessors * FEWER_THREADS.get(gpu.capability or 0, 2048) // 128
    values, across = math.ceil(rows / 4), math.ceil(columns / 128)
    if values < 256 or across > filling:
        return 0
    down = max(min(math.ceil(filling / across), math.ceil(values / 16)), math.ceil(values / 256))
    return 512 * columns * down if down > 1 else 0


def _replay(recording: Recording, gpu: GpuSpec, room: float) -> tuple[Allocator, list[int]]:
    """The allocator afterwards, and the bytes that were allocated after each event."""
    on_gpu = recording.sizes.astype(np.int64)
    hopper = (gpu.capability or 0) >= 9
    on_gpu[recording.roles == Role.WORKSPACE] = HOPPER_WORKSPACE if hopper else WORKSPACE
    on_gpu[recording.roles == Role.PARTIAL_SUMS] = [
        partial_sums_bytes(rows, columns, gpu) for rows, columns in recording.summed.tolist()
    ]
    allocator, sizes = Allocator(room), on_gpu.tolist()
    blocks, allocated = {}, []
    for event in recording.events:
        if event >= 0:
            blocks[event] = allocator.allocate(sizes[event % len(sizes)])
        else:
            allocator.free(*blocks.pop(~event))
        allocated.append(allocator.allocated)
    return allocator, allocated


def bracket(
    fits: Callable[[int], bool], guess: int, longest: int, resolution: float = 0
) -> tuple[int, int | None]:
    """A length that fits, or 0, and a longer one that fails, or `None` if `longest` fits.

    Both were tried. They are neighbours, or lie within `resolution` of each other, as a share.
    """
    fit, failure = 0, longest + 1
    length = min(max(guess, 1), longest)
    stride = max(1, int(length * (resolution or FIRST_STRIDE)))
    while True:
        if fits(length):
            fit = length
        else:
            failure = length
        if fit == longest:
            return fit, None
        if failure <= longest and failure - fit <= max(1, resolution * failure):
            return fit, failure
        if failure > longest:
            length = min(fit + stride, longest)
        elif not fit:
            length = max(failure - stride, failure // 4, 1)
        else:
            length = (fit + failure) // 2
        stride *= 3
