"""What `init` and `inspect` say of the columns that they chose, and how to change that."""

from collections.abc import Iterator, Sequence

from transformerbench.data.classes import rare_notes
from transformerbench.data.labels import could_be_numbers
from transformerbench.data.preparing import with_reasons
from transformerbench.data.proposing import Proposal
from transformerbench.data.reading import ReadOptions
from transformerbench.data.records import Prepared

LISTED = 8
KIND_WORDS = {"class": "one class a row", "multi": "several labels a row", "number": "a number"}


def labels_in_words(prepared: Prepared) -> str:
    if numbers := prepared.numbers:
        return f"numbers from {numbers.least:g} to {numbers.most:g}"
    if prepared.label_kind == "multi":
        each = sum(prepared.labels.values()) / max(prepared.labelled_rows, 1)
        return f"{len(prepared.labels):,} labels, and {each:.2f} of them in a row on average"
    return f"{len(prepared.labels):,} class(es)"


def about_choices(given: ReadOptions, proposal: Proposal) -> Iterator[str]:
    if proposal.text_pair:
        yield (
            f"{proposal.text!r} and {proposal.text_pair!r} are taken for a pair of texts. To use "
            "one alone, name it with --text."
        )
    if proposal.other_texts and not given.text_pair and not (given.text or [])[1:]:
        yield (
            f"Other columns of text: {proposal.other_texts[:LISTED]}. --text-pair makes one the "
            "second text of a pair, and a second --text joins it to the first."
        )
    if proposal.label_kind in ("multi", "number") and not given.label_kind:
        change = "--label-kind changes that"
        if isinstance(proposal.label, list):
            change = "Name one column with --label for one class a row"
        yield f"The label is taken for {KIND_WORDS[proposal.label_kind]}. {change}."
    if proposal.unfit and (given.text or proposal.text):  # of a whole row, a note names them
        yield (
            "These columns are left out, and would flatter the scores if you added them: "
            f"{with_reasons(proposal.unfit)}."
        )
    if proposal.passed_over:
        yield f"Too few or too many values to be the label: {proposal.passed_over}."
    if proposal.label and proposal.other_labels and not given.label:
        yield f"Other columns that could be the label: {proposal.other_labels[:LISTED]}."


def about_rows(given: ReadOptions, prepared: Prepared) -> Iterator[str]:
    yield from prepared.notes
    yield from rare_notes(prepared.label_counts().classes)
    if (
        prepared.label_kind == "class"
        and not given.label_kind
        and could_be_numbers(prepared.labels)
    ):
        yield "Each number is taken for a class. For a score, give --label-kind number."


def with_hint(notes: Sequence[str]) -> list[str]:
    """Notes name a study's keys, which a command takes as options."""
    hint = "The keys in backticks above are options here, such as --no-header or --unlabelled=NA."
    return [*notes, hint] if any("`" in note for note in notes) else list(notes)
