"""Latencies, percentiles and the highest rate, on queues whose answers are known."""

import math
import time

import numpy as np
import pytest
from scipy import stats

from transformerbench.errors import UserError
from transformerbench.experiments.serving.config import ReplayJob
from transformerbench.experiments.serving.records import Setting, Trial
from transformerbench.experiments.serving.replay import BatchTimes, capacity
from transformerbench.experiments.serving.run import splits
from transformerbench.experiments.serving.search import confirmed_rate, highest_rate
from transformerbench.experiments.serving.traffic import (
    judged,
    percentile_ms,
    poisson_arrivals,
    replay,
    send,
)
from transformerbench.simulator.catalogue import find_gpu

ALONE = Setting(batch_size=1)


def test_arrivals_are_poisson_at_the_stated_rate_and_use_every_text_alike():
    due, texts = poisson_arrivals(50, 20_000, 100, [0])
    assert due[-1] == pytest.approx(400, rel=1e-3)
    assert stats.kstest(np.diff(due), "expon", (0, 1 / 50)).pvalue > 0.05
    assert set(np.bincount(texts)) == {200}


def test_percentiles_are_those_of_a_queue_with_exponential_service():
    """In M/M/1, the latency is exponential, at the service rate less the arrival rate."""
    due = poisson_arrivals(50, 200_000, 1, [0]).seconds
    service = np.random.default_rng(1).exponential(1 / 100, len(due)).tolist()
    trial = judged(ALONE, 50, replay(due, 1, lambda start, _: service[start]), 100)
    assert trial.p50_ms == pytest.approx(1e3 * math.log(2) / 50, rel=0.02)
    assert trial.p99_ms == pytest.approx(1e3 * math.log(100) / 50, rel=0.04)
    assert trial.holds


def test_a_replayed_batch_takes_what_waits_up_to_its_size():
    due = np.array([0, 0.1, 0.2, 0.3, 9])
    latencies = replay(due, 2, lambda start, end: 1 + 0.5 * (end - start))
    assert latencies + due == pytest.approx([1.5, 3.5, 3.5, 5, 10.5])


@pytest.mark.parametrize(("late", "p99_ms"), [(10, 1), (11, None)])
def test_one_request_in_a_hundred_may_go_unanswered(late, p99_ms):
    latencies = np.random.default_rng(0).permutation([np.inf] * late + [0.001] * (1000 - late))
    trial = judged(ALONE, 10, latencies, 5)
    assert (trial.p50_ms, trial.p99_ms, trial.holds) == (1, p99_ms, p99_ms is not None)


@pytest.mark.parametrize(("rate", "holds"), [(90, True), (110, False)])
def test_an_overload_does_not_hold_however_generous_the_limit(rate, holds):
    latencies = replay(poisson_arrivals(rate, 5000, 1, [0]).seconds, 1, lambda *_: 0.01)
    assert judged(ALONE, rate, latencies, 1e9).holds == holds


@pytest.mark.parametrize("stalls", ["worker", "sender"])
def test_a_stall_shows_in_every_request_that_was_due_during_it(stalls):
    """Timed from when each was sent, or taken up, only one request would be slow."""

    class Texts(list):
        def __iter__(self):
            for text in super().__iter__():
                time.sleep(0.3 * (text == "stall" and stalls == "sender"))
                yield text

    def run(texts):
        time.sleep(0.3 * ("stall" in texts and stalls == "worker"))
        return texts

    texts, due = Texts(["a"] * 20 + ["stall"] + ["a"] * 179), np.arange(200) * 0.002
    latencies = send(run, ALONE, texts, time.monotonic() + due)
    # Each bound is a least value, which a slow machine cannot break.
    assert (latencies[20:] >= 0.338 - due[20:]).all()
    assert percentile_ms(latencies, 0.99) >= 294
    assert percentile_ms(latencies, 0.5) >= 96
    assert not judged(ALONE, 500, latencies, 250).holds


def test_requests_that_are_due_together_wait_for_one_another():
    def run(texts):
        time.sleep(0.01)
        return texts

    latencies = send(run, Setting(batch_size=2), ["a"] * 10, np.full(10, time.monotonic()))
    assert (latencies >= np.repeat([0.01, 0.02, 0.03, 0.04, 0.05], 2)).all()
    assert np.isfinite(latencies).all()


def test_a_lost_trial_is_given_up_and_its_rest_counts_as_unanswered():
    latencies = send(list, ALONE, ["a"] * 50, np.full(50, time.monotonic() - 1), 0.5, most_late=2)
    assert np.isfinite(latencies).tolist() == [True] * 3 + [False] * 47


def test_a_text_that_fails_is_an_error_and_no_latency():
    def run(texts):
        raise UserError("no tokens")

    with pytest.raises(UserError, match="no tokens"):
        send(run, ALONE, ["a"] * 5, np.zeros(5))


def holding_up_to(most, tried):
    def attempt(rate):
        tried.append(rate)
        return Trial(setting=ALONE, rate=rate, requests=1, p50_ms=1, p99_ms=1, holds=rate <= most)

    return attempt


@pytest.mark.parametrize("most", [15, 60, 99, 180])
def test_the_search_finds_the_edge_even_if_the_throughput_was_underestimated(most):
    assert most / 1.07 <= highest_rate(holding_up_to(most, []), 100).rate <= most


def test_a_setting_that_cannot_win_gets_one_trial_at_most():
    tried = []
    assert highest_rate(holding_up_to(50, tried), 100, to_beat=60) is None
    assert highest_rate(holding_up_to(50, tried), 55, to_beat=60) is None
    assert tried == pytest.approx([64.2])
    assert highest_rate(holding_up_to(1, []), 100) is None


@pytest.mark.parametrize("most", [60, 100, 150])
def test_confirming_moves_a_lucky_or_unlucky_rate_to_the_edge(most):
    assert most / 1.12 <= confirmed_rate(holding_up_to(most, []), 100).rate <= most
    assert confirmed_rate(holding_up_to(most, []), 200, to_beat=160) is None


def test_a_rate_that_holds_only_now_and_then_is_not_confirmed():
    edges = iter([105, 105, 105, 80, 105, 105, 105])

    def attempt(rate):
        return holding_up_to(next(edges), [])(rate)

    assert confirmed_rate(attempt, 100).rate == pytest.approx(100 / 1.12)
    assert next(edges, None) is None


def test_a_cpu_is_split_in_powers_of_two_and_a_gpu_is_not():
    assert [splits(1, "cpu"), splits(6, "cpu"), splits(8, "cuda")] == [[1], [1, 2, 4, 6], [1]]


@pytest.mark.parametrize(("packs", "seconds"), [(True, 0.25), (False, 0.35)])
def test_a_packed_batch_takes_its_mean_rows_time_and_a_padded_one_its_longest(packs, seconds):
    by_rows_and_length = np.array([[0.05, 0.15], [0.1, 0.3]])
    times = BatchTimes(np.array([10.0, 30.0]), by_rows_and_length, 0.025, packs)
    assert times([10, 30]) == pytest.approx(seconds)


def test_a_replayed_gpu_takes_the_batch_size_and_the_rate_that_theory_gives():
    def forecast(p99_ms, sizes):
        job = ReplayJob(p99_ms=p99_ms, batch_sizes=sizes, seconds=60, seed=0, gpus=[], catalogue="")
        return capacity(find_gpu("T4"), job, np.ones(5), sizes, lambda _: 0.01)

    # In M/D/1 at half load, 99% of the requests take at most 4.34 times their service.
    assert forecast(43.4, [1]).highest.rate == pytest.approx(50, rel=0.12)
    batched = forecast(1000, [1, 8]).highest
    assert (batched.setting.batch_size, batched.rate) == (8, pytest.approx(800, rel=0.05))
    too_slow = forecast(9, [1, 8])
    assert (too_slow.highest, too_slow.unloaded_p99_ms) == (None, 10)
