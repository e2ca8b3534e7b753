"""An inference setting and its speed within a sentence."""

from collections.abc import Sequence

from transformerbench.engines.traits import ENGINE_TRAITS
from transformerbench.recommend.inference_rows import ServingRow, TimedRow
from transformerbench.recommend.speed import ComparisonRow
from transformerbench.wording import counted, percent


def engine_note(engine: object) -> str:
    """A line for the code that runs it."""
    traits = ENGINE_TRAITS.get(str(engine))
    note = f"# {engine} needs a C compiler when it first runs on a machine.\n"
    return note if traits and traits.own_kernels else ""


def setting(row: ServingRow, rows: Sequence[ServingRow] = ()) -> str:
    """The engine, with what is unusual about it. Threads are named if `rows` differ in them."""
    words = [row.engine]
    if row.dtype != "fp32":
        words.append(row.dtype)
    if row.attention == "eager":
        words.append("eager")
    if row.max_length:
        words.append(f"truncated at {row.max_length:,}")
    if row.threads and any(other.threads != row.threads for other in rows):
        words.append(counted(row.threads, "thread"))
    return ", ".join(words)


def agreement_words(row: TimedRow | ComparisonRow) -> str:
    kind = "agreement of labels" if row.task == "classification" else "cosine similarity"
    return f"{percent(row.agreement)} {kind}"


def closeness_words(row: TimedRow) -> str:
    if row.neighbour_overlap is None or not row.neighbours:
        return agreement_words(row)
    nearest = (
        "the nearest neighbours"
        if row.neighbours == 1
        else f"each row's {row.neighbours} nearest neighbours"
    )
    return f"{agreement_words(row)}, keeping {percent(row.neighbour_overlap)} of {nearest}"
