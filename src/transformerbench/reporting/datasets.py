"""The datasets: how they were read, what they hold, and how each model tokenizes them."""

from collections import Counter
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass
from itertools import chain

from transformerbench.data.classes import rare_notes
from transformerbench.data.config import PrepareSettings, TokenizeSettings
from transformerbench.data.records import UNDETERMINED, Cleaned, Described, Prepared, Tokenized
from transformerbench.jobs.manifest import Manifest
from transformerbench.jobs.rows import JobRow, TableRow, grouped, hidden, job_results, only
from transformerbench.measure.statistics import counted_median
from transformerbench.reporting.tables import SectionResult, table_of, unfinished
from transformerbench.wording import counted, listing, percent

NOTABLE_UNKNOWN_SHARE = 0.05


@dataclass(kw_only=True)
class DatasetRow(JobRow):
    machine: str | None = hidden()
    device: str | None = hidden()
    model: str | None = hidden()
    rows: int | None = None
    duplicates: int | None = None
    mean_words: float | None = None
    median_words: float | None = None
    max_words: int | None = None
    classes: int | None = None
    label_kind: str | None = None
    label_min: float | None = None
    label_mean: float | None = None
    label_max: float | None = None
    label_std: float | None = None
    conflicting_texts: int | None = None
    conflicting_rows: int | None = None
    rows_without_text: int | None = None
    rows_without_label: int | None = None
    format: str | None = None
    encoding: str | None = None
    synthetic: bool = False
    stopwords: str | None = None  # the languages whose stopwords were left out
    cleaned_rows: int | None = None
    cleaned_mean_words: float | None = None
    labels: dict[str, int] = hidden({})  # the rows of each class


@dataclass
class LabelRow(TableRow):
    dataset: str | None
    label: str
    rows: int
    share: float


@dataclass
class LanguageRow(TableRow):
    dataset: str | None
    language: str
    rows: int
    share: float


@dataclass
class WordRow(TableRow):
    dataset: str | None
    rank: int
    word: str
    count: int


@dataclass
class LengthRow(TableRow):
    dataset: str | None
    model: str | None  # `None` for lengths in words
    unit: str
    length: int
    rows: int


@dataclass(kw_only=True)
class TokensRow(JobRow):
    device: str | None = hidden()
    rows: int | None = None
    tokens: int | None = None
    mean_tokens: float | None = None
    median_tokens: float | None = None
    max_tokens: int | None = None
    length_limit: int | None = None
    truncated_rows: int | None = None
    truncated_share: float | None = None
    unknown_share: float | None = None
    padding_share: float | None = None
    seconds: float | None = None
    task: str | None = None  # if the model's recipe for this task made these tokens
    own_code_unused: bool = hidden(False)
    cross_encoder: bool = hidden(False)


TABLES: dict[str, type[TableRow]] = {
    "datasets": DatasetRow,
    "labels": LabelRow,
    "languages": LanguageRow,
    "words": WordRow,
    "lengths": LengthRow,
    "tokens": TokensRow,
}


def analyse(manifest: Manifest, judged: Collection[str]) -> SectionResult:
    """`judged` are the steps whose results say little about a model with random weights."""
    datasets: dict[str | None, DatasetRow] = {}
    tokens: list[TokensRow] = []
    counts: list[TableRow] = []  # of labels, languages, words and lengths
    warnings = _caveats(manifest, judged)

    for _, job, prepared in job_results(manifest, "prepare", Prepared):
        datasets[job.dataset] = _dataset_row(job, prepared, manifest)
        if prepared:
            shares = _shares(prepared.labels, prepared.labelled_rows)
            counts += (LabelRow(job.dataset, *share) for share in shares)
            warnings += _about(job, _preparation_notes(prepared))

    descriptions = list(job_results(manifest, "describe", Described))
    for _, job, described in descriptions:
        if described:
            dataset = datasets[job.dataset]
            dataset.median_words = counted_median(described.lengths)
            dataset.max_words = max(described.lengths)
            dataset.stopwords = ", ".join(described.stopwords)
            counts += _length_rows(dataset, "words", described.lengths)
            counts += (LanguageRow(job.dataset, *share) for share in _shares(described.languages))
            counts += (
                WordRow(job.dataset, rank, *word)
                for rank, word in enumerate(described.words.items(), 1)
            )
            warnings += _about(job, _language_notes(described))

    cleanings = list(job_results(manifest, "clean", Cleaned))
    for _, job, cleaned in cleanings:
        if cleaned and (dataset := datasets[job.dataset]).status == "ok":
            dataset.cleaned_rows, dataset.cleaned_mean_words = cleaned.rows, cleaned.mean_words
            warnings += _about(job, _cleaning_notes(cleaned, dataset))

    token_lengths: dict[object, list[LengthRow]] = {}
    for entry, job, tokenized in job_results(manifest, "tokenize", Tokenized):
        task = TokenizeSettings.model_validate(entry.settings).task
        tokens.append(_tokens_row(job, task, tokenized))
        # With a recipe's tokens as well, a model still has one set of lengths: the plain ones.
        if tokenized and not (task and (job.dataset, job.model) in token_lengths):
            token_lengths[job.dataset, job.model] = _length_rows(job, "tokens", tokenized.lengths)
    counts += chain.from_iterable(token_lengths.values())
    # A model may be both listed and taken from `screen`.
    tokens = [same[0] for same in grouped(tokens, lambda row: (row.dataset, row.model, row.task))]

    warnings += _token_warnings(manifest, tokens)
    warnings += _joined_pairs(manifest, tokens)
    warnings += unfinished("Preparation", datasets.values())
    warnings += unfinished("Description", (job for _, job, _ in descriptions))
    warnings += unfinished("Cleaning", (job for _, job, _ in cleanings))
    warnings += unfinished("Tokenization", tokens)
    every = [*datasets.values(), *counts, *tokens]
    tables = {name: table_of(kind, only(kind, every)) for name, kind in TABLES.items()}
    return SectionResult(tables=tables, warnings=warnings)


def _dataset_row(job: JobRow, prepared: Prepared | None, manifest: Manifest) -> DatasetRow:
    row = DatasetRow(**vars(job), synthetic=job.dataset in manifest.synthetic_datasets)
    if prepared is None:
        return row
    row.format, row.encoding = prepared.format, prepared.encoding
    row.rows, row.rows_without_text = prepared.rows, prepared.rows_without_text
    row.duplicates, row.mean_words = prepared.duplicates, prepared.mean_words
    row.labels, row.classes = prepared.labels, len(prepared.labels) or None
    if prepared.rows_without_label is not None:  # it has a label column
        row.label_kind, row.rows_without_label = prepared.label_kind, prepared.rows_without_label
        row.conflicting_texts = prepared.conflicting_texts
        row.conflicting_rows = prepared.conflicting_rows
    if numbers := prepared.numbers:
        row.label_min, row.label_mean, row.label_max = numbers.least, numbers.mean, numbers.most
        row.label_std = numbers.deviation
    return row


def _tokens_row(job: JobRow, task: str | None, tokenized: Tokenized | None) -> TokensRow:
    if tokenized is None:
        return TokensRow(**vars(job), task=task)
    limit = tokenized.length_limit
    truncated = sum(rows for length, rows in tokenized.lengths.items() if limit and length > limit)
    return TokensRow(
        **vars(job),
        task=task,
        rows=tokenized.rows,
        tokens=tokenized.tokens,
        mean_tokens=tokenized.tokens / tokenized.rows,
        median_tokens=counted_median(tokenized.lengths),
        max_tokens=max(tokenized.lengths),
        length_limit=limit,
        truncated_rows=truncated,
        truncated_share=truncated / tokenized.rows,
        unknown_share=tokenized.unknown_tokens / tokenized.tokens,
        padding_share=1 - tokenized.tokens / tokenized.padded_positions,
        seconds=tokenized.seconds,
        own_code_unused=tokenized.own_code_unused,
        cross_encoder=tokenized.cross_encoder,
    )


def _length_rows(job: JobRow, unit: str, lengths: Mapping[int, int]) -> list[LengthRow]:
    return [LengthRow(job.dataset, job.model, unit, *each) for each in sorted(lengths.items())]


def _shares(counts: Mapping[str, int], total: int = 0) -> list[tuple[str, int, float]]:
    """Each name with its count and its share, the commonest first."""
    total = total or sum(counts.values())
    return [(name, count, count / total) for name, count in Counter(counts).most_common()]


def _about(job: JobRow, notes: Iterator[str]) -> list[str]:
    return [f"{job.dataset}: {note}" for note in notes]


def _caveats(manifest: Manifest, judged: Collection[str]) -> list[str]:
    caveats = []
    if synthetic := manifest.synthetic_datasets:
        caveats.append(
            f"The data in {listing(synthetic)} is synthetic, and any labels in it are "
            "model-labelled. It only shows how the pipeline works, so run the study on your own "
            "data."
        )
    used = {entry.model for entry in manifest.entries if entry.step in judged}
    if random := [m.name for m in manifest.models if m.random_weights and m.name in used]:
        caveats.append(
            f"The weights of {listing(random)} are random, so any accuracy says nothing about "
            "the pretrained model. Remove `weights: random` to measure that."
        )
    return caveats


def _preparation_notes(prepared: Prepared) -> Iterator[str]:
    yield from prepared.notes
    if prepared.rows_without_text:
        yield (
            f"Left out for lack of text: {counted(prepared.rows_without_text, 'row')}. If that is "
            "unexpected, check `text`."
        )
    yield from rare_notes(prepared.label_counts().classes)
    if unlabelled := prepared.rows_without_label:
        yield (
            f"Left out of training for lack of a label: {counted(unlabelled, 'row')}. Label them "
            "to use them."
        )
    if prepared.conflicting_texts:
        yield (
            f"Labels conflict for {counted(prepared.conflicting_texts, 'text')}, in "
            f"{prepared.conflicting_rows:,} rows. No model can get all of those right, so correct "
            "them."
        )


def _language_notes(described: Described) -> Iterator[str]:
    language, _, share = _shares(described.languages)[0]
    if language not in ("English", UNDETERMINED) and share > 0.5:
        yield (
            f"{percent(share)} of the texts seem to be in {language}. A model that was not "
            "pretrained on it needs more tokens and learns less, so take a multilingual one."
        )
    if described.unspaced:
        yield (
            "Words are counted between spaces, which some of its languages do not use. Go by "
            "the lengths in tokens."
        )


def _cleaning_notes(cleaned: Cleaned, dataset: DatasetRow) -> Iterator[str]:
    if cleaned.emptied_rows:
        yield (
            f"Left out because cleaning left no text: {counted(cleaned.emptied_rows, 'row')}. "
            "Clean less to keep them."
        )
    if lost := [repr(label) for label in dataset.labels if label not in cleaned.labels]:
        yield (
            f"Cleaning left no row of {listing(lost)}, so fine-tuning has fewer classes. Clean "
            "less to keep them."
        )
    if cleaned.conflicting_rows > (before := dataset.conflicting_rows or 0):
        yield (
            f"Cleaning makes texts with different labels equal: {cleaned.conflicting_rows:,} rows "
            f"conflict after it, and {before:,} before. Clean less to tell them apart."
        )


def _token_warnings(manifest: Manifest, tokens: list[TokensRow]) -> Iterator[str]:
    for of_dataset in grouped(tokens, lambda row: row.dataset):
        notes = _token_notes(of_dataset, of_dataset[0].dataset in manifest.read_in_pieces)
        yield from _about(of_dataset[0], notes)
    if unused := [str(row.model) for row in tokens if row.own_code_unused]:
        yield (
            f"Transformers' code ran in place of the code that comes with {listing(unused)}. "
            "Set `trust_remote_code: true` to run that."
        )


def _joined_pairs(manifest: Manifest, tokens: list[TokensRow]) -> Iterator[str]:
    for entry in manifest.entries:
        models = [str(r.model) for r in tokens if r.cross_encoder and r.dataset == entry.dataset]
        if models and entry.step.startswith("prepare"):
            reading = PrepareSettings.model_validate(entry.settings).reading
            if len(columns := reading.text or []) > 1 and not reading.text_pair:
                yield (
                    f"{entry.dataset}: `text` joins its columns into one text, but a cross-encoder "
                    f"such as {models[0]} expects a pair, and gives wrong scores for joined text. "
                    f"Move {columns[-1]!r} to `text_pair`."
                )


def _token_notes(tokens: list[TokensRow], in_pieces: bool) -> Iterator[str]:
    if truncated := [
        f"{percent(row.truncated_share)} for {row.model} "
        f"({row.length_limit:,} tokens{f', for {row.task}' if row.task else ''})"
        for row in tokens
        if row.truncated_rows
    ]:
        advice = (
            "That holds for timing and fine-tuning. A frozen encoder reads them in pieces."
            if in_pieces
            else "If their ends matter, split them, or take a model with a longer limit."
        )
        yield f"Rows truncated at the model's limit: {listing(truncated)}. {advice}"
    if unknown := [
        f"{percent(row.unknown_share)} for {row.model}"
        for row in tokens
        if (row.unknown_share or 0) >= NOTABLE_UNKNOWN_SHARE
    ]:
        yield (
            f"Tokens that the model's vocabulary lacks: {listing(unknown)}. Take a model that was "
            "made for this language."
        )
