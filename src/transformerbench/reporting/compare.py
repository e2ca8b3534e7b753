"""Each run against its baseline: speed-ups, what became slower, and what else differs."""

from collections import Counter
from collections.abc import Iterator, Sequence
from operator import itemgetter
from typing import Any

from transformerbench.measure.statistics import (
    TIE,
    geometric_mean,
    holm,
    unpaired_p,
    unpaired_speedup,
    verdict,
)
from transformerbench.pipeline.files import digest
from transformerbench.pipeline.manifest import Manifest, grid_words
from transformerbench.reporting.machines import ComparedRun, environment_rows
from transformerbench.reporting.tables import (
    ENDINGS,
    JobRow,
    ReportSection,
    Row,
    SectionResult,
    Timing,
    _typed,
    busy,
    frame,
    grouped,
)
from transformerbench.reporting.wording import counted, figure, listing

SPEEDUPS = [
    *("side", "baseline", "quantity", "model", "dataset", "setting", "baseline_seconds", "seconds"),
    *("speedup", "speedup_low", "speedup_high", "verdict", "p_adjusted", "regression"),
    *("yardstick_speedup", "status", "reason"),
]
ENVIRONMENTS = ["property", "side", "value", "differs"]
LEVEL = 0.05


def analyse(sections: Sequence[ReportSection], sides: list[ComparedRun]) -> SectionResult:
    part, rows = SectionResult(), []
    measured = {side: _timings(sections, side.manifest) for side in sides}
    for side, baseline in _pairs(sides):
        own = list(_compared(side, baseline, measured[side], measured[baseline]))
        timed = [row for row in own if row["status"] == "ok"]
        part.findings += [_finding(timed)] if timed else []
        part.warnings += _warnings(side, baseline, own, measured)
        rows += own
    tested = [row for row in rows if row.get("p") is not None]
    for row, p in zip(tested, holm([row["p"] for row in tested]), strict=True):
        row |= {"p_adjusted": p, "regression": p < LEVEL and row["speedup"] < 1 / TIE}
    part.tables["speedups"] = frame(rows, SPEEDUPS)
    part.tables["environments"] = frame(environment_rows(sides), ENVIRONMENTS)
    return part


def _timings(sections: Sequence[ReportSection], manifest: Manifest) -> list[Timing]:
    return [each for section in sections if section.timings for each in section.timings(manifest)]


def _pairs(sides: list[ComparedRun]) -> Iterator[tuple[ComparedRun, ComparedRun]]:
    """The baseline is the most alike side of the first folder, or the earliest within one."""
    first = [side for side in sides if side.folder == 0]
    for side in sides[len(first) :] or sides[1:]:
        earlier = [other for other in sides[: sides.index(side)] if other in first]
        likeness = [
            (other.device == side.device, other.manifest.machine_name == side.manifest.machine_name)
            for other in earlier
        ]
        yield side, earlier[likeness.index(max(likeness))]


def _compared(
    side: ComparedRun, baseline: ComparedRun, own: list[Timing], known: list[Timing]
) -> Iterator[Row]:
    before = {(t.quantity, t.model, t.setting, t.work): t for t in known}
    # A model goes by its name or, if that has changed, by its revision.
    named = {model.revision: model.name for model in baseline.manifest.models}
    renamed = {model.name: named.get(model.revision, "") for model in side.manifest.models}
    for now in own:
        keys = [
            (now.quantity, n, now.setting, now.work)
            for n in (now.model, renamed.get(now.model, now.model))
        ]
        if not (old := next(filter(None, map(before.get, keys)), None)):
            continue
        row = now._asdict() | {"side": side.name, "baseline": baseline.name}
        row |= {"disturbed": now.disturbed or old.disturbed, "regression": False}
        for column, timing in (("seconds", now), ("baseline_seconds", old)):
            row[column] = geometric_mean(timing.seconds).value if timing.seconds else None
        if now.seconds and old.seconds:
            gain = unpaired_speedup(now.seconds, old.seconds)
            row |= dict(zip(("speedup", "speedup_low", "speedup_high"), gain, strict=True))
            row |= {"verdict": verdict(gain), "p": unpaired_p(now.seconds, old.seconds)}
            if now.yardstick and old.yardstick and side.device == baseline.device:
                row["yardstick_speedup"] = old.yardstick / now.yardstick
        elif now.seconds:
            row |= {"status": "skipped", "reason": f"on the baseline it {ENDINGS[old.status]}"}
        else:
            row["regression"] = bool(old.seconds) and now.status != "skipped"
        yield row


def _finding(timed: list[Row]) -> str:
    gains = [row["speedup"] for row in timed]
    span = " to ".join(dict.fromkeys([figure(min(gains)), figure(max(gains))]))
    counts = Counter(row["verdict"] for row in timed).most_common()
    return (
        f"{timed[0]['side']} ran at {span} times the speed of {timed[0]['baseline']}: "
        f"{listing(f'{word} in {count}' for word, count in counts)} of "
        f"{counted(len(timed), 'measurement')}."
    )


def _warnings(
    side: ComparedRun,
    baseline: ComparedRun,
    rows: list[Row],
    measured: dict[ComparedRun, list[Timing]],
) -> Iterator[str]:
    for each in (baseline, side):
        if (alone := len(measured[each]) - len(rows)) > 0:
            other = side if each is baseline else baseline
            yield (
                f"{other.name} has no match for {counted(alone, 'measurement')} of {each.name}. "
                "A match needs the same model, settings, data, sample and seed."
            )
    timed = [row for row in rows if row["status"] == "ok"]
    if any(row["speedup_low"] is None for row in timed):
        yield f"One process gives no interval for {side.name}. Raise `repeats` to 3 or more."
    if busy := [row["model"] or "the kernels" for row in timed if row["disturbed"]]:
        yield (
            f"Other programs ran beside {listing(busy)} on {side.name} or {baseline.name}, which "
            "distorts their comparison."
        )


def regressions(rows: list[Row]) -> list[str]:
    return [
        f"{same[0]['side']}: "
        + listing(
            f"{row['quantity']} of {row['model'] or 'a kernel'} ({row['setting']}) "
            + (f"at {figure(row['speedup'])} times" if row["speedup"] else ENDINGS[row["status"]])
            for row in same
        )
        for same in grouped((row for row in rows if row["regression"]), itemgetter("side"))
    ]


def dataset_identity(manifest: Manifest, dataset: str) -> list[Any]:
    """A dataset is its content, its reading and the seed of its samples, under any name."""
    made = (e for e in manifest.entries if e.dataset == dataset and e.step in ("prepare", "clean"))
    return [manifest.study.get("seed", 0), *(entry.settings for entry in made)]


def timing(
    quantity: str, row: JobRow | Row, seconds: list[float], *work: Any, more: str = ""
) -> Timing:
    """`more` tells it from others with the same grid settings. `work` must be equal for a match."""
    row = _typed(row)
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
