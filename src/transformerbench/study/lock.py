"""Resolving a study against this machine, its files and the hub: results/study.lock.json."""

import hashlib
import platform
import sys
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import asdict
from pathlib import Path

from pydantic import BaseModel

from transformerbench.checkpoints.source import ModelPin
from transformerbench.data import preparing
from transformerbench.data.classes import LabelCounts
from transformerbench.data.examples import line_writer
from transformerbench.data.fetching import check_sha256, fetched, is_address, public_form
from transformerbench.data.labels import positive_class
from transformerbench.data.spellings import identity_among
from transformerbench.data.unpacking import check_size, ending_of
from transformerbench.errors import UserError, local_file
from transformerbench.jobs.keys import READERS, code_digest, library_versions
from transformerbench.measure.gpu import INSTEAD, Gpu, alike_gpus, check_build, installed_cuda
from transformerbench.measure.host import describe_machine
from transformerbench.storage.files import LOCK, digest, file_sha256, write_text
from transformerbench.storage.migrations import FORMAT_VERSION
from transformerbench.storage.records import Machine, read_stored
from transformerbench.study.datasets import TableSettings
from transformerbench.study.encoders import curated_encoders
from transformerbench.study.loading import refusal
from transformerbench.study.models import ModelSettings
from transformerbench.study.pins import pin_model
from transformerbench.study.schema import SCREEN, MachineSettings, Study
from transformerbench.study.settings import ClassifierSection
from transformerbench.tasks.kinds import TASKS, suits

CLUSTER = "cluster"  # the machine of a study that is submitted and names none
CLUSTER_THREADS = 2


def best_device(gpu: Gpu | None) -> str:
    return "cuda" if gpu else "mps" if _is_apple_silicon() else "cpu"


def _is_apple_silicon() -> bool:
    return sys.platform == "darwin" and platform.machine() == "arm64"


def resolve_devices(asked: Sequence[str], gpu: Gpu | None) -> list[str]:
    """`auto` is the GPU whenever there is one. A GPU that cannot be used is an error."""
    best = best_device(gpu)
    devices = list(dict.fromkeys(best if device == "auto" else device for device in asked))
    if "cuda" in devices:
        if gpu is None:
            raise UserError(
                "'cuda' was asked for, but no NVIDIA GPU is visible. Check `nvidia-smi` and "
                f"CUDA_VISIBLE_DEVICES. {INSTEAD}"
            )
        check_build(gpu, installed_cuda())
    if "mps" in devices and not _is_apple_silicon():
        raise UserError(f"'mps' needs a Mac with Apple silicon and an arm64 Python. {INSTEAD}")
    return devices


def cluster_devices(asked: Sequence[str]) -> list[str]:
    if "auto" in asked:
        raise UserError(
            "'auto' cannot be used on a cluster: it would go by the submitting host's hardware, "
            "and a job must ask for its GPU before it lands on a node. Write `device: cuda` or "
            "`device: cpu`."
        )
    if "mps" in asked:
        raise UserError("a cluster's nodes have no 'mps'. Write `device: cuda` or `device: cpu`.")
    return list(asked)


def resolve_threads(asked: int | str) -> int:
    if isinstance(asked, int):
        return asked
    import joblib  # slow to import; it knows of affinity masks and container quotas

    return int(joblib.cpu_count())


class DatasetPin(BaseModel):
    path: Path  # the file itself, or its download
    sha256: str
    checked: str  # stands for the content, its settings and the reader, to spare a second read
    examples_sha256: str = ""  # of the file that `prepare` will write; later jobs are keyed on it
    rows: int
    mean_characters: float
    labels: LabelCounts = LabelCounts("class", 0, 0, {})
    # The columns that make up the text, if that is the whole row.
    row_columns: list[str] = []
    features: list[str] = []
    header: bool = True


class TracePin(BaseModel):
    path: Path
    sha256: str


class Site(BaseModel):
    """A machine that the study is measured on: this host, or one that it names."""

    name: str
    named: bool
    threads: int
    devices: list[str] = []


class Lock(BaseModel):
    format_version: int = FORMAT_VERSION
    machine: Machine  # the submitting host
    gpus: int = 0  # of its first GPU's model
    sites: list[Site] = []
    commits: dict[str, str] = {}  # of every hub model ever used here, so that going back is free
    models: dict[str, ModelPin] = {}
    unavailable: dict[str, str] = {}  # the sources of suggested models that the hub did not supply
    datasets: dict[str, DatasetPin] = {}
    tests: dict[str, DatasetPin] = {}  # by dataset
    validations: dict[str, DatasetPin] = {}  # likewise
    traces: dict[str, TracePin] = {}
    libraries: dict[str, str] = {}

    def other_files(self, key: str) -> dict[str, DatasetPin]:
        return self.tests if key == "test" else self.validations

    def save(self) -> None:
        text = self.model_dump_json(indent=2) + "\n"
        if not LOCK.exists() or LOCK.read_text("utf-8") != text:
            write_text(LOCK, text)


def resolve(study: Study, cluster: bool = False) -> Lock:
    """Check everything that can be checked before a job starts, and report it all at once."""
    named = study.machines
    if cluster and not named:
        named = [MachineSettings(name=CLUSTER)]
    gpus = [] if named else alike_gpus()
    gpu = next(iter(gpus), None)
    lock = Lock(machine=describe_machine(gpu), gpus=len(gpus))
    before = read_stored(LOCK, Lock) if LOCK.exists() else lock
    lock.commits = before.commits
    problems: list[str] = []
    measures = study.needs_devices()

    @contextmanager
    def checking(place: str) -> Iterator[None]:
        try:
            yield
        except (UserError, OSError) as error:
            problems.append(f"{place}: {error}")

    for machine in named:
        threads = machine.threads or (CLUSTER_THREADS if study.threads == "auto" else study.threads)
        lock.sites.append(site := Site(name=machine.name, named=True, threads=threads))
        with checking(f"device of {machine.name!r}" if study.machines else "device"):
            site.devices = cluster_devices(machine.device or study.device) if measures else []
    if not named:
        threads = resolve_threads(study.threads)
        lock.sites.append(site := Site(name=lock.machine.name, named=False, threads=threads))
        with checking("device"):
            site.devices = resolve_devices(study.device, gpu) if measures else []
    for model in study.models:
        with checking(f"model {model.name!r}"):
            lock.models[model.name] = pin_model(model, lock.commits, before.models.values())
    _pin_suggested(study, lock, before)
    prompts = {each.source: each.prompt for each in curated_encoders()}
    for each in lock.models.values() if SCREEN in study.sections() else ():
        each.prompt = prompts.get(each.repository or "", "")
    for dataset in study.datasets:
        with checking(f"dataset {dataset.name!r}"):
            known = before.datasets.get(dataset.name)
            lock.datasets[dataset.name] = pin_table(dataset, study.data_folder, known)
            if dataset.positive:
                positive_class(dataset.positive, lock.datasets[dataset.name].labels.classes)
        pin = lock.datasets.get(dataset.name)
        for key, table in dataset.other_tables().items() if pin else ():
            with checking(f"the {key} file of {dataset.name!r}"):
                assert pin
                known = before.other_files(key).get(dataset.name)
                other = pin_table(table, study.data_folder, known, pin)
                check_other_file(pin, other, lock.validations.get(dataset.name))
                lock.other_files(key)[dataset.name] = other
    for trace in study.traces:
        with checking(f"trace {trace.name!r}"):
            path = local_file(trace.path)
            lock.traces[trace.name] = TracePin(path=path, sha256=file_sha256(path))
    for step, section in study.sections().items():
        for dataset in study.datasets_of(section):
            if isinstance(section, ClassifierSection) and (pin := lock.datasets.get(dataset.name)):
                with checking(f"{step} on {dataset.name!r}"):
                    TASKS[pin.labels.kind].check(
                        pin.labels, section.folds, section.splitting().max_rows
                    )
    problems += _unsuited_scores(study)
    problems += _unsuited_cut_off(study, lock)
    if problems:
        raise refusal(problems)
    return lock


def _unsuited_scores(study: Study) -> Iterator[str]:
    kinds = {each.reading().kind for each in study.datasets if study.classifier_sections(each)}
    if kinds and study.metric != "auto" and not any(suits(study.metric, kind) for kind in kinds):
        yield f"metric: no dataset's `label_kind` has the score {study.metric!r}. Leave it out."
    scores = {score for task in TASKS.values() for score in task.shown}
    scores -= {score for kind in kinds for score in TASKS[kind].shown}
    for key in study.requirements.model_dump(exclude_none=True) if study.requirements else []:
        if key.partition("_")[2] in scores:
            yield f"requirements.{key}: no dataset's `label_kind` has that score. Leave it out."


def _unsuited_cut_off(study: Study, lock: Lock) -> Iterator[str]:
    labels = [pin.labels for pin in lock.datasets.values()]
    if labels and not any(each.kind == "class" and len(each.classes) == 2 for each in labels):
        for key in ("min_precision", "min_recall"):
            if getattr(study.requirements, key, None) is not None:
                yield f"requirements.{key}: it is for two classes, which no dataset has."


def _pin_suggested(study: Study, lock: Lock, before: Lock) -> None:
    """All at once, since the hub's client takes half a minute to give up without a network."""
    listed = {model.name for model in study.models}
    sources = {
        name: source
        for section in study.sections().values()
        for name, source in section.suggested_models(bool(listed)).items()
        if name not in listed
    }

    def pinned(name: str) -> ModelPin | None:
        try:
            model = ModelSettings(name=name, source=sources[name])
            return pin_model(model, lock.commits, before.models.values())
        except UserError:
            return None

    with ThreadPoolExecutor(len(sources) or 1) as pool:
        for name, pin in zip(sources, pool.map(pinned, sources), strict=True):
            if pin:
                lock.models[name] = pin
            else:
                lock.unavailable[name] = sources[name]
    lock.commits = dict(sorted(lock.commits.items()))


def check_other_file(train: DatasetPin, test: DatasetPin, validation: DatasetPin | None) -> None:
    """`test` is the test file, or else the validation file, and then `validation` is `None`."""
    for name, pin in {"training": train, "validation": validation}.items():
        if pin and test.examples_sha256 == pin.examples_sha256:
            raise UserError(f"it holds the {name} rows themselves. Name a file of other rows.")
    if not test.labels.rows:
        raise UserError("none of its rows has a label. Name its `label` column.")
    known, own = list(train.labels.classes), list(test.labels.classes)
    identity = identity_among(known)
    if known and not set(map(identity, own)) & set(map(identity, known)):
        raise UserError(
            f"none of its labels, such as {own[:3]}, is among the training file's, such as "
            f"{known[:3]}. Spell them alike, or name its `label` column."
        )
    if test.row_columns != train.row_columns:
        raise UserError(
            f"its text would be made of the columns {test.row_columns}, and the training file's "
            f"of {train.row_columns}. Name the columns under `text`."
        )


def locate(dataset: TableSettings, data_folder: str = ".") -> tuple[Path, str]:
    """The dataset's file on this machine, fetched if need be, and what messages call it."""
    if is_address(dataset.path):
        return fetched(dataset.path, dataset.sha256), public_form(dataset.path)
    path = local_file(dataset.path, data_folder)
    check_size(path.stat().st_size, str(path))
    if dataset.sha256:
        check_sha256(file_sha256(path), dataset.sha256, str(path))
    return path, str(path)


def pin_table(
    dataset: TableSettings, folder: str, known: DatasetPin | None, train: DatasetPin | None = None
) -> DatasetPin:
    """`train` is the training file, if this is another."""
    path, name = locate(dataset, folder)
    sha256 = dataset.sha256 or file_sha256(path)  # `locate` has checked one that is given
    reading = dataset.reading(train.row_columns, train.features) if train else dataset.reading()
    reader = [code_digest(Path(preparing.__file__)), library_versions(READERS)]
    checked = digest([sha256, ending_of(path.name), asdict(reading), reader])
    if known and known.checked == checked:
        return known.model_copy(update={"path": path})
    examples = hashlib.sha256()
    prepared = preparing.write_examples(path, reading, line_writer(examples.update), name)
    return DatasetPin(
        path=path,
        sha256=sha256,
        checked=checked,
        examples_sha256=examples.hexdigest(),
        rows=prepared.rows,
        mean_characters=prepared.mean_characters,
        labels=prepared.label_counts(),
        row_columns=prepared.row_columns,
        features=prepared.features,
        header=prepared.header,
    )
