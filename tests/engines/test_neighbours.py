"""The overlap of nearest neighbours, on points whose neighbours are plain to see."""

import numpy as np
import pytest

from transformerbench.engines.checks.neighbours import neighbour_overlap


def on_a_circle(degrees):
    return np.stack([np.cos(np.radians(degrees)), np.sin(np.radians(degrees))], 1)


TRIPLES = [0, 1, 3, 90, 91, 93, 180, 181, 183]


def test_one_moved_row_costs_its_own_neighbours_and_a_place_among_those_of_others():
    """Row 2 loses both of its neighbours, and rows 0 and 1 each lose it."""
    moved = [0, 1, 190, *TRIPLES[3:]]
    assert neighbour_overlap(on_a_circle(moved), on_a_circle(TRIPLES)) == (
        pytest.approx(1 - (2 + 1 + 1) / 18),
        2,
    )


def test_lengths_and_copies_of_a_text_do_not_count():
    vectors = on_a_circle(TRIPLES * 5)
    assert neighbour_overlap(vectors * np.arange(1, 46)[:, None], vectors) == (1, 2)


@pytest.mark.parametrize(("rows", "neighbours"), [(3, None), (4, 1), (39, 9), (5000, 10)])
def test_a_small_sample_has_fewer_neighbours(rows, neighbours):
    vectors = np.random.default_rng(0).normal(size=(rows, 16))
    assert neighbour_overlap(vectors, vectors) == (neighbours and (1, neighbours))
