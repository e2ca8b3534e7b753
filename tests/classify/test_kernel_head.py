"""The kernel head, and the ridge regression that fits it."""

import tracemalloc

import numpy as np
import pytest
from sklearn import linear_model

from tiny import labelled_rows
from transformerbench.classify import ridge
from transformerbench.classify.linear import HeadFitter
from transformerbench.classify.methods.kernel import fitting
from transformerbench.classify.methods.kernel.head import KernelHead
from transformerbench.tasks.regression import Regression
from transformerbench.tasks.single_label import SingleLabel
from transformerbench.tasks.solvers import NEVER

TWO = SingleLabel(["a", "b"])


def crossed(rows, width=8, seed=0):
    """The class is whether two values have the same sign, which no linear head can tell."""
    vectors = np.random.default_rng(seed).normal(size=(rows, width)).astype(np.float32)
    truth = (vectors[:, 0] * vectors[:, 1] > 0).astype(int).tolist()
    return vectors, truth, [text for text, _ in labelled_rows(rows)]


def test_ridge_in_blocks_gives_what_scikit_learn_does(monkeypatch):
    monkeypatch.setattr(ridge, "BLOCK_ROWS", 70)
    vectors = crossed(300)[0] + 100
    values = (1e4 + vectors[:, 0] - 3 * vectors[:, 1] ** 2 / 200).tolist()
    head = ridge.Ridge(vectors.__getitem__, values, Regression(), False).solve(50 * np.eye(8))
    theirs = linear_model.Ridge(50).fit(vectors.astype(float), values)
    assert head.logits(vectors)[:, 0] == pytest.approx(theirs.predict(vectors), abs=0.01)


def test_it_learns_what_a_linear_head_cannot_and_is_the_same_once_saved(tmp_path):
    (vectors, truth, texts), (new, expected, _) = crossed(900, 4), crossed(500, 4, seed=1)
    head = fitting.KernelFitter(SingleLabel("abc")).fit(vectors, truth, texts)
    linear = HeadFitter(TWO).fit(vectors, truth, 1)
    scores = [np.mean(each.logits(new).argmax(1) == expected) for each in (head, linear)]
    assert (scores[0] > 0.9, scores[1] < 0.6) == (True, True)
    assert head.logits(new)[:, 2] == pytest.approx(NEVER)  # no row has that class
    head.save(tmp_path)
    assert KernelHead.load(tmp_path).served(new) == pytest.approx(head.logits(new), abs=1e-3)


@pytest.mark.parametrize("copies", [1, 5])
def test_no_centre_is_one_rows_vector_even_for_copies_and_lone_classes(copies):
    vectors, truth, texts = crossed(120, width=256)
    truth[:2] = [2, 3]
    given = (
        vectors.repeat(copies, 0),
        np.repeat(truth, copies).tolist(),
        np.repeat(texts, copies).tolist(),
    )
    landmarks = fitting.KernelFitter(SingleLabel("abcd")).fit(*given).landmarks
    assert 0.4 < (landmarks.unit(vectors) @ landmarks.directions).max() < 0.75  # 3^-0.5, and noise


def test_its_memory_does_not_grow_with_the_square_of_the_rows(monkeypatch):
    """A matrix of all pairs would take 1,600 MB."""
    monkeypatch.setattr(fitting, "MOST_CENTRES", 100)
    given = crossed(20_000)
    tracemalloc.start()
    fitting.KernelFitter(TWO).fit(*given, tuned=fitting.UNTUNED)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 100e6


def test_many_texts_with_the_same_vector_are_fitted():
    """As texts have that differ only beyond `max_length`."""
    vectors, _, texts = crossed(2000, 384)
    truth = [0, 1] * 1000
    head = fitting.KernelFitter(TWO).fit(vectors[truth], truth, texts, fitting.Tuned(0.03))
    assert head.logits(vectors[:2]).argmax(1).tolist() == [0, 1]
