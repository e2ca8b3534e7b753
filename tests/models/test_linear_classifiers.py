"""Linear heads, TF-IDF, and the calibration of their confidence."""

import numpy as np
import pytest
from scipy.special import expit, logit, softmax
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from tiny import labelled_rows
from transformerbench.errors import UserError
from transformerbench.models.classifiers.confidence import calibrated, fit_calibration
from transformerbench.models.classifiers.linear import HeadFitter
from transformerbench.models.classifiers.tfidf import WEIGHTS_FILE, Tfidf
from transformerbench.tasks.single_label import SingleLabel

TWO = SingleLabel("ab")


def vectors_of(labels, signal, width=20):
    draw = np.random.default_rng(0)
    centres = signal * draw.normal(size=(max(labels) + 1, width))
    noisy = centres[labels] + draw.normal(size=(len(labels), width))
    return (3 + noisy * draw.uniform(0.5, 2, width)).astype(np.float32)


@pytest.mark.parametrize("present", [[0, 1], [0, 1, 2], [0, 2]])
def test_a_head_gives_the_probabilities_of_scikit_learns_pipeline(present):
    labels = present * 100
    vectors = vectors_of(labels, 0.3)
    head = HeadFitter(SingleLabel("abc"[: max(present) + 1])).fit(vectors, labels, 0.1)
    theirs = make_pipeline(StandardScaler(), LogisticRegression(C=0.1, tol=1e-8))
    expected = theirs.fit(vectors.astype(float), labels).predict_proba(vectors)
    assert softmax(head.logits(vectors), 1)[:, present] == pytest.approx(expected, abs=2e-3)


def test_the_penalty_is_tuned_to_the_data():
    labels = [0, 1] * 300
    noise = vectors_of(labels, 0.1, width=200)
    # Only the small difference between two dimensions tells the classes apart.
    subtle = vectors_of(labels, 0, width=10)
    subtle[:, 1] = subtle[:, 0] + 0.2 * np.array(labels)
    assert HeadFitter(TWO).tune_c(noise, labels) <= 0.01 < HeadFitter(TWO).tune_c(subtle, labels)


def test_with_imbalanced_classes_the_rare_one_is_still_predicted():
    labels = [0] * 570 + [1] * 30
    vectors = vectors_of(labels, 0.25)
    heads = [HeadFitter(TWO, on).fit(vectors, labels, 0.01) for on in (False, True)]
    found = [head.logits(vectors).argmax(1) for head in heads]
    assert found[0].sum() == 0 < found[1][570:].sum()


@pytest.mark.parametrize("spaces", [" ", ""])
def test_saved_tfidf_gives_the_same_logits_and_holds_no_pickle(tmp_path, spaces):
    texts = [text.replace(" ", spaces) + "é好" * 4 for text, _ in labelled_rows(60)]
    model, _ = Tfidf.fit(texts, [0, 1] * 30, TWO, imbalanced=False)
    model.save(folder := tmp_path / "model")
    assert {path.suffix for path in folder.iterdir()} == {".json", ".safetensors"}
    assert np.array_equal(Tfidf.load(folder)(texts), model(texts))
    (folder / WEIGHTS_FILE).write_bytes(b"cut short")
    with pytest.raises(UserError, match="missing or damaged"):
        Tfidf.load(folder)


def test_calibration_finds_how_overconfident_a_model_is():
    draw = np.random.default_rng(0)
    said = draw.uniform(0.5, 0.999, 20_000)
    found = fit_calibration(said, draw.random(20_000) < expit(0.5 * logit(said) - 0.3))
    assert (found.slope, found.intercept) == pytest.approx((0.5, -0.3), abs=0.05)


def test_without_errors_to_learn_from_the_probability_stays_as_it_is():
    found = fit_calibration([0.6, 1.0] * 4, [1] * 8)
    assert calibrated(found, [0.6, 1.0]) == pytest.approx([0.6, 1.0], abs=1e-3)
