"""`transformerbench init`: a first study, on the samples or on a user's file."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import Any

from transformerbench.classify.promise import FEWEST_REAL_ROWS
from transformerbench.cli import columns, first_study
from transformerbench.cli.useful_columns import useful_columns
from transformerbench.data.describing import Sample
from transformerbench.data.examples import Ending, joined
from transformerbench.data.fetching import is_address
from transformerbench.data.languages import UNKNOWN, detect_languages
from transformerbench.data.preparing import stream_examples
from transformerbench.data.proposing import Proposal, propose
from transformerbench.data.records import Prepared
from transformerbench.data.splits import check_times
from transformerbench.errors import UserError, printable
from transformerbench.measure.gpu import visible_gpu
from transformerbench.pipeline.steps import FLOPS_PER_S
from transformerbench.storage.files import (
    ENCODERS,
    GPU_CATALOGUE,
    GPU_EFFICIENCIES,
    WORKFLOW,
    file_sha256,
    replacing,
    write_text,
)
from transformerbench.study.budget import Budget, BudgetInputs, cpu_flops_per_s, share_minutes
from transformerbench.study.datasets import DatasetSettings
from transformerbench.study.loading import DEFAULT_STUDY, load_dataset
from transformerbench.study.lock import (
    DatasetPin,
    best_device,
    check_other_file,
    locate,
    pin_table,
    resolve_threads,
)
from transformerbench.study.sizing import USUAL_MINUTES, row_tokens, size_study

PROFILE = Path("profiles", "slurm", "config.yaml")
FOREIGN_SHARE = 0.2
SCHEMA = Path("study.schema.json")
TIMING_MINUTES = 1.5  # the size of the inference job beside a screen, as `size_study` counts it


def init(keys: Mapping[str, Any], minutes: float | None, cluster: bool) -> None:
    """`keys` are the dataset's, as the command line gives them."""
    if keys and "path" not in keys:
        option = next(iter(keys)).replace("_", "-")
        raise UserError(f"--{option} says how a file is read. Name the file too.")
    if minutes and not keys:
        raise UserError("--minutes sizes a study for your file. Name the file too.")
    if keys or not cluster:
        _check_is_new(DEFAULT_STUDY)
    if keys:
        _start_on_file(keys, minutes or USUAL_MINUTES, cluster)
    elif not DEFAULT_STUDY.exists():
        _start_on_samples(cluster)
    if cluster:
        _check_is_new(PROFILE)
        _copy_if_missing(PROFILE)
        print(
            f"Wrote {PROFILE}. Set your partition, account and GPU type in it, and check that\n"
            f"`device` in {DEFAULT_STUDY} is cuda or cpu.\n"
            f"Next: transformerbench run --profile {PROFILE.parent}"
        )


def _check_is_new(path: Path) -> None:
    if path.exists():
        raise UserError(f"{path} exists already. Edit it, or move it away and run `init` again.")


def _write_study(study: str, cluster: bool) -> None:
    """The study is written last, so that `init` can run again after a failure."""
    _copy_if_missing(SCHEMA)
    if cluster:
        study = study.replace("\ndevice: auto", "\ndevice: cuda")
    write_text(DEFAULT_STUDY, study)


def _copy_if_missing(path: Path) -> None:
    if not path.exists():
        with replacing(path) as scratch:
            scratch.write_bytes((WORKFLOW / path).read_bytes())


def _start_on_samples(cluster: bool) -> None:
    for shipped in (*WORKFLOW.glob("datasets/*"), *WORKFLOW.glob("studies/*")):
        if shipped not in (ENCODERS, GPU_CATALOGUE, GPU_EFFICIENCIES):
            _copy_if_missing(shipped.relative_to(WORKFLOW))
    _write_study((WORKFLOW / DEFAULT_STUDY).read_text("utf-8"), cluster)
    print(f"Wrote {DEFAULT_STUDY}, its samples in datasets/, and more in studies/.")
    if not cluster:
        print("Next: transformerbench run")


def _start_on_file(given: Mapping[str, Any], minutes: float, cluster: bool) -> None:
    dataset = load_dataset(given)
    path, name = locate(dataset)
    proposal = propose(path, asked := dataset.reading(), name)
    text = dataset.text[0] if dataset.text and not dataset.text[1:] else dataset.text
    keys: dict[str, Any] = dict.fromkeys(("path", "text", "text_pair", "label", "label_kind"))
    keys |= {**given, "text": text or proposal.text, "label": proposal.label}
    if "features" in given:
        keys["features"] = dataset.features
    keys["text_pair"] = dataset.text_pair or proposal.text_pair
    if proposal.label_kind != "class":
        keys["label_kind"] = proposal.label_kind
    keys = {key: value for key, value in keys.items() if value is not None}
    on_time = []
    if proposal.time:
        dated = keys | {"time": proposal.time}
        if trouble := _trouble_with_time(path, load_dataset(dated), name):
            on_time.append(f"{proposal.time!r} cannot serve as `time`. {trouble}")
        else:
            keys = dated
    useful = useful_columns(path, load_dataset(keys), name, proposal, given)
    keys |= useful.keys
    proposal = replace(proposal, other_texts=useful.other_texts)
    sample = Sample()
    reading = load_dataset(keys).reading()
    prepared, _ = stream_examples(path, reading, lambda text: sample.add(joined(text)), name)
    if not prepared.header:
        keys["header"] = False
    if is_address(dataset.path):
        keys["sha256"] = file_sha256(path)

    device, threads = "cuda" if cluster else best_device(visible_gpu()), resolve_threads("auto")
    budget, why_not = None, _why_no_label(proposal)
    other_rows = _other_rows(load_dataset(keys), why_not)
    if proposal.label:
        work = BudgetInputs(
            prepared.label_counts(),
            prepared.mean_characters,
            [row_tokens(len(text)) for text in sample.texts],
            sum(other_rows.values()),
            FLOPS_PER_S.get(device) or cpu_flops_per_s(),
            paired=bool(reading.text_pair),
            on_cpu=device == "cpu",
        )
        try:
            budget = share_minutes(minutes, work)
        except UserError as error:
            why_not = f"No classifier is trained: {error}"
            for key in other_rows:
                raise UserError(f"{why_not} So there is nothing to score on --{key}.") from None

    place = f"{threads} CPU thread(s)" if device == "cpu" else f"a GPU ({device})"
    timing_minutes, english = TIMING_MINUTES if budget else minutes, _is_english(sample)
    sizes = size_study(prepared.rows, prepared.mean_characters, device, threads, timing_minutes)
    if budget:
        sections = first_study.for_classifying(
            budget, sizes, english, prepared, sum(other_rows.values()), device == "cpu"
        )
    else:
        sections = first_study.for_timing(
            why_not, sizes, english, prepared.rows, minutes, device == "cuda"
        )
    start = first_study.start(keys, minutes, place, bool(budget))
    _write_study("\n\n".join([start, *sections]) + "\n", cluster)

    lines = [
        f"Wrote {DEFAULT_STUDY} for the {prepared.rows:,} rows of {name}.",
        *_about_columns(keys, prepared, other_rows),
        *on_time,
        *useful.notes,
        *columns.about_choices(asked, proposal),
        *(_about_the_plan(budget, minutes) if budget else [why_not]),
        *columns.about_rows(asked, prepared),
        f"Check the columns.{'' if cluster else ' Next: transformerbench run'}",
    ]
    print(printable("\n".join(lines)))


def _is_english(sample: Sample) -> bool:
    languages = detect_languages(sample.texts)
    known = languages.total() - languages[UNKNOWN]
    return known - languages["en"] <= FOREIGN_SHARE * max(known, languages.total() / 2)


def _trouble_with_time(path: Path, dataset: DatasetSettings, name: str) -> str | None:
    """Why a study could not make its folds by it."""
    reading = dataset.reading()
    ending = Ending([], reading.kind, [])
    try:
        _, labels = stream_examples(path, reading, id, name, ending)
        check_times(ending.times, labels, ending.groups)
    except UserError as error:
        return str(error)
    return None


def _other_rows(dataset: DatasetSettings, why_no_label: str) -> dict[str, int]:
    """The labelled rows of its validation and test files."""
    pins: dict[str, DatasetPin] = {}
    train = cache(lambda: pin_table(dataset, ".", None))
    for key, table in dataset.other_tables().items():
        if not dataset.label:
            raise UserError(f"--{key} scores a classifier. {why_no_label}")
        try:
            pin = pin_table(table, ".", None, train())
        except UserError as error:
            raise UserError(
                f"--{key}: {error} If it is laid out in another way, leave --{key} out, and add it "
                f"to {DEFAULT_STUDY} as in `{key}: {{path: {key}.csv, label: tags}}`."
            ) from None
        try:
            check_other_file(train(), pin, pins.get("validation"))
        except UserError as error:
            raise UserError(f"--{key}: {error}") from None
        pins[key] = pin
    return {key: pin.labels.rows for key, pin in pins.items()}


def _why_no_label(proposal: Proposal) -> str:
    others = ", ".join(map(repr, proposal.other_labels[: columns.LISTED]))
    return "No classifier is trained, since no column is clearly the label. " + (
        f"Name one with --label; these could be: {others}." if others else "Name one with --label."
    )


def _about_columns(
    keys: Mapping[str, Any], prepared: Prepared, other_rows: Mapping[str, int]
) -> Iterator[str]:
    yield f"  text:  {keys['text']!r}" if "text" in keys else "  text:  the whole row"
    if "text_pair" in keys:
        yield f"  paired with: {keys['text_pair']!r}"
    if prepared.features:
        yield f"  features: {prepared.features}; the report says what they add"
    if "label" in keys:
        yield f"  label: {keys['label']!r}, with {columns.labels_in_words(prepared)}"
    if prepared.label_kind == "multi":
        ranked = sorted(prepared.labels.items(), key=lambda item: item[1])[: columns.LISTED]
        yield f"  the rarest: {', '.join(f'{label!r} {rows:,}' for label, rows in ranked)}"
    if "time" in keys:
        yield f"  time:  {keys['time']!r}, so models are scored on later rows than they learn from"
    for key, rows in other_rows.items():
        few = f"; fewer than {FEWEST_REAL_ROWS} seldom support a threshold"
        yield f"  {key + ':':6} {rows:,} labelled rows" + few * (
            key == "validation" and rows < FEWEST_REAL_ROWS
        )


def _about_the_plan(budget: Budget, minutes: float) -> Iterator[str]:
    tuning = ", and fine-tunes an encoder" if budget.finetune_minutes else ""
    asked = f"{minutes:g} minute{'s' * (minutes != 1)}"
    time = f"about {budget.overrun_minutes} minutes" if budget.overrun_minutes else asked
    yield f"Within {time} it scores TF-IDF, frozen encoders and blends{tuning}."
    if budget.overrun_minutes:
        yield f"That is over {asked}, but it is the least that gives an answer."
    more = []
    if not budget.finetune_minutes:
        more.append(f"--minutes {budget.minutes_for_finetuning} would also try fine-tuning")
    if not budget.times_engines:
        more.append(
            f"the timings, the profile and the GPU predictions are commented out in {DEFAULT_STUDY}"
        )
    if more:
        yield f"With more time: {'; '.join(more)}."
