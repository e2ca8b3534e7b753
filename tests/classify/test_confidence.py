"""The confidence, its threshold and the cut-off between two classes."""

import random

import numpy as np
import pytest
from scipy.special import expit, logit

from transformerbench.classify.calibration import calibrated, fit_calibration, fitting_errors
from transformerbench.classify.familiarity import Familiarity
from transformerbench.classify.methods.fine_tuned.training import LabelledRows, Training, hold_back
from transformerbench.classify.metrics import metrics
from transformerbench.classify.records import CutOffNeeds
from transformerbench.classify.sample import OUT_OF_SCOPE, Sample
from transformerbench.classify.threshold import at_cut_off, choose_threshold, cut_off
from transformerbench.tasks.kinds import TASKS
from transformerbench.tasks.task import Decoded

TOPICS = [
    "card lost stolen block replace wallet pin chip bank missing",
    "refund money back return purchase order seller cancel paid item",
    "rain sunny storm cloud forecast wind snow cold warm today",
]


def about(topic, count, seed=0):
    draw = random.Random(seed)
    return [" ".join(draw.sample(TOPICS[topic].split(), 4)) for _ in range(count)]


def test_similarity_is_to_any_class_to_the_given_one_and_to_out_of_scope_rows(tmp_path):
    texts = [text for topic in range(3) for text in about(topic, 30)]
    fitted = Familiarity.of(texts, [0] * 30 + [1] * 30 + [OUT_OF_SCOPE] * 30)
    new = ["card lost stolen pin", "card lost stolen pin", "snow storm wind today", "xqzv kjhg"]
    found = fitted(new, [0, 1, 0, 0], None)
    assert (found > 0.4).tolist() == [[1, 1, 0], [1, 0, 0], [0, 0, 1], [0, 0, 0]]
    fitted.save(tmp_path)
    assert np.array_equal(Familiarity.load(tmp_path)(new, [0, 1, 0, 0], None), found)


def test_no_centre_is_a_single_rows_vector_also_among_copies_and_tiny_classes():
    distinct = [f"{'abcdefghij'[i]}{'klmnopqrst'[i]}" * 3 for i in range(10)]
    texts = [f"{text} ref {copy}" for copy in range(3) for text in distinct]
    vectors = np.tile(np.eye(10, dtype=np.float32), (3, 1))
    classes = [0, 0, 0, 0, 0, 1, 2, 3, 3, OUT_OF_SCOPE] * 3
    centres = Familiarity.of(texts, classes).with_vectors(vectors).centres["vectors"]
    assert (centres.directions > 0.1).sum(0).tolist() in ([5, 4], [4, 5])


def test_the_confidence_halves_at_the_rarest_similarity_and_falls_to_nothing_below():
    similarity = np.zeros((1001, 3))
    similarity[:, 0] = np.linspace(0.4, 0.9, 1001)
    found = fit_calibration([0.99] * 1001, [1] * 1001, 2, similarity)
    usual, rare, unlike = calibrated(found, [0.99] * 3, np.outer([0.6, 0.405, 0.1], [1, 0, 0]))
    assert (usual, rare, unlike) == pytest.approx((1, 0.5, 0), abs=0.01)


def test_a_threshold_is_never_under_a_half_and_none_if_too_few_rows_reach_the_target():
    confidence = np.linspace(0.9, 0.99, 100)
    assert choose_threshold(confidence, np.ones(100, bool), 0.97) == 0.5
    assert choose_threshold(confidence, np.arange(100) >= 80, 0.97) is None


def test_with_the_margin_a_small_samples_threshold_holds_nineteen_times_in_twenty():
    """Each row is right as often as it says, so the true accuracy above `p` is (1 + p) / 2."""
    draw, held = np.random.default_rng(0), {"plain": [], "margin": []}
    similarity = np.full((200, 3), 0.5)
    for _ in range(100):
        said = draw.uniform(0.05, 1, 200)
        right = draw.random(200) < said
        found = fit_calibration(said, right, 20, similarity)
        confidence, errors = (
            calibrated(found, said, similarity),
            fitting_errors(found, said, similarity),
        )
        for name, given in {"plain": None, "margin": errors}.items():
            if threshold := choose_threshold(confidence, right, 0.8, given):
                held[name].append(said[confidence >= threshold].min() >= 0.6)
    assert len(held["margin"]) > 95
    assert np.mean(held["plain"]) < 0.85 < 0.9 < np.mean(held["margin"])


def test_each_row_of_a_sample_is_judged_without_itself_and_its_copies():
    sample = Sample(["t"] * 20, [0] * 20, [row // 2 for row in range(20)])
    found = sample.out_of_fold(
        lambda known, own: np.array([[row, len(known), row ^ 1 in known] for row in own])
    )
    assert found.tolist() == [[row, 16, 0] for row in range(20)]


@pytest.mark.parametrize(
    ("precision", "recall", "cut"), [(0.9, None, 0.8), (None, 0.91, 0.3), (0.7, 0.7, 0.4)]
)
def test_the_cut_off_meets_the_need_and_is_otherwise_the_best(precision, recall, cut):
    """With calibrated probabilities, the precision is (1 + cut) / 2 and the recall 1 - cut²."""
    draw = np.random.default_rng(0)
    probability = draw.random(50_000)
    truth = (draw.random(50_000) >= probability).astype(int).tolist()
    found = cut_off(probability, truth, CutOffNeeds(positive=0, precision=precision, recall=recall))
    assert found == pytest.approx([cut, 1 - cut], abs=0.02)
    outputs = np.stack([logit([cut - 0.03, cut + 0.03]), [0, 0]], 1)
    assert TASKS["class"]("ab").decode(outputs, found).predicted == [1, 0]


def test_a_cut_off_is_not_set_on_the_rows_that_it_is_scored_on():
    """Only one fold has a positive row with a low probability, so no other cut-off finds it."""
    probability = np.array([0.05, *[0.1] * 49, *[0.9] * 50])
    raw = Decoded(
        (probability > 0.5).astype(int).tolist(), np.maximum(probability, 1 - probability)
    )
    needs = CutOffNeeds(positive=1, precision=None, recall=1)
    found = at_cut_off(raw, [1, *[0] * 49, *[1] * 50], range(100), needs)
    assert found.predicted[:6] == [0, 1, 1, 1, 1, 0]


def test_roc_auc_and_average_precision_rank_by_the_positive_class():
    task, outputs = TASKS["class"](["bad", "ok"]), np.outer([3, 1, -1, -2], [1, 0])
    predicted, probability = task.decode(outputs)
    found = metrics(task, [0, 1, 0, 1], predicted, "bad", probability)
    assert (found.roc_auc, found.average_precision) == pytest.approx((3 / 4, (1 + 2 / 3) / 2))
    assert task.probabilities(outputs)[:, 0] == pytest.approx(expit([3, 1, -1, -2]))


def test_label_thresholds_are_tuned_on_rows_that_are_not_trained_on():
    texts = [f"{'abcdefghij'[i % 10]}x{'abcde'[i // 10 % 5]} ref {i}" for i in range(100)]
    rows = LabelledRows(list(range(100)), [[i % 2] for i in range(100)], texts)
    training, tuning = hold_back(Training(None, TASKS["multi"]("ab"), rows, None, None), seed=0)
    assert (len(training.train.rows), len(tuning.rows)) == (86, 14)
    assert not {row % 50 for row in training.train.rows} & {row % 50 for row in tuning.rows}
