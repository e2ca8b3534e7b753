"""What anyone who deploys a classifier must know. The report and the model card both say it."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

from transformerbench.classify.records import Calibration, ClassShare, Winner
from transformerbench.wording import percent, quoted

SUSPICIOUS_SCORE = 0.99  # it suggests that the label is in the text
FEWEST_ERRORS = 5
LOW_RECALL, LOW_CLASS_ACCURACY = 0.5, 0.75


class Caution(NamedTuple):
    finding: str
    remedy: str

    @property
    def clause(self) -> str:
        return f"{self.finding}, so {self.remedy}"

    @property
    def sentences(self) -> str:
        return " ".join(f"{part[0].upper()}{part[1:]}." for part in self)


def clauses(*cautions: Iterable[Caution]) -> list[str]:
    """As a claim lists them."""
    return [caution.clause for some in cautions for caution in some]


LEAKAGE = Caution(
    "a score this high is suspicious", "check that the texts do not give the label away"
)


def on_leakage(score: float) -> Iterator[Caution]:
    if score >= SUSPICIOUS_SCORE:
        yield LEAKAGE


def on_recall(weakest: ClassShare | None) -> Iterator[Caution]:
    if weakest and weakest.share < LOW_RECALL:
        found = f"it finds only {percent(weakest.share)} of {quoted(weakest.label)}"
        yield Caution(found, "add examples of that label if it matters")


def on_calibration(winner: Winner) -> Iterator[Caution]:
    few = winner.wrong_rows is not None and winner.wrong_rows < FEWEST_ERRORS
    if few or winner.calibration == Calibration():
        yield Caution(
            "there were too few errors to calibrate the confidence well",
            "do not read it as a probability",
        )


def on_answered(least_right: ClassShare | None) -> Iterator[Caution]:
    if least_right and least_right.share < LOW_CLASS_ACCURACY:
        rows = f"{percent(least_right.share)} of the answered rows of {quoted(least_right.label)}"
        yield Caution(f"only {rows} get that label", "do not count on the threshold for that class")
