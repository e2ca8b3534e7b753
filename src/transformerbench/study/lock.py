"""Resolving a study against this machine, its files and the hub: results/study.lock.json."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict
from pathlib import Path
from statistics import fmean

from pydantic import BaseModel

from transformerbench.data.classes import ClassSize, class_sizes
from transformerbench.data.preparing import read_examples
from transformerbench.errors import UserError, suggest_path
from transformerbench.measure.gpu import visible_gpu
from transformerbench.measure.machine import describe_machine
from transformerbench.models.source import ModelPin
from transformerbench.results.files import LOCK, digest, file_sha256, write_text
from transformerbench.results.record import FORMAT_VERSION, Machine, read_stored
from transformerbench.study.code import code_digest
from transformerbench.study.devices import resolve_devices, resolve_threads
from transformerbench.study.loading import refusal
from transformerbench.study.pins import pin_model
from transformerbench.study.schema import DatasetSettings, Study


class DatasetPin(BaseModel):
    sha256: str
    checked: str  # stands for the content, its settings and the reader, to spare a second read
    rows: int
    mean_characters: float
    classes: dict[str, ClassSize]


class Lock(BaseModel):
    format_version: int = FORMAT_VERSION
    machine: Machine
    threads: int
    devices: list[str] = []
    commits: dict[str, str] = {}  # of every hub model ever used here, so that going back is free
    models: dict[str, ModelPin] = {}
    datasets: dict[str, DatasetPin] = {}
    libraries: dict[str, str] = {}

    def save(self) -> None:
        text = self.model_dump_json(indent=2) + "\n"
        if not LOCK.exists() or LOCK.read_text("utf-8") != text:
            write_text(LOCK, text)


def resolve(study: Study) -> Lock:
    """Check everything that can be checked before a job starts, and report it all at once."""
    gpu = visible_gpu()
    lock = Lock(machine=describe_machine(gpu), threads=resolve_threads(study.threads))
    before = read_stored(LOCK, Lock) if LOCK.exists() else lock
    lock.commits = before.commits
    problems: list[str] = []

    @contextmanager
    def checking(place: str) -> Iterator[None]:
        try:
            yield
        except (UserError, OSError) as error:
            problems.append(f"{place}: {error}")

    with checking("device"):
        lock.devices = resolve_devices(study.device, gpu)
    for model in study.models:
        with checking(f"model {model.name!r}"):
            lock.models[model.name] = pin_model(model, lock.commits)
    for dataset in study.datasets:
        with checking(f"dataset {dataset.name!r}"):
            known = before.datasets.get(dataset.name)
            lock.datasets[dataset.name] = _pin_dataset(study.path_of(dataset), dataset, known)
    for step, section in study.sections().items():
        for dataset in study.datasets_of(section):
            if pin := lock.datasets.get(dataset.name):
                with checking(f"{step} on {dataset.name!r}"):
                    section.check(pin.classes)
    if problems:
        raise refusal(problems)
    return lock


def _pin_dataset(path: Path, dataset: DatasetSettings, known: DatasetPin | None) -> DatasetPin:
    if path.is_dir():
        raise UserError(f"{path} is a folder. Name a file in it.")
    if not path.exists():
        raise UserError(f"the file {path} does not exist. {suggest_path(path)}")
    sha256, reading = file_sha256(path), dataset.reading()
    checked = digest([sha256, path.suffix, asdict(reading), code_digest(Path(__file__))])
    if known and known.checked == checked:
        return known
    examples, _ = read_examples(path, reading)
    return DatasetPin(
        sha256=sha256,
        checked=checked,
        rows=len(examples.texts),
        mean_characters=fmean(map(len, examples.texts)),
        classes=class_sizes(examples),
    )
