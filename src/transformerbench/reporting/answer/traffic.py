"""The least hardware that serves the study's traffic within its limit on latency."""

import math
from collections.abc import Iterator, Sequence

from transformerbench.errors import ended
from transformerbench.jobs.rows import busy, grouped
from transformerbench.pipeline.summary import Answer, Claim
from transformerbench.reporting.answer.capacity import CapacityRow
from transformerbench.reporting.answer.cautions import BY_SPEED, DISTURBED, on_prediction
from transformerbench.wording import duration, figure, money

TOPIC, SECTION = "Traffic", "serving"
WIDE_RANGE = 1.3  # of a measured rate, as a ratio
FEW_REQUESTS = 500  # in a trial; with fewer, under five decide the 99th percentile


def least_hardware(rows: Sequence[CapacityRow]) -> CapacityRow | None:
    """A measured machine if one is enough. Else the cheapest, or without prices the smallest."""
    holding = [row for row in rows if row.replicas]
    enough = [row for row in holding if row.source == "measured" and row.replicas == 1]
    gpus = [row for row in holding if row.on_gpu]
    # A CPU's price alone says nothing against GPUs that have none.
    comparable = holding if any(row.cost_per_million is not None for row in gpus) else gpus
    return min(enough or comparable or holding, key=_expense, default=None)


def _expense(row: CapacityRow) -> tuple[float, ...]:
    """Its cost, its GPU memory in all, and its replicas. Of like GPUs, the slower is smaller."""
    assert row.replicas and row.requests_per_second
    cost = math.inf if row.cost_per_million is None else row.cost_per_million
    if not row.on_gpu:
        return cost, 0, row.replicas, -row.requests_per_second
    memory = row.replicas * (row.memory_gb or math.inf)
    return cost, memory, row.replicas, row.requests_per_second


def add_traffic(answer: Answer, rows: Sequence[CapacityRow]) -> list[CapacityRow]:
    """For the answer's model or, if that was not served, for the one that needs least.

    Returns the rows of the answer's model.
    """
    measured = [row for row in rows if row.source == "measured"]
    rows = [row for row in rows if not row.is_replaced_by(measured)]
    named = len({row.machine for row in measured}) > 1
    own = [row for row in rows if row.model == answer.model]
    lead = ""
    if not own:
        model = (least_hardware(measured) or least_hardware(rows) or rows[0]).model
        own, lead = [row for row in rows if row.model == model], f"For {model}: " if model else ""
    claim = _claim(own, named)
    claim.text = lead + claim.text
    if not any(row.replicas for row in own if row.source == "measured"):
        others = [row for row in measured if row not in own]
        if other := least_hardware(others):
            claim.text += f" {other.model} holds it on {other.hardware(named)}."
    answer.claims.append(claim)
    if not answer.model and (chosen := least_hardware(own)):
        answer.model, answer.code = chosen.model, chosen.code
        answer.machine, answer.device = chosen.machine, chosen.device
        answers = "is predicted to answer" if chosen.source == "predicted" else "answers"
        answer.decision = "use"
        answer.verdict = (
            f"Use {chosen.model} on {chosen.hardware(named)}: at {asked_rate(chosen)}, it "
            f"{answers} 99% within {chosen.asked_p99_ms:,.10g} ms."
        )
        if len(grouped(rows, lambda row: row.model)) > 1:
            claim.warnings.append(BY_SPEED.clause)
    return [row for row in rows if row.model == answer.model]


def asked_rate(row: CapacityRow) -> str:
    rate = f"{row.asked_requests_per_second:,.10g}"
    return f"{rate} {'request' if rate == '1' else 'requests'} a second"


def _traffic(row: CapacityRow) -> str:
    return f"{asked_rate(row)} with p99 under {row.asked_p99_ms:,.10g} ms"


def _claim(rows: list[CapacityRow], named: bool) -> Claim:
    measured = [row for row in rows if row.source == "measured"]
    here = least_hardware(measured) or (measured or rows)[0]
    if not (best := least_hardware(rows)):
        text = _why_not(here)
        claim = Claim(topic=TOPIC, text=text, evidence=SECTION, machine=here.machine, source=None)
        if here.status == "ok":
            claim.text = f"Nothing that was tried serves {_traffic(here)}. {text}"
            claim.source = "measured"
        return claim
    text = f"{_traffic(best)} take {best.hardware(named)}{_range(best)}"
    holds = "holds" if best in measured else "would hold"
    if best.source == "measured" and best.replicas == 1 and not named:
        text = f"This machine is enough for {_traffic(best)}"
    text += (
        f", with {100 * best.headroom:g}% headroom. One {holds} "
        f"up to {figure(best.requests_per_second)} a second ({best.setting()}). {_cost(best)}"
    )
    text += _cheaper(best, rows, named)
    if here is not best:
        text += f" {_measured_here(here, named)}"
    return Claim(
        topic=TOPIC,
        text=f"{text} Network time is not included.",
        evidence=SECTION,
        source="measured" if best in measured else "predicted",
        machine=best.machine,
        warnings=list(_warnings(best)),
    )


def _range(row: CapacityRow) -> str:
    if row.replicas_low == row.replicas_high:
        return ""
    if not row.replicas_high:
        return f" (at least {row.replicas_low:,})"
    basis = " across its trials" if row.source == "measured" else ""
    return f" ({row.replicas_low:,} to {row.replicas_high:,}{basis})"


def _cost(row: CapacityRow) -> str:
    if row.cost_per_million is not None:
        return f"A million requests cost {money(row.cost_per_million)}."
    unit = "GPU" if row.on_gpu else "replica" if row.is_part_of_machine else "machine"
    return (
        f"A million requests take {figure(row.hours_per_million)} {unit}-hours; a "
        "price_per_hour gives their cost."
    )


def _cheaper(best: CapacityRow, rows: list[CapacityRow], named: bool) -> str:
    """Where a machine was recommended for being enough."""
    least = min((row for row in rows if row.replicas), key=_expense)
    if best.cost_per_million is None or _expense(least)[0] >= best.cost_per_million:
        return ""
    cost = money(least.cost_per_million)
    return f" On {least.hardware(named)} they would cost {cost} ({least.source})."


def _measured_here(row: CapacityRow, named: bool) -> str:
    if not row.replicas:
        return _why_not(row)
    cost = "" if row.cost_per_million is None else f", at {money(row.cost_per_million)} a million"
    return f"As measured, {row.hardware(named)}{_range(row)} would also do{cost}."


def _why_not(row: CapacityRow) -> str:
    if row.status != "ok":
        return f"It was not measured: {ended(row.reason)}"
    alone = duration((row.unloaded_p99_ms or 0) / 1e3)
    if (row.unloaded_p99_ms or 0) > row.asked_p99_ms:
        return (
            f"On {row.place}, a long text alone takes {alone}. Raise p99_ms, truncate the texts or "
            "take a smaller model."
        )
    lowest = f" down to {figure(row.lowest_rate)} a second" if row.lowest_rate else ""
    return (
        f"On {row.place}, p99 exceeded the limit at every rate{lowest}, though a long text alone "
        f"takes {alone}. Raise p99_ms, or take a smaller model."
    )


def _warnings(row: CapacityRow) -> Iterator[str]:
    if row.source == "predicted":
        if not row.replicas_high:
            yield "at the slow end of its range, no rate holds the limit, so allow for a larger GPU"
        if row.dtype != "fp32":
            yield (
                f"the accuracy in {row.dtype} was not checked on this GPU, so score a test file "
                "there"
            )
        yield on_prediction(row.target).clause
    elif (row.requests or 0) < FEW_REQUESTS:
        yield f"p99 rests on trials of only {row.requests:,} requests; raise serving.seconds"
    low, high = row.requests_per_second_low, row.requests_per_second_high
    if row.source == "measured" and low and high and high > WIDE_RANGE * low:
        yield (
            f"its trials varied from {figure(low)} to {figure(high)} a second; measure on a "
            "quieter machine, or raise serving.headroom"
        )
    if row.is_part_of_machine:
        yield (
            f"it used {row.cores[0]} of the machine's {row.cores[1]} logical cores, and any price "
            "is taken to be for those; raise threads to size whole machines"
        )
    if busy(row):
        yield DISTURBED.clause
