"""Which encoders a screen goes on with, on made-up vectors and a made-up clock."""

from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest

from tiny import labelled_rows
from transformerbench.checkpoints.sizes import ModelSize
from transformerbench.checkpoints.source import ModelPin
from transformerbench.classify.finalists import ScreenedModel
from transformerbench.classify.methods.frozen.vectors import Embedded, Encoder, Vectors
from transformerbench.data.examples import Examples
from transformerbench.data.splits import stratified_order
from transformerbench.errors import UserError
from transformerbench.experiments.screen import candidate
from transformerbench.experiments.screen.candidate import SIZE_POWER, Candidate
from transformerbench.experiments.screen.clock import Clock
from transformerbench.experiments.screen.problem import Screening
from transformerbench.experiments.screen.search import Search
from transformerbench.experiments.screen.sizing import Sizing
from transformerbench.jobs.spec import Target
from transformerbench.storage.progress import Progress
from transformerbench.tasks.corpus import Corpus

ROWS = 2000
PIN = ModelPin(repository="x", folder=None, revision="r", random_weights=False)
TARGET = Target(machine="here", device="cpu", threads=1, seed=0)


@pytest.fixture
def screen(here, monkeypatch):
    """Takes each encoder's signal and its seconds for all rows. A signal of `None` crashes.

    The encoders' noise is independent, so each adds to the others as much as its signal allows.
    That of `curved` also shows the class in a way that only a kernel head can read.
    """
    Examples(*map(list, zip(*labelled_rows(ROWS), strict=True))).save(here / "examples")
    corpus, spent, embedded = Corpus(here / "examples"), [], []
    monkeypatch.setattr(candidate, "time", SimpleNamespace(monotonic=lambda: sum(spent)))

    def problem_of(rows, seconds=0):
        spent.append(seconds)
        return Screening(corpus, corpus.splits(5, rows, 0), False, "accuracy", 0)

    def run(seconds=None, sizes=False, other_rows=0, blends=False, splitting=(), **encoders):
        def worker(request):
            (signal, whole), texts = encoders[request.name], request.texts
            seed = [len(texts), *request.name.encode()]
            vectors = np.random.default_rng(seed).normal(size=(len(texts), 8))
            vectors[:, 0] += [signal * text.startswith("w1 ") for text in texts]
            if request.name == "curved":
                signs = np.array([1 if text.startswith("w1 ") else -1 for text in texts])
                vectors[:, 2] = vectors[:, 1] * signs
            spent.append(whole * len(texts) / ROWS)
            embedded.extend([request.name] * len(texts))
            before = request.measured
            now = {"seconds": before.seconds + spent[-1], "rows": before.rows + len(texts)}
            measured = before.model_copy(update=now | {"latency_ms": 1, "width": 8})
            return Embedded(vectors.astype(np.float32), {}, measured)

        def embed(own, rows):
            name, encoder = own.result.name, Encoder(PIN, here, TARGET, None)
            if encoders[name][0] is None:
                own.result.status = "failed"
                return False
            own.vectors.embed(encoder, rows, Progress(), 0, name, worker)
            return True

        spent.clear(), embedded.clear()
        problem, clock = (
            problem_of(None),
            Clock(seconds and seconds / 60, Progress(), lambda: sum(spent)),
        )
        candidates = [
            Candidate(
                problem,
                ScreenedModel(name=name, pin=PIN),
                Vectors(corpus, here / f"{name}.npz"),
                ModelSize(8, whole, 0),
            )
            for name, (_, whole) in encoders.items()
        ]
        if sizes:
            job = SimpleNamespace(folds=5, holdout=False, may_hold_out=True, other_rows=other_rows)
            times = iter(splitting)  # the seconds of each split in turn
            sizing = Sizing(corpus, job, clock, lambda rows: problem_of(rows, next(times, 0)))
            problem = sizing.choose(candidates, embed)
            run.reserved = clock.reserved
        for each in candidates:
            each.problem = replace(problem, other_rows=other_rows, blends=blends)
        ranked = Search(problem, candidates, embed, clock).run()
        run.seconds, run.embedded = sum(spent), list(embedded)
        return {each.result.name: each.result for each in ranked}

    return run


def test_a_weak_encoder_is_dropped_on_a_sample_but_the_quickest_stays(screen):
    found = screen(good=(4, 30), weak=(0, 20), quick=(1, 10))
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


@pytest.mark.slow
def test_the_time_limit_holds_and_says_what_more_would_need(screen):
    found = screen(100, quick=(1, 10), good=(3, 50), slow=(6, 500))
    assert (list(found), screen.seconds <= 100) == (["good", "quick", "slow"], True)
    assert (found["slow"].status, found["good"].rows) == ("skipped", ROWS)
    assert found["slow"].needed_seconds == pytest.approx(10 * 50**SIZE_POWER)


def test_it_stops_early_once_no_encoder_is_likely_to_add_anything(screen):
    found = screen(1000, quick=(3, 10), idle=(0, 20), also_idle=(0, 100))
    assert (found["quick"].rows, screen.seconds < 65) == (ROWS, True)
    assert not any(each.evaluation or each.needed_seconds for each in [*found.values()][1:])


@pytest.mark.parametrize(("seconds", "rows"), [(1000, ROWS), (100, 900)])
@pytest.mark.slow
def test_a_larger_encoder_that_is_not_behind_is_finished_if_that_is_cheap(screen, seconds, rows):
    found = screen(seconds, quick=(8, 10), larger=(8, 40))
    assert (found["larger"].rows <= rows, bool(found["larger"].evaluation)) == (True, rows == ROWS)


@pytest.mark.slow
def test_time_is_left_for_the_test_file(screen):
    found = screen(100, other_rows=ROWS, quick=(1, 10), good=(3, 60))
    assert (found["good"].evaluation, screen.seconds < 20) == (None, True)


@pytest.mark.parametrize(("seconds", "fewest", "most"), [(200, ROWS, ROWS), (100, 700, 1200)])
@pytest.mark.slow
def test_the_rows_are_as_many_as_there_is_time_for(screen, seconds, fewest, most):
    rows = screen(seconds, sizes=True, only=(3, 100))["only"].rows
    assert (fewest <= rows <= most, screen.seconds < 0.7 * seconds) == (True, True)


@pytest.mark.parametrize(("blends", "first"), [(False, "quick"), (True, "curved")])
@pytest.mark.slow
def test_the_quickest_comes_first_only_if_each_of_its_heads_is_as_good(screen, blends, first):
    found = screen(blends=blends, quick=(3, 10), curved=(3, 20))
    assert 0 < found["curved"].scores["accuracy"] - found["quick"].scores["accuracy"] < 0.01
    assert next(iter(found)) == first


def test_the_costs_of_starting_are_not_taken_for_costs_of_each_row(screen):
    found = screen(100, sizes=True, splitting=(10, 1, 2), only=(3, 10))
    assert (found["only"].rows, screen.reserved) == (ROWS, pytest.approx(3 * 2))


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


def test_a_sample_grows_until_it_can_be_split(here):
    Examples(*map(list, zip(*labelled_rows(ROWS), strict=True))).save(here / "examples")

    corpus = Corpus(here / "examples")

    def problem_of(rows):
        if rows and rows < 1000:
            raise UserError("The earlier rows all have one class.")
        return Screening(corpus, corpus.splits(5, rows, 0), False, "accuracy", 0)

    job = SimpleNamespace(folds=5, holdout=False, may_hold_out=False)
    sizing = Sizing(corpus, job, Clock(1, Progress()), problem_of)
    assert len(sizing.choose([], None).order) == ROWS  # over half are needed, so all
