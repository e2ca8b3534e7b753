"""`transformerbench init`: a first study, on the samples or on a user's file."""

import math
import textwrap
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import yaml

from transformerbench.data.describing import Sample
from transformerbench.data.examples import joined
from transformerbench.data.fetching import is_address
from transformerbench.data.labels import counted_classes
from transformerbench.data.languages import UNKNOWN, detect_languages
from transformerbench.data.preparing import stream_examples
from transformerbench.data.proposing import Proposal, propose
from transformerbench.errors import UserError, printable
from transformerbench.measure.gpu import visible_gpu
from transformerbench.pipeline.files import (
    GPU_CATALOGUE,
    GPU_EFFICIENCIES,
    WORKFLOW,
    file_sha256,
    replacing,
    write_text,
)
from transformerbench.study.loading import DEFAULT_STUDY, load_dataset
from transformerbench.study.lock import best_device, locate, resolve_threads
from transformerbench.study.sizing import Sizes, size_study

# The first of each pair is the one that is fine-tuned.
ENGLISH_MODELS = {
    "distilbert": "distilbert/distilbert-base-uncased",
    "bert-base": "google-bert/bert-base-uncased",
}
MULTILINGUAL_MODELS = {
    "bert-multilingual": "google-bert/bert-base-multilingual-cased",
    "xlm-roberta": "FacebookAI/xlm-roberta-base",
}
PROFILE = Path("profiles", "slurm", "config.yaml")
FOREIGN_SHARE = 0.2
SCHEMA = Path("study.schema.json")
STUDY = """\
# yaml-language-server: $schema=study.schema.json
# A section that is left out does not run, and a key that is left out takes its default.
# The samples below are sized for a first run on {device}. `max_rows: all` takes every row.

device: auto  # or cpu, cuda, mps, or a list to compare them
seed: 0  # decides samples, folds and new weights

# Chosen for {language} text. Any hub id or folder will do.
models:
{models}

# `text` is a column, a list of columns, or left out for the whole row. `text_pair` names the
# second text of a pair.
datasets:
  - {dataset}
    # clean: {{lowercase: true, remove_punctuation: true, stopwords: [english]}}

# How fast each model turns rows into vectors.
inference:
  task: embeddings  # by the model's sentence-transformers recipe if it has one, or else the mean
  engines: [padded, packed]
  batch_sizes: [{sizes.batch_size}]
  max_rows: {sizes.inference_rows}  # of {rows:,}
  repeats: 3  # fresh processes; more of them narrow the intervals

# Where the time goes, how far that is from the hardware's peak, and what would help.
profile:
  modes: [inference, training]
  engines: [packed]
  batch_sizes: [{sizes.batch_size}]
  max_rows: {sizes.batch_size}
  training_batch_sizes: [{sizes.training_batch_size}]

{finetune}

# The report picks the cheapest choice that meets all that you state:
# requirements: {{min_accuracy: 85%, max_latency_ms: 50, max_memory_mib: 2000, max_seconds: 3600}}

# What fits on each GPU, and how long an epoch takes on it. You need not have these GPUs.
frontier:
  models: [{first_model}]
  modes: [training, inference]
  batch_sizes: [16, 32, 64, 128]
  gpus: [T4, L4, A100 40GB, H100]  # or {{name: T4, price_per_hour: 0.35}}, for an epoch's cost
  epoch_batch_sizes: [16]
  measure: {measure}  # true tries real steps here too, which takes minutes on a CPU
"""
FINETUNE = """\
# How accurate a classifier gets, and how long it trains. Accuracy needs rows: raise
# `max_rows` as far as you can wait for.
finetune:
  models: [{model}]
  batch_sizes: [{sizes.training_batch_size}]
  learning_rates: [5.0e-5]
  epochs: [2]
  folds: {sizes.folds}
  max_rows: {sizes.training_rows}  # of {labelled:,} with a label
  save: false  # true trains the best configuration on all rows, and keeps that model"""


def check_no_study() -> None:
    if DEFAULT_STUDY.exists():
        raise UserError(
            f"{DEFAULT_STUDY} exists already. Edit it, or move it away and run `init` again."
        )


def start_on_cluster(workflow: Path) -> None:
    if PROFILE.exists():
        raise UserError(f"{PROFILE} exists already. Edit it, or move it away and try again.")
    write_text(PROFILE, (workflow / PROFILE).read_text("utf-8"))
    print(f"Wrote {PROFILE}. Set your partition, account and GPU type in it, and check that")
    print(f"`device` in {DEFAULT_STUDY} is cuda or cpu.")
    print(f"Next: transformerbench run --profile {PROFILE.parent}")


def _write_study(study: str, cluster: bool) -> None:
    """The study is written last, so that `init` can run again after a failure."""
    _copy_if_missing(WORKFLOW / SCHEMA, SCHEMA)
    if cluster:
        study = study.replace("\ndevice: auto", "\ndevice: cuda")
    write_text(DEFAULT_STUDY, study)


def _copy_if_missing(source: Path, target: Path) -> None:
    if not target.exists():
        with replacing(target) as scratch:
            scratch.write_bytes(source.read_bytes())


def start_on_samples(workflow: Path, cluster: bool = False) -> None:
    check_no_study()
    for folder in map(Path, ("datasets", "studies")):
        for shipped in (workflow / folder).iterdir():
            if shipped not in (GPU_CATALOGUE, GPU_EFFICIENCIES):
                _copy_if_missing(shipped, folder / shipped.name)
    _write_study((workflow / DEFAULT_STUDY).read_text("utf-8"), cluster)
    print(f"Wrote {DEFAULT_STUDY}, its samples in datasets/, and more in studies/.")
    if not cluster:
        print("Next: transformerbench run")


def start_on_file(given: Mapping[str, Any], cluster: bool = False) -> None:
    check_no_study()
    dataset = load_dataset(given)
    path, name = locate(dataset)
    proposal = propose(path, dataset.reading(), name)
    text = dataset.text[0] if dataset.text and not dataset.text[1:] else dataset.text
    keys: dict[str, Any] = {"path": dataset.path, "text": None, "label": None, **given}
    keys |= {"text": text or proposal.text, "label": proposal.label}
    keys = {key: value for key, value in keys.items() if value is not None}
    sample = Sample()
    reading = load_dataset(keys).reading()
    prepared, _ = stream_examples(path, reading, lambda text: sample.add(joined(text)), name)
    if not prepared.header:
        keys["header"] = False
    if is_address(dataset.path):
        keys["sha256"] = file_sha256(path)

    languages = detect_languages(sample.texts)
    known = languages.total() - languages[UNKNOWN]
    english = known - languages["en"] <= FOREIGN_SHARE * max(known, languages.total() / 2)
    models = ENGLISH_MODELS if english else MULTILINGUAL_MODELS
    device, classes = "cuda" if cluster else best_device(visible_gpu()), counted_classes(prepared)
    threads = resolve_threads("auto")
    sizes = size_study(prepared.rows, prepared.mean_characters, classes, device, threads)
    no_training = _why_no_training(proposal, sizes)
    labelled = sum(prepared.labels.values())
    study = STUDY.format(
        device=f"{threads} CPU thread(s)" if device == "cpu" else f"a GPU ({device})",
        language="English" if english else "multilingual",
        models="\n".join(f"  - {{name: {n}, source: {source}}}" for n, source in models.items()),
        dataset="\n    ".join(f"{key}: {_as_yaml(value)}" for key, value in keys.items()),
        first_model=next(iter(models)),
        measure=_as_yaml(device == "cuda"),
        sizes=sizes,
        rows=prepared.rows,
        finetune=textwrap.fill(no_training, 96, initial_indent="# ", subsequent_indent="# ")
        if no_training
        else FINETUNE.format(model=next(iter(models)), sizes=sizes, labelled=labelled),
    )
    _write_study(study, cluster)

    lines = [f"Wrote {DEFAULT_STUDY} for the {prepared.rows:,} rows of {name}."]
    lines.append(f"  text:  {keys['text']!r}" if "text" in keys else "  text:  the whole row")
    if dataset.text_pair:
        lines.append(f"  paired with: {dataset.text_pair!r}")
    if proposal.label:
        lines.append(f"  label: {proposal.label!r}, with {len(classes):,} class(es)")
    if proposal.passed_over:
        lines.append(f"Too few or too many values to be the label: {proposal.passed_over}.")
    if proposal.label and proposal.other_labels and not dataset.label:
        lines.append(f"Other columns that could be the label: {proposal.other_labels[:8]}.")
    lines += filter(None, [no_training, sizes.caution, *prepared.notes])
    lines.append(
        "Check the columns." if cluster else "Check the columns. Next: transformerbench run"
    )
    print(printable("\n".join(lines)))


def _why_no_training(proposal: Proposal, sizes: Sizes) -> str | None:
    if proposal.label:
        return sizes.why_not and f"There is no `finetune` section: {sizes.why_not}"
    others = ", ".join(map(repr, proposal.other_labels[:8]))
    return "There is no `finetune` section, since no column is clearly the label. " + (
        f"Name one with --label; these could be: {others}." if others else "Name one with --label."
    )


def _as_yaml(value: object) -> str:
    """In quotes, so that no name can be taken for a number, a comment or more keys."""
    if isinstance(value, bool):
        return str(value).lower()
    style: Any = {"default_style": '"', "default_flow_style": True, "width": math.inf}
    typed = str(yaml.safe_dump(value, allow_unicode=True, **style)).strip()
    return typed.replace("\N{NO-BREAK SPACE}", r"\_")  # a bare one would be read as a space
