"""The datasets and their tokens."""

from operator import itemgetter

from transformerbench.analysis.part import OUTCOME, Part, frame, grouped, results, unfinished
from transformerbench.analysis.wording import counted, listing, percent
from transformerbench.results.manifest import Manifest
from transformerbench.results.prepared import Prepared
from transformerbench.results.tokenized import Tokenized

DATASETS = [
    *("dataset", "rows", "duplicates", "mean_words", "classes"),
    *("rows_without_text", "rows_without_label", "encoding", "synthetic", *OUTCOME),
]
TOKENS = [
    *("machine", "model", "dataset", "rows", "tokens", "mean_tokens"),
    *("length_limit", "truncated_rows", "seconds", *OUTCOME),
]


def analyse(manifest: Manifest) -> Part:
    part, datasets, tokens = Part(), [], []
    if synthetic := manifest.synthetic_datasets:
        part.warnings.append(
            f"The data in {listing(synthetic)} is synthetic, and any labels in it are "
            "model-labelled. It shows how the pipeline works, not how your data will fare."
        )
    if random := [model.name for model in manifest.models if model.random_weights]:
        part.warnings.append(
            f"The weights of {listing(random)} are random, so any accuracy says nothing about "
            "the pretrained model."
        )
    for entry, row, prepared in results(manifest, "prepare", Prepared):
        datasets.append(row)
        row["synthetic"] = entry.dataset in synthetic
        if prepared:
            row |= prepared.model_dump() | {"classes": len(prepared.labels) or None}
            part.warnings += [f"{entry.dataset}: {note}" for note in _notes(prepared)]
    for _, row, tokenized in results(manifest, "tokenize", Tokenized):
        tokens.append(row)
        if tokenized:
            row |= tokenized.model_dump() | {"mean_tokens": tokenized.tokens / tokenized.rows}
    for cut in grouped((row for row in tokens if row.get("truncated_rows")), itemgetter("dataset")):
        shares = (
            f"{percent(row['truncated_rows'] / row['rows'])} for {row['model']} "
            f"({row['length_limit']:,} tokens)"
            for row in cut
        )
        part.warnings.append(f"{cut[0]['dataset']}: Rows cut at the limit: {listing(shares)}.")
    part.warnings += unfinished("Preparation", datasets) + unfinished("Tokenization", tokens)
    part.tables = {"datasets": frame(datasets, DATASETS), "tokens": frame(tokens, TOKENS)}
    return part


def _notes(prepared: Prepared) -> list[str]:
    notes = list(prepared.notes)
    if prepared.rows_without_text:
        notes.append(f"Left out for lack of text: {counted(prepared.rows_without_text, 'row')}.")
    if unlabelled := prepared.rows_without_label:
        notes.append(f"Left out of fine-tuning for lack of a label: {counted(unlabelled, 'row')}.")
    return notes
