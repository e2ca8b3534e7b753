"""`transformerbench inspect`: how a file is read."""

import json
from collections import Counter
from collections.abc import Mapping
from typing import Any

from transformerbench.cli.terminal import show_fact
from transformerbench.data.classes import text_identity
from transformerbench.data.examples import Text, parts
from transformerbench.data.preparing import stream_examples
from transformerbench.data.proposing import propose
from transformerbench.study.loading import load_dataset
from transformerbench.study.lock import locate

EXAMPLES = 5
LISTED = 20
SHOWN_CHARACTERS = 240


def inspect_file(keys: Mapping[str, Any], as_json: bool) -> None:
    dataset = load_dataset(keys)
    (path, name), reading = locate(dataset), dataset.reading()
    texts: list[Text] = []
    identities: set[int] = set()

    def keep_first(text: Text) -> None:
        if dataset.test:
            identities.add(hash(text_identity(text)))
        if len(texts) < EXAMPLES:
            texts.append(text)

    prepared, labels = stream_examples(path, reading, keep_first, name)
    found = prepared.model_dump(exclude={"distinct_texts", "mean_characters", "row_columns"})
    found["examples"] = [
        {**dict(zip(("text", "text_pair"), parts(text), strict=False)), "label": label}
        for text, label in zip(texts, labels, strict=False)
    ]
    if test := dataset.test_table():
        seen: list[bool] = []
        test_path, test_name = locate(test)
        stream_examples(
            test_path,
            test.reading(),
            lambda text: seen.append(hash(text_identity(text)) in identities),
            test_name,
        )
        found["test"] = {"rows": len(seen), "overlap_rows": sum(seen)}
    if as_json:
        print(json.dumps(found))
        return
    facts = _facts(name, found)
    if not (reading.text and reading.label):
        proposal = propose(path, reading, name)
        likely = {"text": proposal.text, "label": None if reading.label else proposal.label}
        facts["Likely"] = "; ".join(f"{key} {value!r}" for key, value in likely.items() if value)
    if test:
        facts["Test"] = "{rows:,} rows, {overlap_rows:,} of them in this file too".format_map(
            found["test"]
        )
    for title, fact in facts.items():
        if fact:
            show_fact(title, fact)
    print()
    for number, example in enumerate(found["examples"], 1):
        text, label = _shortened(example["text"]), example["label"]
        show_fact(f"Example {number}", f"[{label}] {text}" if label else text)
        if "text_pair" in example:
            show_fact("  with", _shortened(example["text_pair"]))
    for note in prepared.notes:
        show_fact("Note", note)


def _shortened(text: str) -> str:
    return f"{text[:SHOWN_CHARACTERS]}..." if len(text) > SHOWN_CHARACTERS else text


def _facts(name: str, found: Mapping[str, Any]) -> dict[str, str]:
    how = [found["format"], found["encoding"], None if found["header"] else "no header"]
    how += [f"{key} {found[key]!r}" for key in ("separator", "file", "sheet") if found[key]]
    counts = {
        "without text, left out": found["rows_without_text"],
        "without a label": found["rows_without_label"],
        "duplicates": found["duplicates"],
        "with conflicting labels": found["conflicting_rows"],
    }
    labels = [f"{label!r} {rows:,}" for label, rows in Counter(found["labels"]).most_common()]
    listed = ", ".join(labels[:LISTED])
    if len(labels) > LISTED:
        listed += f" and {len(labels) - LISTED:,} more"
    return {
        "File": name,
        "Read as": ", ".join(filter(None, how)),
        "Columns": ", ".join(f"{i} {column!r}" for i, column in enumerate(found["columns"], 1)),
        "Rows": "; ".join([f"{found['rows']:,}", *(f"{n:,} {k}" for k, n in counts.items() if n)]),
        "Words": f"{found['mean_words']:.2f} per row",
        "Labels": listed,
    }
