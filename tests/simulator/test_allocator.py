"""The model of torch's allocator, and the search over lengths."""

from itertools import pairwise

import pytest
from hypothesis import given
from hypothesis import strategies as st

from transformerbench.simulator.memory import MIB, Allocator, AllocatorFullError, bracket


@pytest.mark.parametrize(
    ("asked", "allocated", "reserved"),
    [
        (1, 512, 2 * MIB),
        (513, 1024, 2 * MIB),
        (MIB, MIB, 2 * MIB),
        (MIB + 1, MIB + 512, 20 * MIB),
        (10 * MIB, 10 * MIB, 10 * MIB),
        (11 * MIB, 12 * MIB, 12 * MIB),  # a rest of 1 MiB is not worth a block of its own
        (10 * MIB + 512, 10 * MIB + 512, 12 * MIB),
    ],
)
def test_requests_and_segments_are_rounded_as_torch_does(asked, allocated, reserved):
    allocator = Allocator()
    allocator.allocate(asked)
    assert (allocator.allocated, allocator.reserved) == (allocated, reserved)


def test_the_tightest_free_block_is_taken_and_neighbours_merge():
    allocator = Allocator()
    wide, narrow = allocator.allocate(40 * MIB), allocator.allocate(30 * MIB)
    allocator.free(*wide)
    allocator.free(*narrow)
    thirds = [allocator.allocate(10 * MIB) for _ in range(3)]
    assert [block[0] for block in thirds] == [narrow[0] + i * 10 * MIB for i in range(3)]
    for index in (0, 2, 1):
        allocator.free(*thirds[index])
    assert allocator.allocate(30 * MIB) == narrow
    assert allocator.reserved == 70 * MIB


def test_a_full_gpu_gives_back_free_segments_but_not_those_that_a_fragment_holds():
    allocator = Allocator(100 * MIB)
    allocator.free(*allocator.allocate(60 * MIB))
    allocator.free(*allocator.allocate(80 * MIB))
    assert (allocator.reserved, allocator.peak_reserved) == (80 * MIB, 80 * MIB)
    allocator.allocate(2 * MIB)
    with pytest.raises(AllocatorFullError):
        allocator.allocate(90 * MIB)


@given(st.lists(st.tuples(st.integers(1, 30 * MIB), st.integers(0, 20)), max_size=60))
def test_blocks_never_overlap_and_all_memory_comes_back(requests):
    allocator, live = Allocator(), []
    for size, freed in requests:
        live.append(allocator.allocate(size))
        assert live[-1][1] >= size
        if freed < len(live):
            allocator.free(*live.pop(freed))
        spans = sorted(live)
        assert all(a[0] + a[1] <= b[0] for a, b in pairwise(spans))
    for block in live:
        allocator.free(*block)
    allocator.capacity = allocator.reserved + 32 * MIB
    allocator.allocate(allocator.capacity)  # only if every segment is whole again
    assert allocator.allocated == allocator.reserved == allocator.capacity


@given(st.integers(0, 600), st.integers(-5, 900), st.sampled_from([0, 0.03, 0.2]))
def test_the_search_brackets_the_edge_from_any_guess(edge, guess, resolution):
    tried = []
    fit, failure = bracket(lambda n: tried.append(n) or n <= edge, guess, 512, resolution)
    if edge >= 512:
        assert (fit, failure) == (512, None)
    else:
        assert fit <= edge < failure <= max(fit + 1, fit / (1 - resolution))
    assert {fit, failure} - {0, None} <= set(tried)
    assert len(tried) == len(set(tried)) <= 18


def test_a_right_guess_takes_two_tries():
    tried = []
    assert bracket(lambda n: tried.append(n) or n <= 302, 300, 512, 0.03) == (300, 309)
    assert tried == [300, 309]
