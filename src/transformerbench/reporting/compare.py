"""Each run against its baseline: speed-ups, what became slower, and what else differs."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

from transformerbench.jobs.manifest import Manifest, grid_words
from transformerbench.jobs.rows import JobRow, TableRow, busy, grouped, hidden
from transformerbench.measure.statistics import (
    CALIBRATION_ERROR,
    TIE,
    geometric_mean,
    holm,
    unpaired_p,
    unpaired_speedup,
    verdict,
)
from transformerbench.reporting.machines import ComparedRun
from transformerbench.reporting.tables import (
    ENDINGS,
    ReportSection,
    SectionResult,
    Timing,
    table_of,
)
from transformerbench.storage.files import digest
from transformerbench.wording import counted, figure, listing

SIGNIFICANCE_LEVEL = 0.05
INCONCLUSIVE = "inconclusive"  # the machine's own speed changed enough to explain the difference
# While these stay the same, only drift can change the time of the calibration workload.
SAME_CALIBRATION = ("device", "hardware", "threads", "torch")


@dataclass(kw_only=True)
class SpeedupRow(TableRow):
    side: str  # the run that is compared
    baseline: str
    quantity: str
    model: str
    dataset: str | None
    setting: str
    baseline_seconds: float | None
    seconds: float | None
    speedup: float | None = None
    speedup_low: float | None = None
    speedup_high: float | None = None
    verdict: str | None = None
    p_adjusted: float | None = None
    regression: bool = False  # it became significantly slower, or stopped working
    yardstick_speedup: float | None = None  # of the calibration workload
    status: str = "ok"
    reason: str | None = None
    p: float | None = hidden()
    disturbed: bool = hidden(False)

    def title(self) -> str:
        return f"{self.quantity}: {self.setting}" if self.setting else self.quantity


@dataclass(kw_only=True)
class EnvironmentRow(TableRow):
    property: str
    side: str  # the run
    value: str | None
    differs: bool  # between any two runs


TABLES: dict[str, type[TableRow]] = {"speedups": SpeedupRow, "environments": EnvironmentRow}


@dataclass
class RunComparison:
    speedups: list[SpeedupRow] = field(default_factory=list)
    environments: list[EnvironmentRow] = field(default_factory=list)
    findings: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)

    def as_section(self) -> SectionResult:
        tables = {
            "speedups": table_of(SpeedupRow, self.speedups),
            "environments": table_of(EnvironmentRow, self.environments),
        }
        return SectionResult(tables, self.findings, self.warnings)

    def regressions(self) -> list[str]:
        """One line for each run that has any."""
        worse = (row for row in self.speedups if row.regression)
        return [
            f"{same[0].side}: {listing(map(_regression_words, same))}"
            for same in grouped(worse, lambda row: row.side)
        ]


def compare_runs(sections: Sequence[ReportSection], runs: list[ComparedRun]) -> RunComparison:
    comparison = RunComparison(environments=_environment_rows(runs))
    readers = [section.timings for section in sections if section.timings]
    measured = {run: [each for read in readers for each in read(run.manifest)] for run in runs}
    for run, baseline in _pairs(runs):
        rows = list(_speedup_rows(run, baseline, measured[run], measured[baseline]))
        if all(run.environment.get(k) == baseline.environment.get(k) for k in SAME_CALIBRATION):
            _mark_drift(rows)
        if timed := [row for row in rows if row.status == "ok"]:
            comparison.findings.append(_finding(timed))
        for each, other in ((baseline, run), (run, baseline)):
            if (alone := len(measured[each]) - len(rows)) > 0:
                comparison.warnings.append(
                    f"{other.name} has no match for {counted(alone, 'measurement')} of "
                    f"{each.name}. To compare those, run the same model, settings, data, sample "
                    "and seed in both."
                )
        comparison.warnings += _warnings(run.name, baseline.name, timed)
        comparison.speedups += rows
    tested = [(row, row.p) for row in comparison.speedups if row.p is not None]
    for (row, _), p in zip(tested, holm([p for _, p in tested]), strict=True):
        assert row.speedup
        row.p_adjusted = p
        slower = p < SIGNIFICANCE_LEVEL and row.speedup < 1 / TIE
        row.regression = slower and row.verdict != INCONCLUSIVE
    return comparison


def _pairs(runs: list[ComparedRun]) -> Iterator[tuple[ComparedRun, ComparedRun]]:
    """The baseline is the most similar run of the first folder, or the earliest within one."""
    first = [run for run in runs if run.folder == 0]
    for run in runs[len(first) :] or runs[1:]:
        machine = run.manifest.machine_name
        likeness = {
            other: (other.device == run.device, other.manifest.machine_name == machine)
            for other in first[: runs.index(run)]
        }
        yield run, max(likeness, key=likeness.__getitem__)


def _speedup_rows(
    run: ComparedRun, baseline: ComparedRun, own: list[Timing], known: list[Timing]
) -> Iterator[SpeedupRow]:
    """One for each of the run's timings that the baseline has too."""
    before = {(t.quantity, t.model, t.setting, t.work): t for t in known}
    # A model goes by its name or, if that has changed, by its revision.
    named = {model.revision: model.name for model in baseline.manifest.models}
    renamed = {model.name: named.get(model.revision, "") for model in run.manifest.models}
    for now in own:
        names = now.model, renamed.get(now.model, now.model)
        matches = (before.get((now.quantity, name, now.setting, now.work)) for name in names)
        if not (old := next(filter(None, matches), None)):
            continue
        row = SpeedupRow(
            side=run.name,
            baseline=baseline.name,
            quantity=now.quantity,
            model=now.model,
            dataset=now.dataset,
            setting=now.setting,
            seconds=geometric_mean(now.seconds).value if now.seconds else None,
            baseline_seconds=geometric_mean(old.seconds).value if old.seconds else None,
            status=now.status,
            reason=now.reason,
            disturbed=now.disturbed or old.disturbed,
        )
        if now.seconds and old.seconds:
            given = now.seconds, old.seconds, now.adaptive or old.adaptive
            speedup = unpaired_speedup(*given)
            row.speedup, row.speedup_low, row.speedup_high = speedup
            row.verdict, row.p = verdict(speedup), unpaired_p(*given)
            same_device = run.device == baseline.device
            if same_device and now.calibration_seconds and old.calibration_seconds:
                row.yardstick_speedup = old.calibration_seconds / now.calibration_seconds
        elif now.seconds:
            row.status, row.reason = "skipped", f"on the baseline it {ENDINGS[old.status]}"
        else:
            row.regression = bool(old.seconds) and now.status != "skipped"
        yield row


def _mark_drift(rows: list[SpeedupRow]) -> None:
    """A measurement without a calibration of its own goes by the extremes of the others'.

    If other programs disturbed such a measurement, nothing says how much of its change is theirs.
    """
    seen = [row.yardstick_speedup for row in rows if row.yardstick_speedup]
    for row in rows:
        if row.verdict not in ("faster", "slower"):
            continue
        assert row.speedup_low and row.speedup_high
        drifts = [row.yardstick_speedup] if row.yardstick_speedup else seen
        reach = [drift ** (1 + CALIBRATION_ERROR) for drift in drifts]
        if row.verdict == "slower":
            explained = (least := min(reach, default=1)) < 1 / TIE and row.speedup_high >= least
        else:
            explained = (most := max(reach, default=1)) > TIE and row.speedup_low <= most
        if explained or (row.disturbed and not row.yardstick_speedup):
            row.verdict = INCONCLUSIVE


def _environment_rows(runs: list[ComparedRun]) -> list[EnvironmentRow]:
    properties = dict.fromkeys(name for run in runs for name in run.environment)
    return [
        EnvironmentRow(
            property=name,
            side=run.name,
            value=run.environment.get(name),
            differs=len({each.environment.get(name) for each in runs}) > 1,
        )
        for name in properties
        for run in runs
    ]


def _finding(timed: list[SpeedupRow]) -> str:
    speedups = [row.speedup for row in timed if row.speedup]
    span = " to ".join(dict.fromkeys([figure(min(speedups)), figure(max(speedups))]))
    counts = Counter(row.verdict for row in timed).most_common()
    return (
        f"{timed[0].side} ran at {span} times the speed of {timed[0].baseline}: "
        f"{listing(f'{word} in {count}' for word, count in counts)} of "
        f"{counted(len(timed), 'measurement')}."
    )


def _warnings(run: str, baseline: str, timed: list[SpeedupRow]) -> Iterator[str]:
    if any(row.speedup_low is None for row in timed):
        yield f"One process gives no interval for {run}. Raise `repeats` to 3 or more."
    if drifted := [row for row in timed if row.verdict == INCONCLUSIVE]:
        yield (
            f"The comparison of {run} is inconclusive for "
            f"{counted(len(drifted), 'measurement')}: the machine's own speed changed enough to "
            "explain the difference. Measure again on an idle machine."
        )
    if names := [row.model or f"the {row.quantity} benchmark" for row in timed if row.disturbed]:
        yield (
            f"Other programs ran beside {listing(names)} on {run} or {baseline}, which "
            "distorts their comparison. Measure again on an idle machine."
        )


def _regression_words(row: SpeedupRow) -> str:
    what = " of ".join(filter(None, [row.quantity, row.model]))
    outcome = f"at {figure(row.speedup)} times" if row.speedup else ENDINGS[row.status]
    return f"{what} ({row.setting}) {outcome}" if row.setting else f"{what} {outcome}"


def dataset_identity(manifest: Manifest, dataset: str) -> list[Any]:
    """A dataset is its content, its reading and the seed of its samples, under any name."""
    made = (e for e in manifest.entries if e.dataset == dataset and e.step in ("prepare", "clean"))
    return [manifest.study.get("seed", 0), *(entry.settings for entry in made)]


def timing(quantity: str, row: JobRow, seconds: list[float], *work: Any, more: str = "") -> Timing:
    """`more` tells it from others with the same grid settings. `work` must be equal for a match."""
    return Timing(
        quantity=quantity,
        model=row.model or "",
        dataset=row.dataset,
        setting=", ".join(filter(None, [*grid_words(vars(row) | {"device": None}), more])),
        work=digest(work),
        seconds=seconds if row.status == "ok" else [],
        status=row.status,
        reason=row.reason,
        disturbed=busy(row),
    )
