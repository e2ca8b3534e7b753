"""Each task's scores, intervals, folds, linear model and thresholds, against known answers."""

import json
from collections import Counter

import numpy as np
import pytest
from scipy import sparse
from scipy.special import expit
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from transformerbench.classify.linear import HeadFitter, pair_features
from transformerbench.classify.metrics import score_interval
from transformerbench.classify.ranking import merit
from transformerbench.classify.validation import Fitted, score_fold
from transformerbench.data.examples import Examples
from transformerbench.tasks.corpus import Corpus
from transformerbench.tasks.matching import with_new_labels
from transformerbench.tasks.multi_label import MultiLabel
from transformerbench.tasks.regression import Regression
from transformerbench.tasks.single_label import SingleLabel

MULTI, NUMBER = MultiLabel("abcd"), Regression()


def as_lists(marks):
    return [np.flatnonzero(row).tolist() for row in marks]


def sample(task, rows, draw, signal=1.0):
    """Labels, and predictions that are as good as `signal` says."""
    if task is NUMBER:
        truth = draw.normal(size=rows)
        return truth.round().tolist(), (signal * truth + draw.normal(size=rows)).tolist()
    marks, noise = draw.random((2, rows, 4)) < [0.5, 0.3, 0.2, 0.1]
    return as_lists(marks), as_lists(np.where(draw.random((rows, 1)) < 0.6 * signal, marks, noise))


def test_the_scores_of_several_labels_are_those_worked_out_by_hand():
    # a: 2 right of 2 true and 3 said; b: 1 of 2 and 1; c: 0 of 1 and 0; d never occurs.
    scores = MULTI.scores([[0, 1], [0], [1, 2], []], [[0, 1], [0], [0], []])
    expected = {"accuracy": 3 / 4, "f1_micro": 6 / 9, "f1": (4 / 5 + 2 / 3) / 3}
    assert scores == pytest.approx(expected | {"precision": (2 / 3 + 1) / 3, "recall": 1.5 / 3})


def test_the_scores_of_a_number_are_those_worked_out_by_hand():
    expected = {"spearman": 0.8, "pearson": 8.5 / (5 * 20.75) ** 0.5, "rmse": 2.75**0.5, "r2": -1.2}
    assert NUMBER.scores([1, 2, 3, 4], [1, 3, 2, 7]) == pytest.approx(expected)
    constant = NUMBER.scores([1, 3], [2, 2])
    assert constant == {"spearman": None, "pearson": None, "rmse": 1, "r2": 0}


@pytest.mark.parametrize(
    ("task", "metric"), [(task, metric) for task in (MULTI, NUMBER) for metric in task.metrics]
)
def test_a_rows_influence_is_what_leaving_it_out_changes(task, metric):
    truth, predicted = sample(task, 2000, np.random.default_rng(0))
    whole, influences = (
        task.score(metric, truth, predicted),
        task.influences(metric, truth, predicted),
    )
    changes = [
        1999 * (whole - task.score(metric, *(x[:i] + x[i + 1 :] for x in (truth, predicted))))
        for i in range(10)
    ]
    assert (influences - influences.mean())[:10] == pytest.approx(changes, abs=0.02)


@pytest.mark.parametrize(("task", "metric"), [(MULTI, "f1"), (NUMBER, "spearman"), (NUMBER, "r2")])
def test_the_interval_holds_the_true_score_about_95_times_in_100(task, metric):
    draw = np.random.default_rng(0)
    true = task.score(metric, *sample(task, 50_000, draw))
    ends = [score_interval(task, metric, *sample(task, 150, draw), range(150)) for _ in range(200)]
    assert 180 <= sum(low <= true <= high for low, high in ends) <= 198


@pytest.mark.parametrize("task", [MULTI, NUMBER], ids=["multi", "number"])
def test_guesses_do_not_count_as_learned_and_real_predictions_do(task):
    draw = np.random.default_rng(0)
    scatter = np.std([task.above_chance(*sample(task, 200, draw, 0)) for _ in range(200)])
    assert scatter == pytest.approx(1, abs=0.15)
    found = [merit(task, task.metrics[0], *sample(task, 200, draw, s), range(200)) for s in (0, 1)]
    assert [each.learned for each in found] == [False, True]


def corpus_of(path, labels, kind):
    Examples([f"text {i}" for i in range(len(labels))], labels, [], kind).save(path)
    return Corpus(path)


def test_folds_share_out_every_label_and_every_range_of_numbers(tmp_path):
    lists = [["common"]] * 160 + [["common", "rare"]] * 5 + [["other"]] * 25 + [[]] * 10
    corpus = corpus_of(tmp_path / "multi", list(map(json.dumps, lists)), "multi")
    for split in corpus.splits(5, None, 0):
        held_out = Counter(label for row in split.held_out for label in lists[row])
        assert (held_out, len(split.held_out)) == ({"common": 33, "rare": 1, "other": 5}, 40)
    corpus = corpus_of(tmp_path / "number", [repr(1.1**i) for i in range(200)], "number")
    for split in corpus.splits(5, 100, 0):
        assert Counter(row // 20 for row in split.held_out) == dict.fromkeys(range(10), 2)


@pytest.mark.parametrize("form", [np.asarray, sparse.csr_matrix])
def test_the_head_for_several_labels_is_a_logistic_regression_for_each(form):
    draw = np.random.default_rng(0)
    vectors = draw.normal(size=(400, 6)).astype(np.float32)
    marks = draw.random((400, 4)) < expit(vectors[:, :4]) * [1, 1, 0.5, 0]
    ours = expit(MULTI.fit_linear(form(vectors), as_lists(marks), 0.5, 0).logits(vectors))
    for label in range(3):
        theirs = LogisticRegression(C=0.5).fit(vectors, marks[:, label]).predict_proba(vectors)
        assert ours[:, label] == pytest.approx(theirs[:, 1], abs=0.02)
    assert not ours[:, 3].any()


def test_the_head_for_a_number_is_ridge_regression_in_its_own_units():
    draw = np.random.default_rng(0)
    vectors = (3 + draw.normal(size=(200, 6))).astype(np.float32)
    prices = (1e5 + 900 * vectors[:, 0] + draw.normal(0, 100, 200)).tolist()
    theirs = make_pipeline(StandardScaler(), Ridge(100)).fit(vectors, prices).predict(vectors)
    ours = HeadFitter(NUMBER).fit(vectors, prices, 0.01).logits(vectors)[:, 0]
    assert ours == pytest.approx(theirs, abs=0.1)


def test_a_pairs_features_are_the_same_from_sparse_vectors():
    first, second = np.array([[1.0, 0]]), np.array([[0.6, 0.8]])
    expected = np.array([[1, 0, 0.6, 0.8, 0.4, 0.8, 0.6, 0, 0.6]])
    assert pair_features(first, second) == pytest.approx(expected)
    assert pair_features(*map(sparse.csr_matrix, (first, second))).toarray() == pytest.approx(
        expected
    )


def test_each_threshold_lies_where_its_label_is_told_apart():
    marks = np.random.default_rng(0).random((2000, 4)) < [0.5, 0.3, 0.2, 0]
    logits = np.where(marks, 0.5, -0.5) + np.array([0, -2, -4, -7])
    thresholds = MULTI.tune_thresholds(logits, as_lists(marks))
    assert thresholds[:3] == pytest.approx(expit([0, -2, -4]), rel=0.15)
    assert MULTI.decode(logits, thresholds).predicted == as_lists(marks)


def test_held_out_labels_have_no_part_in_a_folds_predictions(tmp_path):
    draw, fitter = np.random.default_rng(0), HeadFitter(MULTI)
    vectors = draw.normal(size=(300, 6)).astype(np.float32)
    marks = draw.random((300, 4)) < expit(2 * vectors[:, :4] - 2)

    def predicted(split=None):
        labels = [json.dumps(MULTI.named(each)) for each in as_lists(marks)]
        corpus = corpus_of(tmp_path / "examples", labels, "multi")

        def fit(train):
            given = (vectors[train], corpus.truth(train), 0.1)
            head = fitter.fit(*given)
            return Fitted(lambda rows: head.logits(vectors[rows]), fitter.thresholds(*given))

        split = split or corpus.splits(3, None, 0)[0]
        return split, score_fold(corpus, split, fit).predicted

    split, before = predicted()
    marks[split.held_out] = ~marks[split.held_out]
    assert (predicted(split)[1], any(before)) == (before, True)


def test_another_files_labels_are_matched_by_their_spelling():
    task, truth = with_new_labels(SingleLabel(["False", "True"]), ["1", "0", "TRUE", "maybe"])
    assert (task.labels, truth) == (["False", "True", "maybe"], [1, 0, 1, 2])
    task, truth = with_new_labels(MULTI, ['["B", "z"]', "[]"])
    assert (task.labels[4:], truth) == (["z"], [[1, 4], []])
    task, truth = with_new_labels(MultiLabel(["a, b", "c"]), ['["a", "b", "c"]'])
    assert (task.labels, truth) == (["a, b", "c"], [[0, 1]])
