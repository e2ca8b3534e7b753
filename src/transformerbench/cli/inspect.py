"""`transformerbench inspect`: how a file is read."""

import json
from collections import Counter
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from transformerbench.cli import columns
from transformerbench.cli.terminal import show_fact
from transformerbench.data.examples import Text, parts
from transformerbench.data.near_copies import trained_on
from transformerbench.data.preparing import stream_examples
from transformerbench.data.proposing import propose
from transformerbench.data.records import Prepared
from transformerbench.data.spellings import label_identity
from transformerbench.errors import first_few
from transformerbench.study.loading import load_dataset
from transformerbench.study.lock import locate

EXAMPLES = 5
LISTED = 20
SHOWN_CHARACTERS = 240
NOT_SHOWN = {"distinct_texts", "mean_characters", "row_columns", "labelled_rows", "distinct_labels"}
NOT_SHOWN |= {"places"}
LIKELY = ("text", "text_pair", "label", "label_kind", "time", "features")


def inspect_file(keys: Mapping[str, Any], as_json: bool) -> None:
    dataset = load_dataset(keys)
    (path, name), given = locate(dataset), dataset.reading()
    proposal = propose(path, given, name)
    if given.label and proposal.label_kind != "class":
        dataset = load_dataset({**keys, "label_kind": proposal.label_kind})
    texts: list[Text] = []
    others = dataset.other_tables()

    def keep(text: Text) -> None:
        if others or len(texts) < EXAMPLES:
            texts.append(text)

    prepared, labels = stream_examples(path, dataset.reading(), keep, name)
    likely = {key: getattr(proposal, key) for key in LIKELY}
    examples: list[dict[str, Any]] = [
        dict(zip(("text", "text_pair"), parts(text), strict=False))
        | {"label": json.loads(label) if label and prepared.label_kind != "class" else label}
        for text, label in zip(texts[:EXAMPLES], labels, strict=False)
    ]
    found = prepared.model_dump(exclude=NOT_SHOWN)
    found |= {"likely": likely, "examples": examples}
    facts = _facts(name, prepared)
    facts["Likely"] = "; ".join(
        f"{k} {v!r}" for k, v in likely.items() if v and v != "class" and not getattr(given, k)
    )
    for key, table in others.items():
        own: list[Text] = []
        path, name = locate(table)
        _, stored = stream_examples(
            path, table.reading(prepared.row_columns, prepared.features), own.append, name
        )
        seen = sum(trained_on(own, texts, len(given.text or prepared.row_columns) <= 1))
        found[key] = {"rows": len(own), "overlap_rows": seen}
        facts[key.title()] = f"{len(own):,} rows, {seen:,} of them in this file too"
        if none := dataset.none_label:
            outside = sum(label_identity(each or "") == label_identity(none) for each in stored)
            found[key]["out_of_scope_rows"] = outside
            facts[key.title()] += f", and {outside:,} out of scope"
    if as_json:
        print(json.dumps(found))
        return
    for title, fact in facts.items():
        if fact:
            show_fact(title, fact)
    print()
    for number, example in enumerate(examples, 1):
        text, label = _shortened(example["text"]), example["label"]
        label = ", ".join(label) if isinstance(label, list) else label
        show_fact(f"Example {number}", text if label is None else f"[{label}] {text}")
        if "text_pair" in example:
            show_fact("  with", _shortened(example["text_pair"]))
    if not given.text:  # the rows' own notes name them
        proposal = replace(proposal, unfit={})
    notes = [*columns.about_choices(given, proposal), *columns.about_rows(given, prepared)]
    show_fact("Note", *columns.with_hint(notes))


def _shortened(text: str) -> str:
    return f"{text[:SHOWN_CHARACTERS]}..." if len(text) > SHOWN_CHARACTERS else text


def _facts(name: str, prepared: Prepared) -> dict[str, str]:
    chosen = {"separator": prepared.separator, "file": prepared.file, "sheet": prepared.sheet}
    how = [prepared.format, prepared.encoding, None if prepared.header else "no header"]
    how += [f"{key} {value!r}" for key, value in chosen.items() if value]
    counts = {
        "without text, left out": prepared.rows_without_text,
        "without a label": prepared.rows_without_label,
        "duplicates": prepared.duplicates,
        "with conflicting labels": prepared.conflicting_rows,
    }
    labels = [f"{label!r} {rows:,}" for label, rows in Counter(prepared.labels).most_common()]
    kind = None if prepared.label_kind == "class" else columns.labels_in_words(prepared)
    return {
        "File": name,
        "Read as": ", ".join(filter(None, how)),
        "Columns": ", ".join(f"{i} {column!r}" for i, column in enumerate(prepared.columns, 1)),
        "Rows": "; ".join([f"{prepared.rows:,}", *(f"{n:,} {k}" for k, n in counts.items() if n)]),
        "Features": ", ".join(map(repr, prepared.features)),
        "Words": f"{prepared.mean_words:.2f} per row",
        "Labels": ": ".join(filter(None, [kind, first_few(labels, LISTED)])),
    }
