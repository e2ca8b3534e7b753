"""Inference's findings and warnings."""

from collections import Counter
from collections.abc import Iterator

from transformerbench.jobs.rows import grouped
from transformerbench.recommend.inference_rows import TimedRow
from transformerbench.recommend.speed import ComparisonRow, is_noisy, quickest
from transformerbench.reporting.answer.speed_words import agreement_words, closeness_words, setting
from transformerbench.reporting.tables import subject
from transformerbench.wording import counted, duration, figure, interval, listing, percent

MOST_GAINS = 3  # among the findings
NOTABLE_DRIFT = 1.1
LEAD_WORDS = {
    "faster": "a clear lead",
    "tie": "a tie",
    "slower": "behind it when the two took turns",
    "not enough evidence": "not enough evidence of a lead",
}


def winner(best: TimedRow, lead: ComparisonRow | None, second: TimedRow | None) -> str:
    """`lead` is over the next model, and `second` is a setting that may be just as quick."""
    text = f"On {best.dataset} ({best.device}), {best.model} "
    if lead:
        text += (
            f"came first, at {figure(lead.speedup)} times the speed of {lead.baseline}"
            f"{interval(lead.speedup_low, lead.speedup_high)}: {LEAD_WORDS[lead.verdict]}. It "
        )
    text += f"ran at {figure(best.rows_per_s)} rows/s{interval(*best.rows_per_s_interval)} "
    text += f"with {_setting(best, second)}"
    if second:
        text += f" ({_setting(second, best)} was not shown to be slower)"
    text += ". " if best.agreement is None else f", at {closeness_words(best)}. "
    if best.pays_after_rows and best.pays_after_rows > best.file_rows:
        text += f"Its setup time pays off only after {counted(best.pays_after_rows, 'row')}. "
    if best.estimated_file_seconds is None:
        return f"{text}The whole file took {duration(best.seconds)}."
    return (
        f"{text}From a seeded sample of {counted(best.rows, 'row')}, all "
        f"{best.file_rows:,} would take an estimated {duration(best.estimated_file_seconds)}."
    )


def _setting(row: TimedRow, other: TimedRow | None = None) -> str:
    return f"{setting(row, [other] if other else [])} at batch {row.batch_size}"


def gains(
    engines: list[ComparisonRow], models: list[ComparisonRow]
) -> dict[str, ComparisonRow | None]:
    """Each finding, with its comparison if it reports only one."""
    kinds = grouped((row for row in engines if row.eligible), lambda row: (row.engine, row.dtype))
    leading = sorted(kinds, key=_best_speedup, reverse=True)[:MOST_GAINS]
    by_baseline = grouped(models, lambda row: row.baseline)
    found = {_engine_gain(same): None if same[1:] else same[0] for same in leading}
    return found | dict.fromkeys(map(_per_token, by_baseline))


def _engine_gain(compared: list[ComparisonRow]) -> str:
    first, output = compared[0], "the same output"
    if lossy := [row for row in compared if row.agreement is not None]:
        output = agreement_words(min(lossy, key=lambda row: row.agreement or 0))
        output = f"at least {output}" if lossy[1:] and output[0].isdigit() else output
    name = first.engine if first.dtype == "fp32" else f"{first.engine} in {first.dtype}"
    baseline = first.baseline if first.dtype == "fp32" else f"{first.baseline} in fp32"
    is_clear = all(row.verdict == "faster" for row in compared)
    return (
        f"On {first.device}, {name} ran at {_speedup_range(compared)} times the speed of "
        f"{baseline}, with {output}{'' if is_clear else ': ' + _verdicts(compared)}."
    )


def _per_token(compared: list[ComparisonRow]) -> str:
    by_model = grouped(compared, lambda row: row.model)
    if len(by_model) > MOST_GAINS:
        by_model.sort(key=_best_speedup, reverse=True)
    models = [
        f"{same[0].model} {_speedup_range(same)} times ({_verdicts(same)})"
        for same in by_model[:MOST_GAINS]
    ]
    if len(by_model) > MOST_GAINS:
        models.append(f"and {len(by_model) - MOST_GAINS} more")
    first = compared[0]
    return f"Speed per token on {first.device}, against {first.baseline}: {'; '.join(models)}."


def _best_speedup(compared: list[ComparisonRow]) -> float:
    return max(row.speedup for row in compared)


def _speedup_range(compared: list[ComparisonRow]) -> str:
    speedups = [row.speedup for row in compared]
    return " to ".join(dict.fromkeys([figure(min(speedups)), figure(max(speedups))]))


def _verdicts(compared: list[ComparisonRow]) -> str:
    if len(compared) == 1:
        return compared[0].verdict
    counts = Counter(row.verdict for row in compared).most_common()
    return f"{listing(f'{word} in {count}' for word, count in counts)} of {len(compared)} cases"


def passed_over(on_dataset: list[TimedRow], min_agreement: float) -> Iterator[str]:
    row = quickest(on_dataset)
    if not row.eligible:
        yield (
            f"{subject(row)} was quickest with {_setting(row)}, which is not recommended: its "
            f"{agreement_words(row)} is under {percent(min_agreement)}. Lower "
            "inference.min_agreement if that is close enough."
        )
    by_model = grouped((row for row in on_dataset if row.eligible), lambda row: row.model)
    if unproven := [best for best in map(quickest, by_model) if best.is_unproven]:
        names = listing(f"{subject(best)} ({setting(best)})" for best in unproven)
        yield (
            "A setting that changes the outputs came first, but is not shown to be faster than "
            f"the best that keeps them, for {names}. So its speed counts for nothing in the "
            "answer. Raise inference.max_rows, or set more inference.repeats, to find out."
        )


def drift(on_device: list[TimedRow]) -> list[str]:
    calibrations = [row.yardstick_seconds for row in on_device]
    if (ratio := max(calibrations) / min(calibrations)) <= NOTABLE_DRIFT:
        return []
    return [
        f"The speed of {on_device[0].device} itself varied by {percent(ratio - 1)} from job to "
        "job. The comparisons between models allow for that."
    ]


def doubts(timed: list[TimedRow]) -> Iterator[str]:
    if any(row.processes < 2 for row in timed):
        yield "One process gives no interval. Raise inference.repeats to 3 or more."
    elif noisy := [subject(row) for row in timed if is_noisy(row)]:
        yield (
            f"Times were noisy for {listing(noisy)}. To narrow the intervals, close other "
            "programs, and set inference.repeats to 10 or more."
        )
    small = [
        f"{row.dataset} ({counted(row.rows, 'row')}, batch {row.batch_size})"
        for row in timed
        if row.rows < row.batch_size
    ]
    if small:
        yield (
            f"Too few rows to fill one batch, so a smaller one was timed: {listing(small)}. Raise "
            "inference.max_rows, or lower the batch size."
        )
