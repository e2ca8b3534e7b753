"""The list of a run's records. The reading side follows it and never computes a key."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from pydantic import BaseModel

from transformerbench.checkpoints.source import Finalist
from transformerbench.data.reading import LabelKind
from transformerbench.storage.migrations import FORMAT_VERSION
from transformerbench.storage.records import Machine, Outcome

GRID_WORDS = {
    "device": "{}",
    "mode": "{}",
    "engine": "{}",
    "batch_size": "batch {}",
    "learning_rate": "rate {:g}",
    "epochs": "epochs {}",
    "warmup": "warm-up {:.0%}",
    "head": "{} head",
    "class_weights": "class weights",
    "lora_rank": "LoRA rank {}",
    "weights": "{} weights",
    "dtype": "{}",
    "attention": "{} attention",
    "max_length": "length {}",
    "prompt_tokens": "prompt {}",
    "accumulation_steps": "accumulating {}",
    "gradient_checkpointing": "checkpointing",
    "strategy": "{}",
    "processes": "{} processes",
}
UNSAID = {"attention": "sdpa", "dtype": "fp32", "accumulation_steps": 1, "head": "new"}


def grid_words(settings: Mapping[str, Any]) -> list[str]:
    """What tells one cell of a grid from the others."""
    said = {
        key: value
        for key, value in settings.items()
        if key in GRID_WORDS and value != UNSAID.get(key)
    }
    if said.get("strategy") in (None, "single"):  # `processes` then counts repeats, or is 1
        said |= {"strategy": None, "processes": None}
    return [words.format(said[key]) for key, words in GRID_WORDS.items() if said.get(key)]


class Entry(BaseModel):
    """One job, under the names that the study gives its model and dataset."""

    step: str
    record: Path
    dataset: str | None = None
    trace: str | None = None  # the name of one that the study lists
    model: str | None = None
    finalist: Finalist | None = None  # if `model` stands for one, until aggregation looks it up
    device: str | None = None
    machine: str | None = None  # if the study names it
    settings: dict[str, Any]
    needs: list[Path] = []  # the records of the jobs that it waits for, however indirectly
    waits: list[Path] = []  # those that it reads itself, besides the inputs in its spec
    publishes: bool = False  # its model is copied to results/models/
    left_out: Outcome | None = None  # why aggregation does not use its record

    @property
    def fold(self) -> int | None:
        return self.settings.get("fold")

    @property
    def title(self) -> str:
        subject = " on ".join(filter(None, [self.model, self.dataset]))
        place = f", on {self.machine}" if self.machine else ""
        if not subject:
            return f"{self.step}: {self.trace or self.device}{place}"
        workload = self.settings.get("workload", {}) | {"head": self.settings.get("head")}
        details = grid_words({"device": self.device, **self.settings, **workload})
        if "fold" in self.settings:
            details.append(f"fold {self.settings['fold']} of {self.settings['folds']}")
        return f"{self.step}: {subject}" + (f" ({', '.join(details)})" if details else "") + place


class ModelNote(BaseModel):
    name: str
    source: str
    revision: str
    random_weights: bool
    remote_code: bool = False
    on_hub: bool = False
    licence: str | None = None  # of a curated encoder
    recipe_warning: str | None = None  # on its sentence-transformers recipe; it follows the name


class EpochPlan(BaseModel):
    """Which epochs the frontier's predictions are turned into."""

    datasets: list[str]
    engines: list[str]
    batch_sizes: list[int]
    length: int | None
    seed: int
    prices: dict[str, float]  # of an hour, by GPU


class Manifest(BaseModel):
    format_version: int = FORMAT_VERSION
    study: dict[str, Any]  # as validated, without the keys that hold their default
    machine: Machine
    threads: int
    # The threads of each machine that the study names. If any, the two above are of no timed job.
    named: dict[str, int] = {}
    models: list[ModelNote]
    synthetic_datasets: list[str]
    unavailable: dict[str, str] = {}  # the sources of curated encoders that could not be had
    metrics: dict[str, str] = {}  # by which each dataset's classifiers are ranked
    label_kinds: dict[str, LabelKind] = {}  # the first release knows only classes
    positives: dict[str, str] = {}  # the class that a dataset names for its binary scores
    read_in_pieces: list[str] = []  # the datasets whose long texts frozen encoders do not truncate
    traces_from_here: list[str] = []
    min_agreement: float = 0.99  # under which nothing lossy is recommended
    epochs: EpochPlan | None = None
    serving_prices: dict[str, float] = {}  # of an hour, by the GPUs that `serving` asks about
    whole_gpu_peaks: bool = False  # the first release's peaks on CUDA count only live tensors
    entries: list[Entry]

    def label_kind(self, dataset: str | None) -> LabelKind:
        return self.label_kinds.get(dataset or "", "class")

    def metric(self, dataset: str | None) -> str:
        return self.metrics.get(dataset or "", "accuracy")

    def is_paired(self, dataset: str | None) -> bool:
        prepared = (e for e in self.entries if (e.step, e.dataset) == ("prepare", dataset))
        return any("text_pair" in entry.settings.get("reading", {}) for entry in prepared)

    @property
    def machine_name(self) -> str:
        """Of a manifest that has been narrowed to one machine."""
        return next(iter(self.named), self.machine.name)
