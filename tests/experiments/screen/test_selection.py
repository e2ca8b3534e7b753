"""Which encoders a screen goes on with, on made-up vectors and a made-up clock."""

import math

import numpy as np
import pytest

from tiny import labelled_rows
from transformerbench.checkpoints.sizes import ModelSize
from transformerbench.checkpoints.source import ModelPin
from transformerbench.classify.finalists import ScreenedModel
from transformerbench.classify.methods.frozen.vectors import Encoder, Vectors
from transformerbench.data.examples import Examples
from transformerbench.data.splits import stratified_order
from transformerbench.experiments.screen.candidate import Candidate, Screening
from transformerbench.experiments.screen.selection import Selection
from transformerbench.jobs.spec import Target
from transformerbench.measure.worker import Workers
from transformerbench.storage.progress import Progress
from transformerbench.tasks.corpus import Corpus

ROWS = 2000
PIN = ModelPin(repository="x", folder=None, revision="r", random_weights=False)
TARGET = Target(machine="here", device="cpu", threads=1, seed=0)


@pytest.fixture
def screen(here, monkeypatch):
    """Takes each encoder's signal and its seconds for all rows. A signal of `None` crashes."""
    Examples(*map(list, zip(*labelled_rows(ROWS), strict=True))).save(here / "examples")
    corpus, spent, embedded = Corpus(here / "examples"), [], []
    order = stratified_order(corpus.truth(range(ROWS)), 0)
    problem = Screening(corpus, corpus.splits(5, None, 0), False, order, "accuracy", 0)

    def run(seconds=math.inf, **encoders):
        def worker(_, __, request):
            signal, whole = encoders[request.name]
            slow = whole / ROWS > request.slowest_row_seconds
            texts = request.texts[: 32 if slow else None]
            vectors = np.random.default_rng(len(texts)).normal(size=(len(texts), 8))
            vectors[:, 0] += [signal * text.startswith("w1 ") for text in texts]
            spent.append(whole * len(texts) / ROWS)
            embedded.extend([request.name] * len(texts))
            before, speed = request.measured, {"latency_ms": 1, "row_seconds": whole / ROWS}
            now = {"seconds": before.seconds + spent[-1], "rows": before.rows + len(texts)}
            return vectors.astype(np.float32), before.model_copy(update=now | speed)

        def embed(candidate, rows, slowest):
            name, encoder = candidate.result.name, Encoder(PIN, here, TARGET, None)
            if encoders[name][0] is None:
                candidate.result.status = "failed"
                return False
            return candidate.vectors.embed(encoder, order[:rows], Progress(), 0, name, slowest)

        monkeypatch.setattr(Workers, "call", worker)
        candidates = [
            Candidate(
                problem,
                ScreenedModel(name=name, pin=PIN),
                Vectors(corpus, here / f"{name}.npz"),
                ModelSize(8, depth, 0),
            )
            for depth, name in enumerate(encoders, 1)
        ]
        spent.clear(), embedded.clear()
        ranked = Selection(problem, candidates, embed, lambda: seconds - sum(spent)).run()
        run.seconds, run.embedded = sum(spent), list(embedded)
        run.expected_rows = {each.result.name: each.expected_rows for each in ranked}
        return {candidate.result.name: candidate.result for candidate in ranked}

    return run


def test_a_weak_encoder_is_dropped_on_a_sample_but_the_quickest_stays(screen):
    found = screen(quick=(1, 10), weak=(1, 20), good=(4, 30))
    assert screen.expected_rows == {name: each.rows for name, each in found.items()}
    assert [(name, each.rows) for name, each in found.items()] == [
        ("good", ROWS),
        ("quick", ROWS),
        ("weak", 300),
    ]
    # Two normal classes that lie four deviations apart can be told apart 97.7% of the time.
    assert found["good"].scores["accuracy"] == pytest.approx(0.977, abs=0.01)
    assert (found["good"].embed_seconds, found["weak"].embed_seconds) == pytest.approx((30, 3))
    assert found["good"].speed.rows_per_s == pytest.approx(ROWS / 30)
    assert len(screen.embedded) == 2 * ROWS + 300
    assert [point[0].train_rows for point in found["good"].evaluation.curve] == [200, 400, 800]


def test_the_time_limit_holds_and_says_what_more_would_need(screen):
    found = screen(100, quick=(1, 10), good=(3, 50), slow=(6, 500))
    assert (list(found), screen.seconds <= 100) == (["good", "quick", "slow"], True)
    assert (found["slow"].status, found["good"].rows) == ("skipped", ROWS)
    assert found["slow"].needed_seconds == pytest.approx(500, rel=0.02)


def test_one_encoder_is_scored_in_full_however_short_the_time(screen):
    found = screen(1, broken=(None, 1), quick=(2, 10), good=(4, 20))
    assert [
        (name, each.status, len(each.evaluation.folds) if each.evaluation else 0)
        for name, each in found.items()
    ] == [
        ("quick", "ok", 5),
        ("broken", "failed", 0),
        ("good", "skipped", 0),
    ]


@pytest.mark.slow
def test_another_screen_embeds_only_what_is_new_or_damaged(screen, here):
    screen(quick=(3, 10), good=(3, 20))
    (here / "good.npz").write_bytes((here / "good.npz").read_bytes()[:-900])
    found = screen(quick=(3, 10), good=(3, 20), new=(3, 30))
    assert (set(screen.embedded), found["quick"].embed_seconds) == ({"good", "new"}, 10)


def test_every_start_of_the_order_has_the_classes_in_proportion():
    labels = [0] * 900 + [1] * 100
    order = stratified_order(labels, 0)
    assert sorted(order) == list(range(1000))
    assert [sum(labels[i] for i in order[:rows]) for rows in (2, 50, 500)] == [1, 5, 50]
