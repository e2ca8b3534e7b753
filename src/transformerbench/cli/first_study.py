"""The text of the study that `init` writes for a user's file."""

import math
import textwrap
from collections.abc import Iterator, Mapping
from typing import Any

import yaml

from transformerbench.data.records import Prepared
from transformerbench.engines.traits import ENGINE_TRAITS, PACKED_ENGINE, PLAIN_ENGINE
from transformerbench.kernels.building import compiler
from transformerbench.study.budget import Budget
from transformerbench.study.sizing import Sizes

ENGLISH_MODELS = {
    "distilbert": "distilbert/distilbert-base-uncased",
    "bert-base": "google-bert/bert-base-uncased",
}
MULTILINGUAL_MODELS = {
    "bert-multilingual": "google-bert/bert-base-multilingual-cased",
    "xlm-roberta": "FacebookAI/xlm-roberta-base",
}
LEAST_MINUTES_TO_EXPLAIN = 5  # in a study without labels
HINTS = {
    "validation": "real.csv  # 200 or more labelled rows of real traffic, to set the threshold on",
    "none_label": "other  # the label of its rows that fit no class",
    "test": "test.csv  # a file with the same columns, on which the saved model is scored",
}
METRICS = {
    "class": """\
metric: auto  # macro F1 if the classes are imbalanced, and else accuracy
target_accuracy: 97%  # the report gives the confidence threshold that reaches it""",
    "multi": "metric: f1  # macro F1; f1_micro gives the common labels more weight",
    "number": "metric: spearman  # or pearson, or rmse",
}
SCORE_LIMITS = {"class": "min_accuracy: 85%", "multi": "min_f1: 0.5", "number": "min_spearman: 0.8"}
FROM_SCREEN = "  from_screen: 1  # the best encoder\n"
ROWS_FOR_LARGER_BATCHES = 5000


def start(keys: Mapping[str, Any], minutes: float, device: str, labelled: bool) -> str:
    dataset = "\n    ".join(f"{key}: {as_yaml(value)}" for key, value in keys.items())
    offered = (
        [] if not labelled else HINTS if keys.get("label_kind", "class") == "class" else ["test"]
    )
    hint = "".join(f"\n    # {key}: {HINTS[key]}" for key in offered if key not in keys)
    return f"""\
# yaml-language-server: $schema=study.schema.json
# A section that is left out does not run, and a key that is left out takes its default.
# This study is sized for {minutes:g} minutes on {device}, without its downloads.

device: auto  # or cpu, cuda, mps, or a list to compare them
seed: 0  # decides samples, folds and new weights

# `text` is a column, a list of columns, or left out for the whole row. `text_pair` names the
# second text of a pair. `label_kind` is class, multi (several labels a row) or number, and
# `unlabelled` lists the labels whose rows are left out.
datasets:
  - {dataset}
    # clean: {{lowercase: true, remove_punctuation: true, stopwords: [english]}}{hint}"""


def for_classifying(
    budget: Budget, sizes: Sizes, english: bool, prepared: Prepared, other_rows: int, on_cpu: bool
) -> Iterator[str]:
    """The sections for which there is no time are there as comments."""
    holdout = as_yaml(budget.holdout)
    others = f"\n  other_rows: {other_rows}  # it leaves time to score so many" * bool(other_rows)
    yield f"""\
# Find the best classifier, and save it in results/models/. This scores TF-IDF, heads on the curated
# encoders, and blends of them. To try encoders of your own as well, list them under `models`.
screen:
  curated: {"english" if english else "multilingual"}
  minutes: {budget.screen_minutes:g}  # at most; it stops once no other encoder is likely to help
  folds: {budget.folds}
  holdout: {holdout}  # true scores only the first fold, as `max_rows: auto` may on a large file
  max_rows: auto  # as many of the {prepared.labelled_rows:,} as there is time for{others}"""
    yield METRICS[prepared.label_kind]
    many = prepared.labelled_rows >= ROWS_FOR_LARGER_BATCHES
    finetune = f"""\
# Fine-tune the best encoder that can be trained in time, starting from its linear head.
finetune:
  from_screen: 1
  minutes: {budget.finetune_minutes or budget.minutes_for_finetuning:g}
  batch_sizes: [{sizes.batch_size if many else sizes.training_batch_size}]
  class_weights: [{as_yaml(budget.weighs_classes)}]"""
    yield _unless_short_of_time(finetune, bool(budget.finetune_minutes))
    inference = _inference(FROM_SCREEN, sizes, prepared.rows, only_own=on_cpu and bool(compiler()))
    yield _unless_short_of_time(inference, budget.times_engines)
    # Not every encoder can be packed.
    profile = _profile(FROM_SCREEN, "inference", PLAIN_ENGINE, sizes)
    yield _unless_short_of_time(profile, budget.times_engines)
    yield _unless_short_of_time(_frontier(FROM_SCREEN, "inference", False), budget.times_engines)
    yield _optional(f"{SCORE_LIMITS[prepared.label_kind]}, ")


def for_timing(
    why_no_classifier: str, sizes: Sizes, english: bool, rows: int, minutes: float, on_gpu: bool
) -> Iterator[str]:
    models = ENGLISH_MODELS if english else MULTILINGUAL_MODELS
    listed = "\n".join(f"  - {{name: {name}, source: {source}}}" for name, source in models.items())
    yield f"""\
# Chosen for {"English" if english else "multilingual"} text. Any hub id or folder will do.
models:
{listed}"""
    yield textwrap.fill(why_no_classifier, 96, initial_indent="# ", subsequent_indent="# ")
    yield _inference("", sizes, rows)
    modes, explains = "inference, training", minutes >= LEAST_MINUTES_TO_EXPLAIN
    yield _unless_short_of_time(_profile("", modes, PACKED_ENGINE, sizes), explains)
    first = f"  models: [{next(iter(models))}]\n"
    yield _unless_short_of_time(_frontier(first, modes, on_gpu), explains)
    yield _optional("")


def _inference(models: str, sizes: Sizes, rows: int, only_own: bool = False) -> str:
    """With engines that batch and start quickly. Of the stock ones, just the baseline."""
    quick = (each for each in ENGINE_TRAITS.values() if each.batches and not each.compiles)
    # Every curated encoder runs on our own kernels, and a rival would take as long again to time.
    fast = (each for each in quick if not each.stock and (each.own_kernels or not only_own))
    engines = ", ".join([PLAIN_ENGINE, *(each.name for each in fast)])
    return f"""\
# How fast each engine turns rows into vectors.
inference:
{models}  task: embeddings  # by the model's sentence-transformers recipe, or else the mean
  engines: [{engines}]
  dtypes: auto  # those that the hardware has; a lossy one is recommended only if it is faster
  batch_sizes: {sizes.inference_batch_sizes}
  max_rows: {sizes.inference_rows}  # of {rows:,}
  repeats: auto  # fresh processes are added until the intervals are narrow; or give a number"""


def _profile(models: str, modes: str, engine: str, sizes: Sizes) -> str:
    return f"""\
# Where the time goes, how far that is from the hardware's peak, and what would help.
profile:
{models}  modes: [{modes}]
  engines: [{engine}]
  batch_sizes: [{sizes.batch_size}]
  max_rows: {sizes.batch_size}
  training_batch_sizes: [{sizes.training_batch_size}]"""


def _frontier(models: str, modes: str, measure: bool) -> str:
    return f"""\
# What fits on each GPU, and how long an epoch takes on it. You need not have these GPUs.
frontier:
{models}  modes: [{modes}]
  batch_sizes: [16, 32, 64, 128]
  gpus: [T4, L4, A100 40GB, H100]  # or {{name: T4, price_per_hour: 0.35}}, for an epoch's cost
  epoch_batch_sizes: [16]
  measure: {as_yaml(measure)}  # true tries real steps here too, which takes minutes on a CPU"""


def _optional(score_limit: str) -> str:
    return f"""\
# To learn how many machines or GPUs your traffic needs, state it. That adds about five minutes:
# serving: {{requests_per_second: 200, p99_ms: 100}}

# The report picks the cheapest choice that meets all that you state:
# requirements: {{{score_limit}max_latency_ms: 50, max_memory_mib: 2000, max_seconds: 3600}}"""


def _unless_short_of_time(section: str, has_time: bool) -> str:
    if has_time:
        return section
    purpose, *keys = section.splitlines()
    note = "# There is no time for it. Remove the # before each line below to run it."
    return "\n".join([purpose, note, *(f"# {line}" for line in keys)])


def as_yaml(value: object) -> str:
    """In quotes, so that no name can be taken for a number, a comment or more keys."""
    if isinstance(value, bool):
        return str(value).lower()
    typed = yaml.safe_dump(
        value, allow_unicode=True, default_style='"', default_flow_style=True, width=math.inf
    )
    return typed.strip().replace("\N{NO-BREAK SPACE}", r"\_")  # a bare one would be read as a space
