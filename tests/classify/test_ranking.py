"""The scores by which classifiers are ranked, and whether one has learned anything."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.metrics import accuracy_score, f1_score

from transformerbench.classify.ranking import merit
from transformerbench.data.classes import ClassSize, LabelCounts, class_weights
from transformerbench.measure.intervals import fold_difference
from transformerbench.tasks.kinds import metric_for
from transformerbench.tasks.single_label import SingleLabel

TASK = SingleLabel("abcde")


@given(st.lists(st.tuples(st.integers(0, 4), st.integers(0, 4)), min_size=1, max_size=40))
def test_the_scores_are_those_of_scikit_learn(pairs):
    truth, predicted = zip(*pairs, strict=True)
    assert TASK.score("accuracy", truth, predicted) == pytest.approx(
        accuracy_score(truth, predicted)
    )
    expected = f1_score(truth, predicted, average="macro", zero_division=0)
    assert TASK.score("f1", truth, predicted) == pytest.approx(expected)


@pytest.mark.parametrize(
    ("metric", "shares"),
    [("accuracy", [0.5, 0.5]), ("f1", [0.95, 0.05]), ("f1", [0.6, 0.2, 0.1, 0.1])],
)
def test_guesses_almost_never_count_as_learned(metric, shares):
    draw = np.random.default_rng(0)
    learned = [
        merit(TASK, metric, *draw.choice(len(shares), (2, 400), p=shares), range(400)).learned
        for _ in range(300)
    ]
    assert sum(learned) <= 3


def test_a_model_must_beat_the_majority_class_by_the_metric():
    truth, rows = [0] * 950 + [1] * 50, range(1000)
    eager = [0] * 880 + [1] * 120  # it finds every complaint, and is 93% accurate
    assert merit(TASK, "f1", truth, eager, rows).learned
    assert not merit(TASK, "accuracy", truth, eager, rows).learned
    assert not any(merit(TASK, m, truth, [0] * 1000, rows).learned for m in ("accuracy", "f1"))


def test_copies_of_a_few_texts_are_little_evidence():
    truth, predicted = [0, 0, 0, 1, 1, 1] * 50, [0, 0, 1, 1, 1, 0] * 50
    assert merit(TASK, "accuracy", truth, predicted, range(300)).learned
    assert not merit(TASK, "accuracy", truth, predicted, [0, 1, 2, 3, 4, 5] * 50).learned


def test_the_standard_error_of_macro_f1_is_the_bootstraps():
    draw = np.random.default_rng(0)
    truth = draw.choice(3, 2000, p=[0.8, 0.15, 0.05])
    predicted = np.where(draw.random(2000) < 0.8, truth, draw.choice(3, 2000))
    samples = draw.integers(2000, size=(500, 2000))
    scatter = np.std([TASK.score("f1", truth[rows], predicted[rows]) for rows in samples])
    error = TASK.influences("f1", truth, predicted).std() / 2000**0.5
    assert error == pytest.approx(scatter, rel=0.08)


def test_one_holdout_split_has_a_normal_interval():
    mean, low, high, p = fold_difference([0.0196], 0.25, least_variance=0.01**2)
    assert (mean, low, high, p) == pytest.approx((0.0196, 0, 0.0392, 0.05), abs=1e-4)


def test_imbalanced_classes_are_ranked_by_f1_and_can_be_weighted():
    def metric(asked, *rows):
        sizes = {str(i): ClassSize(count, count) for i, count in enumerate(rows)}
        return metric_for(asked, LabelCounts("class", sum(rows), len(rows), sizes))

    assert (metric("auto", 60, 40), metric("auto", 95, 5)) == ("accuracy", "f1")
    assert metric("accuracy", 95, 5) == metric("auto", 60, 40, 1) == "accuracy"
    assert class_weights([0, 0, 0, 1], 2) == pytest.approx([2 / 3, 2])
