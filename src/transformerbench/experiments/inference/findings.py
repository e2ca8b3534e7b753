"""Inference's findings and warnings."""

from collections import Counter
from operator import itemgetter

from transformerbench.recommend.speed import NOISY_INTERVAL, agreeing, setting
from transformerbench.reporting.tables import Row, disturbed, grouped, subject, unfinished
from transformerbench.reporting.wording import counted, duration, figure, interval, listing, percent

MOST_GAINS = 3  # on the first page
NOTABLE_DRIFT = 1.1


def gains(engines: list[Row], models: list[Row]) -> list[str]:
    kinds = grouped((row for row in engines if row["eligible"]), itemgetter("engine", "dtype"))
    leading = sorted(kinds, key=lambda same: -max(row["speedup"] for row in same))[:MOST_GAINS]
    return [*map(_engine_gain, leading), *map(_per_token, grouped(models, itemgetter("baseline")))]


def passed_over(on_dataset: list[Row], threshold: float) -> list[str]:
    quickest = min(on_dataset, key=itemgetter("seconds"))
    if quickest["eligible"]:
        return []
    return [
        f"{subject(quickest)} was quickest with {_setting(quickest)}, which is not "
        "recommended: its "
        f"{agreeing(quickest)} is under {percent(threshold)}."
    ]


def warnings(rows: list[Row], timed: list[Row]) -> list[str]:
    return (
        unfinished("Inference", rows)
        + disturbed("inference", rows)
        + _uncertain(timed)
        + _unfilled(timed)
    )


def _setting(row: Row, *others: Row | None) -> str:
    return f"{setting(row, list(filter(None, others)))} at batch {row['batch_size']}"


def winner(best: Row, lead: Row | None, second: Row | None) -> str:
    ends = [best[end] and best["rows"] / best[end] for end in ("seconds_high", "seconds_low")]
    doubt = f" ({_setting(second, best)} was not shown to be slower)" if second else ""
    text = f"On {best['dataset']} ({best['device']}), {best['model']} "
    if lead:
        meaning = {
            "faster": "a clear lead",
            "tie": "a tie",
            "not enough evidence": "not enough evidence of a lead",
        }[lead["verdict"]]
        text += (
            f"came first, at {figure(lead['speedup'])} times the speed of "
            f"{lead['baseline']}{interval(lead['speedup_low'], lead['speedup_high'])}: "
            f"{meaning}. It "
        )
    rate = f"{figure(best['rows_per_s'])} rows/s{interval(*ends)}"
    text += f"ran at {rate} with {_setting(best, second)}{doubt}"
    text += ". " if best["agreement"] is None else f", at {agreeing(best)}. "
    if (best["pays_after_rows"] or 0) > best["file_rows"]:
        text += f"Setting it up pays only after {counted(best['pays_after_rows'], 'row')}. "
    if best["estimated_file_seconds"] is None:
        return f"{text}The whole file took {duration(best['seconds'])}."
    return (
        f"{text}From a seeded sample of {counted(best['rows'], 'row')}, all "
        f"{best['file_rows']:,} would take an estimated {duration(best['estimated_file_seconds'])}."
    )


def _span(compared: list[Row]) -> str:
    gains = [row["speedup"] for row in compared]
    return " to ".join(dict.fromkeys([figure(min(gains)), figure(max(gains))]))


def _verdicts(compared: list[Row]) -> str:
    counts = Counter(row["verdict"] for row in compared).most_common()
    if len(compared) == 1:
        return str(counts[0][0])
    return (
        listing(f"{verdict} in {count}" for verdict, count in counts) + f" of {len(compared)} cases"
    )


def _engine_gain(compared: list[Row]) -> str:
    first, lossy = compared[0], [row for row in compared if row["agreement"] is not None]
    output = (
        f"at least {agreeing(min(lossy, key=itemgetter('agreement')))}"
        if lossy
        else "the same output"
    )
    name = first["engine"] + f" in {first['dtype']}" * (first["dtype"] != "fp32")
    return (
        f"On {first['device']}, {name} ran at {_span(compared)} times the speed of "
        f"{first['baseline']}, with {output}: {_verdicts(compared)}."
    )


def _per_token(compared: list[Row]) -> str:
    rivals = grouped(compared, itemgetter("model"))
    if len(rivals) > MOST_GAINS:
        rivals.sort(key=lambda same: -max(row["speedup"] for row in same))
    models = "; ".join(
        f"{same[0]['model']} {_span(same)} times ({_verdicts(same)})"
        for same in rivals[:MOST_GAINS]
    )
    models += f"; and {len(rivals) - MOST_GAINS} more" * (len(rivals) > MOST_GAINS)
    first = compared[0]
    return f"Speed per token on {first['device']}, against {first['baseline']}: {models}."


def drift(on_device: list[Row]) -> list[str]:
    yardsticks = [row["yardstick_seconds"] for row in on_device]
    if (drift := max(yardsticks) / min(yardsticks)) <= NOTABLE_DRIFT:
        return []
    return [
        f"The speed of {on_device[0]['device']} itself varied by {percent(drift - 1)} from job to "
        "job. The intervals of comparisons between models allow for that."
    ]


def _unfilled(timed: list[Row]) -> list[str]:
    small = [
        f"{row['dataset']} ({counted(row['rows'], 'row')}, batch {row['batch_size']})"
        for row in timed
        if row["rows"] < row["batch_size"]
    ]
    if not small:
        return []
    return [f"Too few rows to fill one batch, so a smaller one was timed: {listing(small)}."]


def _uncertain(timed: list[Row]) -> list[str]:
    if any(row["processes"] < 2 for row in timed):
        return ["One process gives no interval. Raise inference.repeats to 3 or more."]
    noisy = [subject(r) for r in timed if r["seconds_high"] / r["seconds_low"] > NOISY_INTERVAL]
    if not noisy:
        return []
    return [f"Times were noisy for {listing(noisy)}. Raising inference.repeats narrows them."]
