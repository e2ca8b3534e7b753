"""The datasets: how they were read, what they hold, and what each model makes of them."""

from collections.abc import Collection, Mapping
from operator import itemgetter

from transformerbench.data.records import UNDETERMINED, Cleaned, Described, Prepared, Tokenized
from transformerbench.measure.statistics import counted_median
from transformerbench.pipeline.manifest import Manifest
from transformerbench.reporting.tables import (
    OUTCOME,
    Row,
    SectionResult,
    frame,
    grouped,
    results,
    unfinished,
)
from transformerbench.reporting.wording import counted, listing, percent

COLUMNS = {
    "datasets": [
        *("dataset", "rows", "duplicates", "mean_words", "median_words", "max_words", "classes"),
        *("conflicting_texts", "conflicting_rows", "rows_without_text", "rows_without_label"),
        *("format", "encoding", "synthetic", "stopwords", "cleaned_rows", "cleaned_mean_words"),
        *OUTCOME,
    ],
    "labels": ["dataset", "label", "rows", "share"],
    "languages": ["dataset", "language", "rows", "share"],
    "words": ["dataset", "rank", "word", "count"],
    "lengths": ["dataset", "model", "unit", "length", "rows"],
    "tokens": [
        *("machine", "model", "dataset", "rows", "tokens", "mean_tokens", "median_tokens"),
        *("max_tokens", "length_limit", "truncated_rows", "truncated_share", "unknown_share"),
        *("padding_share", "seconds", *OUTCOME),
    ],
}
NOTABLE_UNKNOWN_SHARE = 0.05

Tables = dict[str, list[Row]]


def analyse(manifest: Manifest, judged: Collection[str]) -> SectionResult:
    """`judged` are the steps whose results say little about a model with random weights."""
    tables: Tables = {name: [] for name in COLUMNS}
    warnings = _caveats(manifest, judged)
    datasets = {}
    for entry, row, prepared in results(manifest, "prepare", Prepared):
        datasets[entry.dataset] = row
        row["synthetic"] = entry.dataset in manifest.synthetic_datasets
        if prepared:
            warnings += _about(row, _add_prepared(prepared, row, tables))
    tables["datasets"] = list(datasets.values())
    described = list(results(manifest, "describe", Described))
    for entry, row, description in described:
        if description:
            warnings += _about(row, _add_described(description, datasets[entry.dataset], tables))
    cleaned = list(results(manifest, "clean", Cleaned))
    for entry, row, cleaning in cleaned:
        if cleaning and datasets[entry.dataset]["status"] == "ok":
            warnings += _about(row, _add_cleaned(cleaning, datasets[entry.dataset]))
    for _, row, tokenized in results(manifest, "tokenize", Tokenized):
        tables["tokens"].append(row)
        if tokenized:
            _add_tokenized(tokenized, row, tables)

    for tokens in grouped(tables["tokens"], itemgetter("dataset")):
        warnings += _about(tokens[0], _token_notes([r for r in tokens if r["status"] == "ok"]))
    if unused := [row["model"] for row in tables["tokens"] if row.get("own_code_unused")]:
        warnings.append(
            f"Transformers' code ran in place of the code that comes with {listing(unused)}. "
            "`trust_remote_code: true` would run that."
        )
    warnings += unfinished("Preparation", tables["datasets"])
    warnings += unfinished("Description", (row for _, row, _ in described))
    warnings += unfinished("Cleaning", (row for _, row, _ in cleaned))
    warnings += unfinished("Tokenization", tables["tokens"])
    return SectionResult(
        {name: frame(tables[name], COLUMNS[name]) for name in COLUMNS},
        [],
        warnings,
        {"tokens": tables["tokens"]},
    )


def _about(row: Row, notes: list[str]) -> list[str]:
    return [f"{row['dataset']}: {note}" for note in notes]


def _caveats(manifest: Manifest, judged: Collection[str]) -> list[str]:
    caveats = []
    if synthetic := manifest.synthetic_datasets:
        caveats.append(
            f"The data in {listing(synthetic)} is synthetic, and any labels in it are "
            "model-labelled. It shows how the pipeline works, not how your data will fare."
        )
    runs = {e.model for e in manifest.entries if e.step in judged}
    if random := [m.name for m in manifest.models if m.random_weights and m.name in runs]:
        caveats.append(
            f"The weights of {listing(random)} are random, so any accuracy says nothing about "
            "the pretrained model."
        )
    return caveats


def _shares(dataset: Row, column: str, counts: Mapping[str, int]) -> list[Row]:
    total = sum(counts.values())
    return [
        {"dataset": dataset["dataset"], column: name, "rows": rows, "share": rows / total}
        for name, rows in sorted(counts.items(), key=lambda item: -item[1])
    ]


def _lengths(row: Row, unit: str, lengths: Mapping[int, int]) -> list[Row]:
    shared = {"dataset": row["dataset"], "model": row["model"], "unit": unit}
    return [shared | {"length": length, "rows": rows} for length, rows in sorted(lengths.items())]


def _add_prepared(prepared: Prepared, dataset: Row, tables: Tables) -> list[str]:
    dataset |= prepared.model_dump() | {"classes": len(prepared.labels) or None}
    if prepared.rows_without_label is None:
        dataset |= {"conflicting_texts": None, "conflicting_rows": None}
    tables["labels"] += _shares(dataset, "label", prepared.labels)
    notes = list(prepared.notes)
    if prepared.rows_without_text:
        notes.append(f"Left out for lack of text: {counted(prepared.rows_without_text, 'row')}.")
    if unlabelled := prepared.rows_without_label:
        notes.append(f"Left out of fine-tuning for lack of a label: {counted(unlabelled, 'row')}.")
    if prepared.conflicting_texts:
        notes.append(
            f"Labels conflict for {counted(prepared.conflicting_texts, 'text')}, in "
            f"{prepared.conflicting_rows:,} rows. No model can get all of those right."
        )
    return notes


def _add_described(described: Described, dataset: Row, tables: Tables) -> list[str]:
    dataset["median_words"] = counted_median(described.lengths)
    dataset["max_words"] = max(described.lengths)
    dataset["stopwords"] = ", ".join(described.stopwords)
    tables["lengths"] += _lengths(dataset, "words", described.lengths)
    tables["languages"] += (languages := _shares(dataset, "language", described.languages))
    tables["words"] += [
        {"dataset": dataset["dataset"], "rank": rank, "word": word, "count": count}
        for rank, (word, count) in enumerate(described.words.items(), 1)
    ]
    notes, main = [], languages[0]
    if main["language"] not in ("English", UNDETERMINED) and main["share"] > 0.5:
        notes.append(
            f"{percent(main['share'])} of the texts seem to be in {main['language']}. A model "
            "that was not pretrained on it needs more tokens and learns less."
        )
    if described.unspaced:
        notes.append(
            "Words are counted between spaces, which some of its languages do not use. Go by "
            "the lengths in tokens."
        )
    return notes


def _add_cleaned(cleaned: Cleaned, dataset: Row) -> list[str]:
    dataset |= {"cleaned_rows": cleaned.rows, "cleaned_mean_words": cleaned.mean_words}
    notes = []
    if cleaned.emptied_rows:
        notes.append(
            f"Left out because cleaning left no text: {counted(cleaned.emptied_rows, 'row')}."
        )
    if lost := [repr(label) for label in dataset["labels"] if label not in cleaned.labels]:
        notes.append(f"Cleaning left no row of {listing(lost)}, so fine-tuning has fewer classes.")
    if cleaned.conflicting_rows > (dataset["conflicting_rows"] or 0):
        notes.append(
            f"Cleaning makes texts with different labels equal: {cleaned.conflicting_rows:,} rows "
            f"conflict after it, and {dataset['conflicting_rows']:,} before."
        )
    return notes


def _add_tokenized(tokenized: Tokenized, row: Row, tables: Tables) -> None:
    limit = tokenized.length_limit
    cut = sum(rows for length, rows in tokenized.lengths.items() if limit and length > limit)
    row |= tokenized.model_dump() | {
        "mean_tokens": tokenized.tokens / tokenized.rows,
        "median_tokens": counted_median(tokenized.lengths),
        "max_tokens": max(tokenized.lengths),
        "truncated_rows": cut,
        "truncated_share": cut / tokenized.rows,
        "unknown_share": tokenized.unknown_tokens / tokenized.tokens,
        "padding_share": 1 - tokenized.tokens / tokenized.padded_positions,
    }
    tables["lengths"] += _lengths(row, "tokens", tokenized.lengths)


def _token_notes(tokens: list[Row]) -> list[str]:
    notes = []
    if cut := [row for row in tokens if row["truncated_rows"]]:
        shares = (
            f"{percent(row['truncated_share'])} for {row['model']} ({row['length_limit']:,} tokens)"
            for row in cut
        )
        notes.append(f"Rows cut at the limit: {listing(shares)}.")
    if blind := [row for row in tokens if row["unknown_share"] >= NOTABLE_UNKNOWN_SHARE]:
        shares = (f"{percent(row['unknown_share'])} for {row['model']}" for row in blind)
        notes.append(f"Tokens that the model's vocabulary lacks: {listing(shares)}.")
    return notes
