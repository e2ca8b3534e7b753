"""The jobs that a study asks for, each with its key. Each experiment adds its own."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path
from typing import NamedTuple

from pydantic import BaseModel

from transformerbench.checkpoints.source import Finalist, ModelPin
from transformerbench.classify.finalists import ROWS_INPUT
from transformerbench.classify.records import WinnerJob
from transformerbench.classify.scoring import ScoringJob
from transformerbench.data.config import DescribeSettings, PrepareSettings, TokenizeSettings
from transformerbench.data.reading import OTHER_FILES, ReadOptions
from transformerbench.data.unpacking import ending_of
from transformerbench.jobs.keys import READERS, code_digest, library_versions
from transformerbench.jobs.manifest import Entry
from transformerbench.jobs.spec import Spec, Target
from transformerbench.pipeline.describing import describe_study
from transformerbench.pipeline.steps import Cost, Job, Step, text_cost
from transformerbench.storage import files
from transformerbench.study.datasets import DatasetSettings
from transformerbench.study.lock import DatasetPin, Lock
from transformerbench.study.schema import Study
from transformerbench.study.settings import FinalistSection, Section

WORDS = ("babel", "py3langid", "regex", "scikit-learn", "stopwordsiso")
CLEANERS = (*WORDS, "numpy", "pystemmer", "simplemma")
TOKENIZERS = ("numpy", "sentencepiece", "tokenizers", "transformers")
ANALYSERS = ("numpy", "pandas", "scikit-learn", "scipy")
RENDERERS = ("jinja2", "markupsafe", "matplotlib", "pyyaml", "weasyprint")

# The steps that belong to no experiment.
PREPARE = Step("prepare", READERS, lambda job: text_cost(job, 1, 1.2 * job.characters))
DESCRIBE = Step("describe", WORDS, text_cost)
CLEAN = Step("clean", CLEANERS, lambda job: text_cost(job, 4, 1.2 * job.characters))
TOKENIZE = Step(
    "tokenize", TOKENIZERS, lambda job: text_cost(job, 4, 4 * job.tokens()), needs_weights=False
)
PREPARE_OTHER = {key: Step(f"prepare_{key}", READERS, lambda _: Cost(2)) for key in OTHER_FILES}
WINNER = Step("winner", ("numpy", "scikit-learn", "scipy"), lambda _: Cost(3))
PEAKS = Step("ceilings", ("numpy", "torch"), lambda _: Cost(15), tables=("ceilings",))
AGGREGATE = Step(
    "aggregate",
    ANALYSERS,
    lambda _: Cost(7),
    tables=(
        "datasets",
        "labels",
        "languages",
        "words",
        "lengths",
        "tokens",
        "telemetry",
        "timeline",
    ),
)
RENDER = Step("render", (*ANALYSERS, *RENDERERS), lambda _: Cost(18))
SHARED_STEPS = (
    PREPARE,
    *PREPARE_OTHER.values(),
    DESCRIBE,
    CLEAN,
    TOKENIZE,
    WINNER,
    PEAKS,
    AGGREGATE,
    RENDER,
)
MACHINE_TABLES = ("speedups", "environments")  # written when a study has several machines


@dataclass(frozen=True)
class Experiment:
    """All that the pipeline knows of an experiment. Its package's `plan.py` holds one."""

    name: str  # its key in the study file, and the name of its file in rules/
    section: type[Section] | None
    steps: tuple[Step, ...]
    plan: Callable[["Plan"], None]  # adds its jobs; called whether or not the study has its section
    # The modules whose `SECTIONS` turn its records into tables. They are named and not imported,
    # so that planning need not wait for pandas.
    analyses: tuple[str, ...]
    evidence: str | None = None  # the module whose `gather` reads what bears on the winner
    finish: Callable[["Plan"], None] | None = None  # adds jobs that follow all the experiments'


class Subject(NamedTuple):
    """One model on one dataset and device."""

    dataset: str
    model: str
    target: Target
    inputs: dict[str, Path]  # the examples and the tokens


class Plan:
    """`root` is the folder of the Snakefile, with scripts/, report/ and datasets/ in it.

    `pinned` has the libraries' versions, if jobs run in another environment than this one.
    """

    def __init__(
        self,
        experiments: Sequence[Experiment],
        study: Study,
        lock: Lock,
        root: Path,
        pinned: Mapping[str, str] | None = None,
    ) -> None:
        self.study, self.lock, self.root, self._pinned = study, lock, root, pinned
        self.jobs: dict[str, Job] = {}  # by key, each after the jobs that it reads from
        self.targets = [
            Target(machine=s.name, named=s.named, threads=s.threads, device=device, seed=study.seed)
            for s in lock.sites
            for device in s.devices
        ]
        self.manifest = describe_study(study, lock, root)
        self.pins = dict(lock.models)  # by name, with stand-ins for what `screen` will choose
        self.screens: dict[str, Job] = {}  # by dataset
        self.timed: list[tuple[Subject, ScoringJob]] = []  # with the settings that could serve each
        modules = tuple(each.evidence for each in experiments if each.evidence)
        self._winner_step = replace(WINNER, modules=modules)
        self._entered: set[tuple[str | None, ...]] = set()
        self._winners: dict[tuple[str, str | None], Job] = {}  # by dataset and model
        self._needs: dict[Path, list[Path]] = {}  # by record: the records that it comes after
        self._contents: dict[Path, str] = {}  # of each file of examples or tokens
        self._code = cache(self._code_and_libraries)

        self.examples = {dataset.name: self._prepare(dataset) for dataset in study.datasets}
        for experiment in experiments:
            experiment.plan(self)
        for experiment in experiments:
            if experiment.finish:
                experiment.finish(self)

    def add(
        self,
        step: Step,
        *,
        settings: BaseModel | None = None,
        dataset: str | None = None,
        model: str | None = None,
        trace: str | None = None,
        pin: ModelPin | None = None,
        target: Target | None = None,
        inputs: Mapping[str, Path] | None = None,
        waits: Iterable[Job] = (),
        source: Path | None = None,
        must_work: bool = False,
    ) -> Job:
        """Plan one job. `dataset`, `model` and `trace` are the study's names for its subject.

        It gets the model as the study pins it, unless `pin` is given. It reads the files `inputs`
        and the records of `waits`.
        """
        inputs, records = dict(inputs or {}), sorted({job.record for job in waits})
        pin = pin or (self.pins[model] if model else None)
        if finalist := pin.finalist if pin else None:
            inputs["finalists"] = finalist.screen
        code, libraries = self._code(step, bool(step.needs_weights and pin and pin.adapter))
        spec = Spec(
            step=step.name,
            modules=step.modules,
            code=code,
            libraries=libraries,
            area=files.RUNS / target.machine if target else files.DATA,
            settings=settings.model_dump(mode="json") if settings else {},
            inputs=inputs,
            contents={k: self._contents[p] for k, p in inputs.items() if p in self._contents},
            waits=files.digest(list(map(str, records))) if records else None,
            model=pin,
            target=target,
            source=source,
            must_work=must_work,
        )
        reads = [
            (path, self.jobs[path.name.partition(".")[0]]) for path in (*inputs.values(), *records)
        ]
        needs = (path for _, job in reads for path in (*self._needs[job.record], job.record))
        entry = Entry(
            step=step.name,
            record=spec.record,
            dataset=dataset,
            trace=trace,
            model=model,
            finalist=finalist,
            device=target.device if target else None,
            machine=target.machine if target and target.named else None,
            settings=spec.settings,
            needs=list(dict.fromkeys(needs)),
            waits=records,
            publishes=step.publishes,
        )
        key = entry.record.stem
        # Two names for the same model or dataset share a job, and each has its own entry.
        if (key, dataset, model, trace) not in self._entered:
            self._entered.add((key, dataset, model, trace))
            self.manifest.entries.append(entry)
        if key not in self.jobs:
            data = self.lock.datasets[dataset] if dataset else None
            rows, characters = (data.rows, data.mean_characters) if data else (0, 0)
            self.jobs[key] = Job(
                step, spec, entry.record, entry.title, rows, characters, tuple(reads)
            )
            self._needs[entry.record] = entry.needs
        return self.jobs[key]

    def models(
        self, section: Section, dataset: str, most_epoch_seconds: float | None = None
    ) -> list[str]:
        """The names of a section's models for one dataset. `pins` has each of them."""
        names = [model.name for model in self.study.models_of(section)]
        if not (isinstance(section, FinalistSection) and section.from_screen):
            return names
        screen = self.screens[dataset]
        for rank, stand_in in enumerate(list(screen.spec.candidates)[: section.from_screen], 1):
            limited = " that trains in time" if most_epoch_seconds else ""
            names.append(name := f"finalist {rank} of {dataset}{limited}")
            finalist = Finalist(
                screen=screen.record, rank=rank, most_epoch_seconds=most_epoch_seconds
            )
            self.pins[name] = self.pins[stand_in].model_copy(
                update={"finalist": finalist, "random_weights": False}
            )
        return names

    def subjects(
        self,
        section: Section,
        task_of: Callable[[ModelPin], str] = lambda _: "",
        most_epoch_seconds: float | None = None,
    ) -> Iterator[Subject]:
        """Each dataset, model and device of a section. This plans the tokens that they need.

        A model's recipe for its task has its own limit and prompt.
        """
        for dataset in self.study.datasets_of(section):
            for model in self.models(section, dataset.name, most_epoch_seconds):
                tokens = self.tokens(dataset.name, model, task_of(self.pins[model]))
                inputs = {"examples": self.examples[dataset.name], "tokens": tokens}
                for target in self.targets:
                    yield Subject(dataset.name, model, target, inputs)

    def tokens(self, dataset: str, model: str, task: str = "") -> Path:
        pin = self.pins[model].for_output(task).model_copy(update={"random_weights": False})
        settings = TokenizeSettings(task=task) if pin.follows_recipe else None
        inputs = {"examples": self.examples[dataset]}
        job = self.add(
            TOKENIZE, settings=settings, dataset=dataset, model=model, pin=pin, inputs=inputs
        )
        return self._data_file(job, files.TOKENS)

    def sized_rows(self, dataset: str) -> dict[str, Path]:
        """The input from which a job learns how many rows the screen had time for, if it chose."""
        screen = self.screens.get(dataset)
        return {ROWS_INPUT: screen.record} if screen and screen.spec.settings["sizes_rows"] else {}

    def other_examples(self, dataset: DatasetSettings) -> dict[str, Path]:
        """Of its validation and test files, by their keys."""
        found, name = {}, dataset.name
        for key, table in dataset.other_tables().items():
            train = self.lock.datasets[name]
            reading = table.reading(train.row_columns, train.features)
            pin = self.lock.other_files(key)[name]
            found[key] = self._read_table(PREPARE_OTHER[key], name, reading, pin)
        return found

    def winner(self, dataset: str, always_trains: bool = False, model: str | None = None) -> Job:
        """The job that decides what page one will recommend. Plan it after all that it weighs.

        The jobs that read its decision keep their results for as long as that stays the same.
        With `model`, it decides only how that one is served.
        """
        if (dataset, model) in self._winners:
            return self._winners[dataset, model]
        manifest = self.manifest
        own = (e for e in manifest.entries if e.dataset == dataset and model in (None, e.model))
        entries = [entry for entry in own if self.jobs[entry.record.stem].step.decides]
        keys = ("requirements", "price_per_hour", "machines", "target_accuracy")
        weighing = [manifest.min_agreement, [(e.model, e.machine) for e in entries]]
        weighing += filter(None, [manifest.positives.get(dataset)])
        priced = [name for name, section in self.study.sections().items() if section.has_prices()]
        settings = WinnerJob(
            dataset=dataset,
            metric=manifest.metrics.get(dataset),
            model=model,
            always_trains=always_trains,
            study=files.digest([*map(manifest.study.get, keys), *weighing]),
            prices=files.digest([manifest.study[name].get("gpus") for name in priced]),
        )
        waits = [self.jobs[entry.record.stem] for entry in entries]
        job = self._winners[dataset, model] = self.add(
            self._winner_step, settings=settings, dataset=dataset, waits=waits
        )
        for ending in (files.WINNER, files.TO_TRAIN, files.TO_SERVE):
            self._contents[job.record.with_suffix(ending)] = ending
        return job

    @property
    def best_target(self) -> Target:
        """For work that is done once, whatever devices the study compares."""
        return max(self.targets, key=lambda target: target.device != "cpu")

    def measure_peaks(self, targets: Iterable[Target]) -> None:
        """Aggregation sets other results beside these, so no job waits for them."""
        for target in targets:
            self.add(PEAKS, target=target.model_copy(update={"seed": 0}))

    def with_gpus(self, target: Target, processes: int) -> Target:
        """With a GPU for each process, as far as this host has them."""
        if target.device != "cuda" or processes == 1:
            return target
        gpus = processes if target.named else min(processes, self.lock.gpus)
        return target.model_copy(update={"gpus": gpus})

    def script(self, step: str) -> Path:
        # A script called profile.py or tokenize.py would hide the standard library's.
        return self.root / "scripts" / f"run_{step}.py"

    def _prepare(self, dataset: DatasetSettings) -> Path:
        """Plan the dataset's own jobs, and return the examples that the models get."""
        name, cleaning = dataset.name, dataset.cleaning()
        pin = self.lock.datasets[name]
        inputs = {"examples": self._read_table(PREPARE, name, dataset.reading(), pin)}
        stopwords = DescribeSettings.model_validate(cleaning or {}, from_attributes=True)
        self.add(DESCRIBE, dataset=name, settings=stopwords, inputs=inputs)
        if not cleaning:
            return inputs["examples"]
        clean = self.add(CLEAN, dataset=name, settings=cleaning, inputs=inputs)
        return self._data_file(clean, files.EXAMPLES)

    def _read_table(self, step: Step, dataset: str, reading: ReadOptions, pin: DatasetPin) -> Path:
        ending = ending_of(pin.path.name)
        settings = PrepareSettings(sha256=pin.sha256, ending=ending, reading=reading)
        job = self.add(step, dataset=dataset, settings=settings, source=pin.path)
        return self._data_file(job, files.EXAMPLES, pin.examples_sha256)

    def _data_file(self, job: Job, ending: str, sha256: str | None = None) -> Path:
        """A job's examples or tokens. The keys of later jobs leave out the code that wrote them.

        Where the content is not known before the job has run, those keys hold what was asked for,
        and their records hold the checksum of what they got.
        """
        path = job.record.with_suffix(ending)
        asked = job.spec.model_copy(update={"code": "", "libraries": {}})
        self._contents[path] = sha256 or asked.key
        return path

    def _code_and_libraries(self, step: Step, adapted: bool) -> tuple[str, dict[str, str]]:
        names = (*step.libraries, "peft") if adapted else step.libraries
        if self._pinned:
            versions = {name: self._pinned[name] for name in ("python", *sorted(names))}
        else:
            versions = library_versions(names)
        self.lock.libraries |= versions
        return code_digest(self.script(step.name), modules=step.modules), versions


def all_steps(experiments: Iterable[Experiment]) -> list[Step]:
    return [*SHARED_STEPS, *(step for experiment in experiments for step in experiment.steps)]


def table_paths(steps: Iterable[Step], several_machines: bool = True) -> list[Path]:
    names = [name for step in steps for name in step.tables]
    if several_machines:
        names += MACHINE_TABLES
    return [files.TABLES / f"{name}.csv" for name in dict.fromkeys(names)]
