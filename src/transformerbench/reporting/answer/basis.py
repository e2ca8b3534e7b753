"""The one set of rows that all of page one's scores come from."""

from dataclasses import dataclass, replace
from functools import cached_property

from transformerbench.classify.checked import Checked, checked_files
from transformerbench.classify.metrics import BINARY_SCORES, SCORES, Metrics
from transformerbench.classify.records import Exported, Winner
from transformerbench.recommend.choices import Choice, applicable, misses
from transformerbench.recommend.classifiers import ScoredClassifier
from transformerbench.recommend.decision import check_held_out, simple_rival, winner_of
from transformerbench.recommend.evidence import Evidence, Requirements

FEWEST_ROWS = 50


@dataclass
class Basis:
    """The test file if there is one, or else the validation file, or else the held-out rows."""

    chosen: Choice
    row: ScoredClassifier
    exported: Exported | None  # if it is this classifier that was saved
    evidence: Evidence

    @cached_property
    def winner(self) -> Winner:
        saved = self.exported.winner if self.exported else None
        return saved or winner_of(self.row, self.evidence)

    @cached_property
    def files(self) -> list[Checked]:
        return checked_files(self.exported, self.row.label_kind) if self.exported else []

    @cached_property
    def calibrated_on(self) -> Checked:
        """The rows that set the threshold."""
        sample = next((each for each in self.files if each.source == "validation"), None)
        return sample or check_held_out(self.row, self.winner, self.evidence)

    @property
    def checked(self) -> Checked:
        return self.files[0] if self.files else self.calibrated_on

    @cached_property
    def scores(self) -> Metrics:
        """As served."""
        own = self.checked.scores
        return own if self.files else replace(own, **self.chosen.scores.scores)

    @cached_property
    def constant(self) -> Metrics:
        """Of the training rows' best constant answer."""
        return self.checked.constant_scores(self.row.constant)

    @cached_property
    def simple(self) -> tuple[ScoredClassifier, Metrics] | None:
        rival, scores = simple_rival(self.row, self.evidence), self.checked.simple_scores
        return (rival, scores) if rival and scores else None

    @property
    def metric(self) -> str:
        """Accuracy is easier to read than macro F1, but flatters where one class has most rows."""
        row = self.row
        if row.label_kind == "class":
            is_telling = (self.constant.accuracy or 0) < 0.5 < (self.scores.accuracy or 0)
            # By macro F1, random guesses would seem to beat a constant answer.
            return "accuracy" if is_telling or not row.learned else row.metric
        return row.metric

    def interval(self, metric: str) -> tuple[float, float] | None:
        low, high = self.checked.interval(metric)
        lost = 0 if self.files else self.chosen.lost(metric)
        return None if low is None or high is None else (low - lost, high - lost)

    @property
    def required(self) -> Requirements:
        return applicable(self.evidence.required, self.row)

    @cached_property
    def values(self) -> dict[str, float | None]:
        """Those that the requirements limit."""
        return self.chosen.values | {k: getattr(self.scores, k) for k in (*SCORES, *BINARY_SCORES)}

    @property
    def is_small(self) -> bool:
        """So few rows can show a fault, but cannot make up for one on the held-out rows."""
        return bool(self.files) and len(self.checked.truth) < FEWEST_ROWS

    @property
    def judged(self) -> "Basis | Choice":
        """Whose values the requirements are held against."""
        is_overruled = self.is_small and self.chosen.misses and not self.misses
        return self if self.files and not is_overruled else self.chosen

    @property
    def misses(self) -> dict[str, float]:
        return misses(self.values, self.required)

    @property
    def is_by_time(self) -> bool:
        datasets = self.evidence.manifest.study.get("datasets", [])
        return any(each.get("time") for each in datasets if each["name"] == self.row.dataset)

    @property
    def texts(self) -> str:
        """What a sentence calls the rows."""
        if not self.files:
            sampled = self.row.used_rows < self.row.labelled_rows
            unseen = "later texts" if self.is_by_time else "unseen texts"
            return unseen + " (when trained on a sample)" * sampled
        file = f"the {self.checked.source} file"
        return file if self.checked.is_counted.all() else f"{file}'s new texts"

    @property
    def scored_texts(self) -> str:
        """Those of them that the scores are of."""
        if len(self.checked.truth) == self.checked.is_counted.sum():
            return self.texts
        return f"the {self.checked.source} file's in-scope texts"
