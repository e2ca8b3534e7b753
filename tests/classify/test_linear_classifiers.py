"""Linear heads, TF-IDF, and the calibration of their confidence."""

import random
import re
import string
import zlib

import numpy as np
import pytest
from scipy.special import expit, logit, softmax
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from tiny import labelled_rows
from transformerbench.classify.calibration import calibrated, fit_calibration
from transformerbench.classify.linear import HeadFitter
from transformerbench.classify.method import Outline
from transformerbench.classify.methods.tfidf import model as tfidf
from transformerbench.classify.methods.tfidf.model import Tfidf
from transformerbench.classify.ngrams import BUCKETS, count_ngrams
from transformerbench.classify.registry import METHODS
from transformerbench.classify.weights import read_arrays
from transformerbench.errors import UserError
from transformerbench.tasks import solvers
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
    model = Tfidf.fit(texts, [0, 1] * 30, TWO, imbalanced=False)
    model.save(folder := tmp_path / "model")
    assert {path.suffix for path in folder.iterdir()} == {".safetensors"}
    assert np.array_equal(Tfidf.load(folder)(texts), model(texts))
    (folder / tfidf.WEIGHTS_FILE).write_bytes(b"cut short")
    with pytest.raises(UserError, match="missing or damaged"):
        Tfidf.load(folder)


def test_calibration_finds_how_overconfident_a_model_is():
    draw = np.random.default_rng(0)
    said = draw.uniform(0.5, 0.999, 20_000)
    found = fit_calibration(said, draw.random(20_000) < expit(0.5 * logit(said) - 0.3), 2)
    assert (found.slope, found.intercept) == pytest.approx((0.5, -0.3), abs=0.05)


def test_without_errors_to_learn_from_a_guess_stays_a_guess():
    found = fit_calibration([0.4, 0.5] * 100, [1] * 200, classes=10)
    guess, usual = calibrated(found, [0.1, 0.45])
    assert guess < 0.5 and usual > 0.97


def test_saved_tfidf_holds_no_piece_of_a_text(tmp_path):
    texts = [f"{text} Zorbulina DE44500105175407324931" for text, _ in labelled_rows(60)]
    Tfidf.fit(texts, [0, 1] * 30, TWO, imbalanced=False).save(tmp_path / "model")
    stored = b"".join(path.read_bytes() for path in (tmp_path / "model").iterdir()).lower()
    assert not re.search(rb"zorb|ulina|de445|w1\d\d", stored.replace(b"\0", b""))


def test_words_that_training_lacked_do_not_weaken_a_text_or_a_pairs_likeness():
    texts = [text for text, _ in labelled_rows(60)]
    model = Tfidf.fit(list(zip(texts, texts, strict=True)), [0, 1] * 30, TWO, imbalanced=False)
    features = model._features([texts[0], f"{texts[0]} новое слово", ""])
    assert features.multiply(features).sum(1) == pytest.approx([1, 1, 1])


def test_long_numbers_all_count_alike_and_short_codes_do_not():
    def differ(*texts):
        counts = count_ngrams(texts)
        return bool((counts[[0]] != counts[[1]]).nnz)

    assert not differ("pay DE89 3704 0044 0532 0130 00", "pay DE44500105175407324931")
    assert not differ("call 030-1234567", "call 0171 7654321")
    assert differ("error E1234567", "error E7654321")


def test_ngrams_are_counted_within_each_text_and_keep_their_hashes():
    counts = count_ngrams(["Ab ab", "", "ab"])
    words, characters = counts[:, :BUCKETS], counts[:, BUCKETS:]
    # "ab" twice and their pair; then the 7, 6 and 5 n-grams of " ab ab ".
    assert (sorted(words[[0]].data), characters[[0]].sum()) == ([1, 2], 18)
    assert (counts[[2]] != count_ngrams(["ab"])).nnz == 0
    mixed = (zlib.crc32(b"ab") + 1) * 0x9E3779B97F4A7C15 % 2**64
    assert words[[2]].indices.tolist() == [mixed >> 40]  # saved models depend on it


@pytest.mark.parametrize(
    ("keywords", "filler"),
    [
        (["退款", "快递"], "请问我的还没好怎么办"),
        (["へんきん", "はいそう"], "についておしえてください"),
        (["คืนเงิน", "จัดส่ง"], "ขอสอบถามเรื่องหน่อยครับ"),
        (["iPhone退款", "iPhone快递"], ["ok ", "my ", "请", "问", "the ", "了"]),
    ],
)
def test_tfidf_learns_short_texts_without_spaces(keywords, filler):
    draw, labels = random.Random(0), [0, 1] * 60
    texts = [keywords[i].join("".join(draw.choices(filler, k=3)) for _ in "ab") for i in labels]
    model = Tfidf.fit(texts[:80], labels[:80], TWO, imbalanced=False)
    assert model(texts[80:]).argmax(1).tolist() == labels[80:]


def test_each_of_many_classes_keeps_its_own_words(tmp_path, monkeypatch):
    for module in (solvers, tfidf):  # 20 weights for each class, and 50 classes with 150 keywords
        monkeypatch.setattr(module, "MOST_SPARSE_WEIGHTS", 1000)
    draw, labels = random.Random(0), [*range(50)] * 6
    words = ["".join(draw.choices(string.ascii_lowercase, k=6)) for _ in range(170)]
    texts = [f"{words[row % 150]} {' '.join(draw.sample(words[150:], 3))}" for row in range(600)]
    task = SingleLabel([*map(str, range(51))])
    Tfidf.fit(texts[:300], labels, task, imbalanced=False).save(tmp_path / "model")
    assert len(read_arrays(tmp_path / "model" / tfidf.WEIGHTS_FILE)["weights"]) <= 1000
    assert np.mean(Tfidf.load(tmp_path / "model")(texts[300:]).argmax(1) == labels) > 0.95


def test_the_opening_of_a_long_text_is_learned_apart_from_the_rest():
    """The label's word comes first and the other's last, so a whole text says nothing."""
    filler, method = "word " * 100, METHODS["opening"]
    texts, truth = [f"north {filler} south", f"south {filler} north"] * 10, [0, 1] * 10
    model = method.fit(texts, truth, SingleLabel(["a", "b"]), False)
    assert model([f"north {filler}" + " south" * 50, "south"]).argmax(1).tolist() == [0, 1]
    outlines = [Outline(500, False, True), Outline(300, False, True), Outline(500, False, False)]
    assert list(map(method.suits, outlines)) == [True, False, False]
