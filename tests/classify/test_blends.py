"""Blends of made-up members, whose right weights and scores are known."""

import numpy as np
import pytest
from scipy.stats import norm

from transformerbench.classify.blending import Blender
from transformerbench.classify.evaluation import Evaluation, Speed
from transformerbench.classify.methods.blend.evaluating import Blending
from transformerbench.classify.ranking import pooled
from transformerbench.classify.validation import note_outputs, unscored_fold
from transformerbench.data.examples import Examples
from transformerbench.tasks.corpus import Corpus
from transformerbench.tasks.regression import Regression
from transformerbench.tasks.single_label import SingleLabel
from transformerbench.tasks.solvers import NEVER

TWO = SingleLabel(["a", "b"])


def witness(truth, distance, seed):
    """Logits of two normal classes that lie so far apart. Independent ones simply add up."""
    seen = np.random.default_rng(seed).normal(distance * (np.array(truth) - 0.5))
    return np.outer(seen * distance / 2, [-1, 1]).astype(np.float32)


def weights(task, outputs, truth):
    blender = Blender(task, outputs, truth, range(len(truth)), task.prior(truth), False)
    return blender.fit(range(len(outputs)))


def test_the_weights_undo_each_members_scale_and_leave_out_one_that_misleads():
    truth = [0, 1] * 5000
    outputs = [4 * witness(truth, 1, 1), witness(truth, 2, 2) / 2, -witness(truth, 1, 3)]
    assert weights(TWO, outputs, truth).members == pytest.approx([0.25, 2, 0], rel=0.07, abs=0.01)


def test_numbers_are_blended_in_their_own_units():
    """Each member has half of the value, about a mean of its own."""
    first, second = np.random.default_rng(0).normal(0, 1000, (2, 2000, 1)).astype(np.float32)
    truth, outputs = (50_000 + first + second)[:, 0], [50_000 + first, 40_000 + 2 * second]
    found = weights(Regression(), outputs, truth.tolist())
    assert found.members == pytest.approx([1, 0.5], rel=0.01)
    assert found.outputs(Regression(), outputs)[:, 0] == pytest.approx(truth, abs=30)


def test_a_class_that_a_fold_never_saw_does_not_ruin_the_weights():
    truth = [0, 1] * 2000
    outputs = [
        np.pad(witness(truth, 2, seed), [(0, 0), (0, 1)], constant_values=NEVER) for seed in (1, 2)
    ]
    truth[:3] = [2] * 3
    found = weights(SingleLabel("abc"), outputs, truth)
    assert found.members == pytest.approx([1, 1], rel=0.12)


def member(corpus, splits, name, outputs, rate, folder):
    folds, is_quick = [unscored_fold(corpus, split) for split in splits], name == "words"
    for fold in folds:
        note_outputs(fold, corpus.task, outputs[fold.held_out], [], folder)
    speed = Speed(
        rows_per_s=rate, latency_ms=1e3 / rate, peak_mib=1, engine=None if is_quick else "native"
    )
    return Evaluation(
        method="tfidf" if is_quick else "frozen",
        model=name,
        training="",
        classes=corpus.classes,
        labelled_rows=len(outputs),
        folds=folds,
        speed=speed,
    )


@pytest.fixture
def offers(tmp_path):
    """Takes the rows, and each member's distance between the classes and its rows a second."""

    def blend(rows, holdout=False, **members):
        Examples([f"row {i}x" for i in range(rows)], ["a", "b"] * (rows // 2)).save(tmp_path / "e")
        corpus, evaluations = Corpus(tmp_path / "e"), []
        splits = corpus.splits(5, None, 0, holdout)
        for seed, (name, (distance, rate)) in enumerate(members.items()):
            outputs = witness(corpus.truth(range(rows)), distance or 1, seed + 1)
            outputs = outputs if distance else np.random.default_rng(seed).permutation(outputs)
            evaluations.append(member(corpus, splits, name, outputs, rate, tmp_path))
        return {
            each.model: each for each in Blending(corpus, evaluations, False, tmp_path).offers()
        }

    return blend


def accuracy(evaluation):
    return np.equal(*pooled(evaluation.folds)[:2]).mean()


@pytest.mark.parametrize("holdout", [False, True])
def test_a_blend_has_the_score_and_the_speed_of_its_members_together(offers, holdout):
    found = offers(5000, holdout, words=(1.2, 4000), small=(1.6, 1000), idle=(0, 500))
    assert list(found) == ["small + words"]
    (blend,) = found.values()
    assert accuracy(blend) == pytest.approx(norm.cdf(2 / 2), abs=0.025)  # 1.2² + 1.6² = 2²
    speed = blend.speed
    assert (speed.rows_per_s, speed.latency_ms, speed.head_seconds) == pytest.approx(
        (800, 1.25, 1 / 4000)
    )


@pytest.mark.parametrize(
    ("rate", "preferred"), [(1000, "good + other + words"), (5, "good + words")]
)
@pytest.mark.slow
def test_a_member_stays_only_if_it_earns_its_cost(offers, rate, preferred):
    """The third adds over half a point."""
    found = offers(20_000, words=(1.2, 4000), good=(1.6, 1000), other=(0.42, rate))
    assert [name for name, each in found.items() if each.is_preferred] == [preferred]


@pytest.mark.parametrize("holdout", [False, True])
def test_a_blend_learns_nothing_from_the_period_that_it_is_scored_on(tmp_path, holdout):
    """The labels have risen by 3 since the members were trained. Each has an error of 1 too."""
    signal, *errors = np.random.default_rng(0).normal(size=(3, 2000, 1)).astype(np.float32)
    labels = list(map(str, 3 + 2 * signal[:, 0]))
    texts, times = [f"row {i}x" for i in range(2000)], [*range(1, 2001)]
    Examples(texts, labels, [], "number", times).save(tmp_path / "e")
    corpus = Corpus(tmp_path / "e")
    splits = corpus.splits(5, None, 0, holdout)
    members = [
        member(corpus, splits, str(at), 2 * signal + e, 1000, tmp_path)
        for at, e in enumerate(errors)
    ]
    (blend,) = Blending(corpus, members, False, tmp_path).offers()
    rmse = corpus.task.score("rmse", *pooled(blend.folds)[:2])
    assert (rmse, blend.blend.bias) == (pytest.approx((9 + 1 / 2) ** 0.5, rel=0.04), [0])


def test_many_useless_members_on_few_rows_make_no_blend_that_seems_to_have_learned(offers):
    found = offers(100, **{f"m{number}": (0, 1000) for number in range(12)})
    assert max(map(accuracy, found.values()), default=0.5) < 0.62


def test_a_folds_outputs_do_not_depend_on_its_own_labels(offers, monkeypatch):
    members = {"words": (1.5, 4000), "small": (1.5, 1000)}
    (before,) = offers(1000, **members).values()
    real, flipped = Blending.__init__, before.folds[0].held_out[:40]

    def with_other_labels(self, corpus, evaluations, *more):
        for each in evaluations:
            each.folds[0].truth[: len(flipped)] = [
                1 - t for t in each.folds[0].truth[: len(flipped)]
            ]
        real(self, corpus, evaluations, *more)

    monkeypatch.setattr(Blending, "__init__", with_other_labels)
    (after,) = offers(1000, **members).values()
    same = [
        np.allclose(np.load(a.outputs), np.load(b.outputs), atol=0.01)
        for a, b in zip(before.folds, after.folds, strict=True)
    ]
    assert same == [True, False, False, False, False]
