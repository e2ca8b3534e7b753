"""Intervals and verdicts. The process is the unit of repetition, and every interval is 95%."""

import warnings
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from scipy import special

from transformerbench.measure.settling import ADAPTIVE_QUANTILE

TIE = 1.05  # a ratio shown to lie within this factor of 1 is a tie
# Without a calibration workload, jobs that did equal work have differed by up to this factor.
UNSEEN_DRIFT = 1.4
# The share of the drift by which other work may follow it more, or less, than the calibration does.
CALIBRATION_ERROR = 0.3
# Passes have changed by this factor from job to job while the calibration stayed the same.
CALIBRATION_BLINDNESS = 1.15


class Estimate(NamedTuple):
    value: float
    low: float | None
    high: float | None


def process_medians(seconds_by_process: Sequence[Sequence[float]]) -> list[float]:
    return [float(np.median(seconds)) for seconds in seconds_by_process]


def _quantile(adaptive: bool) -> float:
    """`adaptive` says that processes were added until their interval was narrow."""
    return ADAPTIVE_QUANTILE if adaptive else 0.975


def geometric_mean(values: Sequence[float], adaptive: bool = False) -> Estimate:
    """With Student's interval on the logarithms. One value has no interval."""
    logs = np.log(values)
    if len(logs) < 2:
        return Estimate(float(values[0]), None, None)
    error = np.sqrt(logs.var(ddof=1) / len(logs))
    margin = special.stdtrit(len(logs) - 1, _quantile(adaptive)) * error
    return Estimate(*np.exp(logs.mean() + np.array([0, -margin, margin])).tolist())


def paired_speedup(
    seconds: Sequence[float], baseline: Sequence[float], adaptive: bool = False
) -> Estimate:
    """For two settings that took turns in the same processes."""
    return geometric_mean([b / s for s, b in zip(seconds, baseline, strict=True)], adaptive)


def unpaired_speedup(
    seconds: Sequence[float], baseline: Sequence[float], adaptive: bool = False
) -> Estimate:
    """Welch's interval, for two settings that ran in processes of their own."""
    if min(len(seconds), len(baseline)) < 2:
        return Estimate(geometric_mean(baseline).value / geometric_mean(seconds).value, None, None)
    low, high = _welch(seconds, baseline).confidence_interval(2 * _quantile(adaptive) - 1)
    return Estimate(*np.exp([(low + high) / 2, low, high]).tolist())


def widened(estimate: Estimate, factor: float) -> Estimate:
    """For an error of up to `factor` either way that all of a job's processes share."""
    value, low, high = estimate
    return Estimate(value, low and low / factor, high and high * factor)


def pass_time(seconds_by_process: Sequence[Sequence[float]], adaptive: bool) -> Estimate:
    """A fast or slow spell of the machine can last for a whole job, so that its processes agree.

    Jobs are taken to differ by as much as the passes within a process do.
    """
    value, _, high = estimate = geometric_mean(process_medians(seconds_by_process), adaptive)
    scatters = [np.log(each).std(ddof=1) for each in seconds_by_process if len(each) > 1]
    if high is None or not scatters:
        return estimate
    factor = float(
        np.exp(np.hypot(np.log(high / value), special.ndtri(0.975) * np.median(scatters)))
    )
    return Estimate(value, value / factor, value * factor)


def unpaired_p(
    seconds: Sequence[float], baseline: Sequence[float], adaptive: bool = False
) -> float | None:
    """The two-sided p-value of Welch's test. One process gives none."""
    if min(len(seconds), len(baseline)) < 2:
        return None
    p = np.nan_to_num(_welch(seconds, baseline).pvalue, nan=1)  # NaN where all times are equal
    return min(1.0, float(p) * (1 - 0.975) / (1 - _quantile(adaptive)))


def _welch(seconds: Sequence[float], baseline: Sequence[float]) -> Any:
    from scipy.stats import ttest_ind  # slow to import

    with warnings.catch_warnings(action="ignore", category=RuntimeWarning):  # of equal times
        return ttest_ind(np.log(baseline), np.log(seconds), equal_var=False)


def verdict(speedup: Estimate) -> str:
    if speedup.low is not None and speedup.high is not None:
        if speedup.low >= 1 / TIE and speedup.high <= TIE:
            return "tie"
        if speedup.low > 1:
            return "faster"
        if speedup.high < 1:
            return "slower"
    return "not enough evidence"


def holm(ps: Sequence[float]) -> list[float]:
    """Each p-value, with Holm's correction for multiple comparisons."""
    adjusted, highest = [0.0] * len(ps), 0.0
    for rank, index in enumerate(np.argsort(ps)):
        adjusted[index] = highest = min(1.0, max(highest, (len(ps) - rank) * ps[index]))
    return adjusted


def counted_median(counts: Mapping[int, int]) -> float:
    """The median of values that are given with how often each occurs."""
    return float(np.median(np.repeat(list(counts), list(counts.values()))))
