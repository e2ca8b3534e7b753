"""When rounds and processes are added, on a machine whose speed the test sets."""

from itertools import chain, repeat

import numpy as np
import pytest
from scipy import stats

from transformerbench.measure import benchmark, settling
from transformerbench.measure.benchmark import Repeat, run_benchmark
from transformerbench.measure.exclusive import claim
from transformerbench.measure.settling import is_settled, relative_time, settled_rounds
from transformerbench.measure.statistics import geometric_mean
from transformerbench.measure.timer import Timer
from transformerbench.storage.progress import Progress
from transformerbench.storage.records import Outcome


@pytest.fixture
def rounds(monkeypatch):
    """Of one work of 0.25 s, given each round's slowdown of the machine, noise and other load."""

    def timed(slowdowns=(), noise=(), others=()):
        slowdowns, noise = (chain(given, repeat(1)) for given in (slowdowns, noise))
        others, now, slowdown = chain(others, repeat(0)), [0.0], [1]

        class Load:
            def __init__(self):
                slowdown[0] = next(slowdowns)

            def seconds(self):
                return next(others)

        def spend(seconds):
            now[0] += seconds * slowdown[0]

        monkeypatch.setattr(settling, "OtherLoad", Load)
        works = [lambda: spend(0.25 * next(noise))]
        return settled_rounds(Timer(clock=lambda: now[0]), works, lambda: spend(1 / 64))

    return timed


def test_rounds_are_added_while_they_scatter_until_time_is_up(rounds):
    assert len(rounds()) == 4
    assert len(rounds(noise=[1.1, 0.92, 1.05, 0.95])) == 6
    assert len(rounds(noise=[0.5, 1.5] * 8)) == 8


@pytest.mark.parametrize(
    "disturbance", [{"slowdowns": [1, 2]}, {"noise": [1, 2], "others": [0, 1]}]
)
def test_a_disturbed_round_is_measured_again(rounds, disturbance):
    kept = rounds(**disturbance)
    assert [each.seconds for each in kept] == [[0.25]] * 4
    assert settling.other_cores(kept) == 0


def test_rounds_that_are_all_disturbed_are_kept_and_say_so(rounds):
    kept = rounds(others=repeat(9 / 32))
    assert (len(kept), settling.other_cores(kept)) == (8, 1)


def test_drift_cancels_in_each_pass(rounds):
    kept = rounds(slowdowns=[1, 1.2, 1.1, 1.2] * 3)
    seconds, calibrations = (
        [getattr(r, name)[0] for r in kept] for name in ("seconds", "calibrations")
    )
    assert relative_time(seconds, calibrations) == pytest.approx(16)


class Case(Outcome):
    samples: list[float] = []  # noqa: RUF012


def test_processes_are_added_until_every_case_is_narrow_or_time_is_up(monkeypatch):
    """Each process takes a second."""

    def processes(*series, most_seconds):
        begun = []

        def time(cases, number):
            begun.append(number)
            for case, times in zip(cases, series, strict=True):
                case.samples.append(times[number])
            return Repeat(cases, 0)

        monkeypatch.setattr(benchmark, "monotonic", lambda: len(begun))
        limits = {"is_settled": lambda case: is_settled(case.samples), "most_seconds": most_seconds}
        run_benchmark([Case() for _ in series], list, time, 3, Progress(), **limits)
        return len(begun)

    steady, noisy = [1, 1.01, 0.99] * 4, [1, 2] * 6
    assert not is_settled(steady[:2])
    assert processes(steady, most_seconds=0) == processes(steady, most_seconds=60) == 3
    assert processes(steady, [1, 1.1, 0.9] + [1] * 7, most_seconds=60) == 6
    assert processes(steady, noisy, most_seconds=4.5) == 5
    assert processes(steady, noisy, most_seconds=0) == 3
    assert processes(noisy, most_seconds=60) == 10


def test_a_job_stops_by_the_interval_that_the_report_will_give():
    for processes, value in settling.T_VALUES.items():
        assert value == pytest.approx(
            stats.t.ppf(settling.ADAPTIVE_QUANTILE, processes - 1), abs=0.01
        )


@pytest.mark.parametrize("scatter", [0.03, 0.07, 0.12])
def test_stopping_early_keeps_the_intervals_coverage(scatter):
    held = []
    for values in np.random.default_rng(0).lognormal(0, scatter, (2500, 10)).tolist():
        count = next(n for n in range(3, 11) if is_settled(values[:n]))
        _, low, high = geometric_mean(values[:count], adaptive=True)
        held.append(low <= 1 <= high)
    assert np.mean(held) >= 0.945


@pytest.mark.parametrize(
    ("loads", "wanted", "kept"),
    [
        ([0, 1, 0.1], 2, [0, 0.1]),
        ([1, 0.9, 0.8], 2, [0.9, 0.8]),  # a second try did not help, so there is no third
        ([0, 0, 0.1, 0.2], 4, [0, 0, 0.1, 0.2]),
        ([0, 0, 1, 1], 4, [0, 0]),
    ],
)
def test_a_disturbed_process_is_replaced_and_a_disturbed_extra_one_is_dropped(loads, wanted, kept):
    loads = iter(loads)

    def time(cases, _):
        cases[0].samples.append(load := next(loads))
        return Repeat(cases, load)

    limits = {"is_settled": lambda case: len(case.samples) >= wanted, "most_seconds": 60}
    (case,) = run_benchmark([Case()], list, time, 2, Progress(), **limits).cases
    assert (case.samples, list(loads)) == (kept, [])


def test_a_waiting_job_names_the_one_that_holds_the_device(here):
    class Impatient(Progress):
        def wait(self, fraction, doing):
            raise InterruptedError(doing)

    with (
        claim("cpu", 1, Progress(title="inference: bert on reviews")),
        pytest.raises(InterruptedError, match=f"held by inference: bert on reviews .*{here.name}"),
        claim("cpu", 1, Impatient()),
    ):
        pass
