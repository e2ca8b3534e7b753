import numpy as np
import pytest
from scipy import stats

from transformerbench import wording
from transformerbench.measure.clusters import effective_rows
from transformerbench.measure.intervals import fold_difference, wilson
from transformerbench.measure.statistics import (
    Estimate,
    geometric_mean,
    holm,
    paired_speedup,
    unpaired_p,
    unpaired_speedup,
    verdict,
)


def test_the_geometric_mean_has_students_interval_on_logarithms():
    factor = 2 ** (4.302653 / 3**0.5)  # t for two degrees of freedom
    assert geometric_mean([1, 2, 4]) == pytest.approx((2, 2 / factor, 2 * factor))
    assert geometric_mean([3, 3]) == pytest.approx((3, 3, 3))
    assert geometric_mean([3]) == (3, None, None)


def test_the_interval_holds_the_truth_95_times_in_100():
    draws = np.random.default_rng(0).lognormal(0, 0.05, (4000, 3))
    held = np.mean([low <= 1 <= high for _, low, high in map(geometric_mean, draws)])
    assert held == pytest.approx(0.95, abs=0.012)


def test_pairing_cancels_what_the_processes_share():
    assert paired_speedup([1, 5, 9], [2, 10, 18]) == pytest.approx((2, 2, 2))


def test_separate_jobs_are_compared_by_welchs_interval():
    fast, slow = [1.0, 1.1, 0.95], [2.0, 2.3, 1.9, 2.2]
    welch = stats.ttest_ind(np.log(slow), np.log(fast), equal_var=False).confidence_interval()
    assert unpaired_speedup(fast, slow)[1:] == pytest.approx(np.exp(welch))
    assert unpaired_speedup([1], [2]) == (pytest.approx(2), None, None)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(("baseline", "p"), [(3, 1), (6, 0)])
def test_times_without_scatter_give_an_interval_without_width(baseline, p):
    assert unpaired_speedup([3, 3], [baseline] * 2) == pytest.approx([baseline / 3] * 3)
    assert unpaired_p([3, 3], [baseline] * 2) == p


@pytest.mark.parametrize(
    ("low", "high", "expected"),
    [
        (1.2, 1.5, "faster"),
        (0.5, 0.9, "slower"),
        (0.98, 1.02, "tie"),
        (1.01, 1.03, "tie"),
        (0.9, 1.4, "not enough evidence"),
        (None, None, "not enough evidence"),
    ],
)
def test_verdicts(low, high, expected):
    assert verdict(Estimate(1, low, high)) == expected


@pytest.mark.parametrize(("hits", "trials"), [(81, 263), (0, 20), (20, 20)])
def test_accuracy_has_wilsons_interval(hits, trials):
    expected = stats.binomtest(hits, trials).proportion_ci(method="wilson")
    assert wilson(hits / trials, trials) == pytest.approx(expected)


def test_related_rows_count_by_how_alike_they_fare():
    clusters = [i // 10 for i in range(1000)]
    assert effective_rows([i % 2 for i in range(1000)], range(1000)) == 1000
    assert effective_rows([c % 2 for c in clusters], clusters) == 100  # copies add nothing
    unrelated = 1000 * (1.959964 / 1.984217) ** 2  # t for 99 degrees of freedom
    assert effective_rows([i % 2 for i in range(1000)], clusters) == pytest.approx(unrelated)


def test_numbers_have_three_significant_digits():
    values = [12345.6, 999.7, 2, 0.5, 0.0012345, 3.2e-7, 0, None]
    written = ["12,300", "1,000", "2.00", "0.500", "0.00123", "3.20e-07", "0", "–"]
    assert list(map(wording.figure, values)) == written
    assert list(map(wording.percent, [0.9064, 0.9999, 1])) == ["90.6%", ">99.9%", "100%"]
    times = ["41.9 ms", "90.0 s", "5.00 min", "2.50 h"]
    assert list(map(wording.duration, [0.0419, 90, 300, 9000])) == times


def test_the_corrected_test_widens_the_plain_one_by_the_folds_overlap():
    # The variance is 2.5, so the error is the root of 2.5 * (1/5 + 1/4), and t has 4 degrees.
    mean, low, high, p = fold_difference([1, 2, 3, 4, 5], 1 / 4)
    assert (mean, low, high, p) == pytest.approx((3, 0.05514, 5.94486, 0.04742), abs=1e-5)
    assert fold_difference([2, 2], 1, least_variance=1)[1:3] == pytest.approx(
        (-10.706, 14.706), abs=1e-3
    )


def test_holm_multiplies_by_the_tests_that_are_left():
    assert holm([0.04, 0.01, 0.03, 0.9]) == pytest.approx([0.09, 0.04, 0.09, 0.9])
