"""Measuring until the answer is settled: more rounds in a process, and more processes in a job.

The calibration workload runs between the passes. So each pass has a reading of the machine's speed
at its own moment, by which drift can be cancelled, and a disturbed round can be told.
"""

import math
import statistics
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from transformerbench.measure import timer as timing
from transformerbench.measure.host import SHORTEST_WINDOW_SECONDS, OtherLoad
from transformerbench.measure.timer import Timer
from transformerbench.storage.records import BUSY_NEIGHBOUR_CORES

FEWEST_ROUNDS = 3  # that show any scatter
ROUND_ERROR = 0.03  # the standard error of a process's figure at which more rounds gain little
MOST_ROUND_SECONDS = 2.0  # of a process, after which no round is begun
DISTURBED_SLOWDOWN = 1.25  # of a round's calibration, against the process's quickest round
LOAD_RESOLUTION_SECONDS = 0.03  # the system counts CPU time in ticks

FEWEST_PROCESSES, MOST_PROCESSES = 3, 10
NARROW = 0.1  # half an interval's width, as a share of its middle
CLEAR = 3  # half widths between a ratio and 1, at which its interval need not be narrow
# Stopping at a narrow interval favours runs whose processes agree by luck. With this quantile of
# Student's t in place of 0.975, the intervals still hold the truth 95% of the time.
ADAPTIVE_QUANTILE = 0.9875
T_VALUES = {3: 6.21, 4: 4.18, 5: 3.50, 6: 3.16, 7: 2.97, 8: 2.84, 9: 2.75}  # by processes


@dataclass(frozen=True)
class Round:
    seconds: list[float]  # of each work
    calibrations: list[float]  # for each work, the mean of those just before and just after it
    wall_seconds: float
    others_seconds: float  # of CPU time that other programs used meanwhile

    @property
    def is_crowded(self) -> bool:
        harmless = BUSY_NEIGHBOUR_CORES * self.wall_seconds + LOAD_RESOLUTION_SECONDS
        return self.others_seconds > harmless


def settled_rounds(
    timer: Timer,
    works: Sequence[Callable[[], object]],
    calibration: Callable[[], object],
    first: int = 0,
    share: float = 1,
) -> list[Round]:
    """The works take turns. A disturbed round is left out, and another is timed if time allows.

    They get `share` of the time that a process has for its rounds.
    """
    rounds: list[Round] = []
    for lead in range(first, first + timing.MOST_ROUNDS):
        rounds.append(_round(timer, works, calibration, lead))
        if sum(sum(each.seconds) for each in rounds) >= share * MOST_ROUND_SECONDS:
            break
        if _is_enough(undisturbed(rounds), share * timing.ENOUGH_SECONDS):
            break
    return undisturbed(rounds) or rounds


def _round(
    timer: Timer,
    works: Sequence[Callable[[], object]],
    calibration: Callable[[], object],
    lead: int,
) -> Round:
    load, start = OtherLoad(), timer.clock()
    seconds, calibrations = [0.0] * len(works), [0.0] * len(works)
    before = timer.once(calibration)[1]
    for turn in range(len(works)):
        index = (lead + turn) % len(works)
        seconds[index] = timer.once(works[index])[1]
        after = timer.once(calibration)[1]
        calibrations[index], before = (before + after) / 2, after
    return Round(seconds, calibrations, timer.clock() - start, load.seconds())


def undisturbed(rounds: Sequence[Round]) -> list[Round]:
    """The works' own times have no say in it, so that it favours none of them."""
    quiet = [each for each in rounds if not each.is_crowded]
    paces = [statistics.median(each.calibrations) for each in quiet]
    slowest = DISTURBED_SLOWDOWN * min(paces, default=0)
    return [each for each, pace in zip(quiet, paces, strict=True) if pace <= slowest]


def _is_enough(rounds: Sequence[Round], least_seconds: float) -> bool:
    if len(rounds) < FEWEST_ROUNDS or sum(sum(r.seconds) for r in rounds) < least_seconds:
        return False
    by_work = zip(*(each.seconds for each in rounds), strict=True)
    return all(_standard_error(seconds) <= ROUND_ERROR for seconds in by_work)


def other_cores(rounds: Sequence[Round]) -> float | None:
    """The mean number that other programs kept busy, or `None` if the rounds were too brief."""
    wall_seconds = sum(each.wall_seconds for each in rounds)
    if wall_seconds < SHORTEST_WINDOW_SECONDS:
        return None
    return max(0.0, sum(each.others_seconds for each in rounds) / wall_seconds)


def relative_time(seconds: Sequence[float], calibrations: Sequence[float]) -> float:
    """A process's pass, in units of other work that ran beside it. Drift cancels in it."""
    return statistics.median(s / c for s, c in zip(seconds, calibrations, strict=True))


def is_settled(times: Sequence[float], narrow: float = NARROW) -> bool:
    """`times` has a case's `relative_time` in every process so far."""
    if not FEWEST_PROCESSES <= len(times) < MOST_PROCESSES:
        return len(times) >= MOST_PROCESSES
    return T_VALUES[len(times)] * _standard_error(times) <= narrow


def is_ratio_settled(ratios: Sequence[float]) -> bool:
    """Of two models, by process. Time is better spent on close races than on clear ones."""
    distance = abs(math.log(statistics.geometric_mean(ratios))) if ratios else 0
    return is_settled(ratios, max(NARROW, distance / CLEAR))


def _standard_error(values: Sequence[float]) -> float:
    """Of their mean, as a share of it."""
    return statistics.stdev(map(math.log, values)) / math.sqrt(len(values))
