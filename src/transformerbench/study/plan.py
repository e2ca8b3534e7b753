"""The jobs that a study asks for, each with its key."""

import math
from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import asdict, dataclass
from importlib import metadata
from itertools import product
from pathlib import Path
from typing import Any, cast

from transformerbench.data.cleaning import Cleaning
from transformerbench.data.unpacking import ending_of
from transformerbench.kernels import building
from transformerbench.results import files
from transformerbench.results.manifest import Entry
from transformerbench.study.code import READERS, code_digest, library_versions
from transformerbench.study.datasets import DatasetSettings
from transformerbench.study.fonts import installed_fonts
from transformerbench.study.lock import Lock
from transformerbench.study.manifest import describe_study
from transformerbench.study.schema import Study
from transformerbench.study.sections.finetune import FinetuneSection, StepSettings
from transformerbench.study.sections.frontier import FrontierSection
from transformerbench.study.sections.kernels import KernelsSection
from transformerbench.study.settings import Section, as_list
from transformerbench.study.sizing import row_tokens
from transformerbench.study.spec import Spec, Target
from transformerbench.study.tables import tables_of

WORDS = ("babel", "py3langid", "regex", "scikit-learn", "stopwordsiso")
LIBRARIES = {
    "prepare": READERS,
    "describe": WORDS,
    "clean": (*WORDS, "numpy", "pystemmer", "simplemma"),
    "tokenize": ("numpy", "tokenizers", "transformers"),
    "ceilings": ("numpy", "torch"),
    "trace": ("numpy",),
    "compile": (),
    "feedforward": ("numpy", "torch"),
    "floors": ("numpy", "scikit-learn", "scipy"),
    "choose": (*Section.libraries, "tokenizers"),
    "predict": Section.libraries,
    "save": FinetuneSection.libraries,
    "score": FinetuneSection.libraries,
    "aggregate": ("numpy", "pandas", "scikit-learn", "scipy"),
    "render": ("jinja2", "markupsafe", "matplotlib", "numpy", "pandas", "pyyaml", "weasyprint"),
}
NVRTC = ("cuda-bindings", "nvidia-cuda-nvrtc", "nvidia-cuda-nvrtc-cu12")


def _weight(settings: dict[str, Any]) -> tuple[float, ...]:
    """Orders a section's jobs by how likely they are to run out of memory or to diverge."""
    return (
        settings.get("mode") == "training",
        settings.get("processes", 1),
        settings.get("dtype", "fp32") != "fp32",
        settings.get("batch_size", 0),
        settings.get("max_length") or math.inf,
        not settings.get("gradient_checkpointing"),
        settings.get("engine") in ("padded", "sorted"),
        settings.get("learning_rate", 0),
    )


def most_processes(settings: dict[str, Any]) -> int:
    return int(max(cast(list[int], as_list(settings.get("processes", 1)))))


@dataclass(frozen=True, eq=False)
class Job:
    spec: Spec
    title: str
    size: float = 1.0  # characters to get through, from which the time left is estimated
    tokens: float = 0  # roughly, in one pass over its rows
    row_tokens: float = 0
    waits: tuple[Path, ...] = ()  # records that it reads besides its spec's inputs


class Plan:
    """`root` is the folder of the Snakefile, with scripts/, report/ and datasets/ in it.

    `pinned` has the libraries' versions, if jobs run in another environment than this one.
    """

    def __init__(
        self, study: Study, lock: Lock, root: Path, pinned: Mapping[str, str] | None = None
    ) -> None:
        self.study, self.lock, self.root, self._pinned = study, lock, root, pinned
        self.jobs: dict[str, Job] = {}  # by key
        self._targets = [
            Target(machine=s.name, named=s.named, threads=s.threads, device=device, seed=study.seed)
            for s in lock.sites
            for device in s.devices
        ]
        self._entries: dict[tuple[str | None, ...], Entry] = {}
        self._made: dict[str, list[Path]] = {}  # by key: a job's record, after those it needs
        self._basis: dict[str, dict[str, Any]] = {}

        examples = {dataset.name: self._prepare(dataset) for dataset in study.datasets}
        for name, pin in lock.traces.items():
            spec = self._spec("trace", settings={"sha256": pin.sha256}, source=pin.path)
            self._enter(spec, trace=name)
        for target in self._targets if study.needs_ceilings() else []:
            self._enter(self._spec("ceilings", target=target.model_copy(update={"seed": 0})))
        for step, section in study.sections().items():
            if section.runs_on_datasets:
                self._sweep(step, section, examples)
            elif section is not study.frontier and section is not study.kernels:
                self._each_model(step, section)
        for dataset in study.datasets_of(study.finetune) if study.finetune else []:
            self._around_folds(dataset.name, examples[dataset.name])
        self._score()
        if study.frontier:
            self._frontier(study.frontier, examples)
        if study.kernels:
            self._kernels(study.kernels)
        self.tables = tables_of(study, {entry.step for entry in self._entries.values()}, lock)
        self.manifest = describe_study(study, lock, root, list(self._entries.values()))
        self.aggregate = self.aggregation(complete=True)

    def script(self, step: str) -> Path:
        # A script called profile.py or tokenize.py would hide the standard library's.
        return self.root / "scripts" / f"run_{step}.py"

    def aggregation(self, complete: bool) -> Spec:
        settings = {"manifest": files.digest(self.manifest.model_dump_json()), "complete": complete}
        settings["catalogue"] = files.file_sha256(files.GPU_CATALOGUE)
        spec = self._spec("aggregate", settings=settings)
        self.jobs[spec.key] = Job(spec, "aggregate: tables and findings")
        return spec

    def rendering(self, aggregate: Spec, pdf: bool) -> Spec:
        templates = (self.root / "report").rglob("[!.]*")
        hashes = {t.name: files.file_sha256(t) for t in templates if t.suffix in (".html", ".css")}
        spec = self._spec(
            "render",
            settings={"templates": files.digest(hashes), "pdf": pdf, "fonts": installed_fonts()},
            inputs={"aggregated": aggregate.record},
            source=self.root / "report",
        )
        self.jobs[spec.key] = Job(spec, "render: the report")
        return spec

    def _prepare(self, dataset: DatasetSettings) -> Path:
        """Plan the dataset's own jobs, and return the examples that the models get."""
        pin, cleaning = self.lock.datasets[dataset.name], dataset.cleaning()

        def enter(step: str, settings: dict[str, Any], **given: Any) -> Path:
            spec = self._spec(step, settings=settings, **given)
            return self._enter(spec, dataset.name).with_suffix(files.EXAMPLES)

        content = {"sha256": pin.sha256, "ending": ending_of(pin.path.name)}
        read = enter("prepare", content | {"reading": asdict(dataset.reading())}, source=pin.path)
        stopped = {k: v for k, v in asdict(cleaning or Cleaning()).items() if "stopwords" in k}
        enter("describe", stopped, inputs={"examples": read})
        return enter("clean", asdict(cleaning), inputs={"examples": read}) if cleaning else read

    def _sweep(self, step: str, section: Section, examples: dict[str, Path]) -> None:
        study, jobs = self.study, section.jobs()
        lightest = min(map(_weight, jobs))
        for dataset, model in product(study.datasets_of(section), study.models_of(section)):
            inputs = {"examples": examples[dataset.name]}
            inputs["tokens"] = self._tokenize(dataset.name, model.name, inputs["examples"])
            for target, settings in product(self._targets, jobs):
                given: dict[str, Any] = {"model": self.lock.models[model.name], "target": target}
                chosen = {}
                if settings.get("engine") == "auto":
                    costs = {key: settings[key] for key in StepSettings.model_fields}
                    probed = {"settings": costs, "inputs": {"tokens": inputs["tokens"]}, **given}
                    probe = self._spec("choose", **probed)
                    chosen["choice"] = self._enter(probe, dataset.name, model.name)
                given |= {"inputs": inputs | chosen, "must_work": _weight(settings) == lightest}
                given["target"] = self._widened(target, settings)
                spec = self._spec(step, section.libraries, settings=settings, **given)
                self._enter(spec, dataset.name, model.name)

    def _each_model(self, step: str, section: Section) -> None:
        models = self.study.models_of(section)
        for model, target, settings in product(models, self._targets, section.jobs()):
            given = {"model": self.lock.models[model.name], "settings": settings}
            target = self._widened(target, settings)
            self._enter(
                self._spec(step, section.libraries, target=target, **given), model=model.name
            )

    def _frontier(self, section: FrontierSection, examples: dict[str, Path]) -> None:
        """Epochs come of the tokens' lengths in aggregation, so no job here waits for a dataset."""
        figures = [files.file_sha256(p) for p in (files.GPU_CATALOGUE, files.GPU_EFFICIENCIES)]
        cards = [gpu.card().model_dump(exclude_defaults=True) for gpu in section.gpus]
        for model in self.study.models_of(section):
            for dataset in self.study.datasets_of(section) if cards else []:
                self._tokenize(dataset.name, model.name, examples[dataset.name])
            pin = self.lock.models[model.name].model_copy(update={"random_weights": True})
            for search in section.jobs():
                if cards:
                    settings = search | {"cards": cards, "catalogue": files.digest(figures)}
                    spec = self._spec("predict", settings=settings, model=pin)
                    self._enter(spec, model=model.name)
                measured = section.measure and search["workload"]["mode"] in section.measured_modes
                for target in self._targets if measured else []:
                    on_gpu = target.device == "cuda"
                    budget = section.gpu_budget_mib if on_gpu else section.cpu_budget_mib
                    settings = search | {"budget_mib": budget, "resolution": section.resolution}
                    given = {"settings": settings, "model": pin, "target": target}
                    spec = self._spec("frontier", section.libraries, **given)
                    self._enter(spec, model=model.name)

    def _kernels(self, section: KernelsSection) -> None:
        """C runs on a machine's CPU, whatever the study's device. MPS has no kernels of its own."""
        source = {"sources": building.sources_digest(), "compiler": building.toolchain()}
        given: dict[str, Any]
        for target in self._targets:
            cpu, inputs = target.model_copy(update={"device": "cpu"}), {}
            if section.gpt2 or target.device != "cuda":
                anyone = cpu.model_copy(update={"seed": 0, "threads": 1})
                inputs["built"] = self._enter(self._spec("compile", settings=source, target=anyone))
            if section.gpt2:
                self._enter(self._spec("ceilings", target=cpu.model_copy(update={"seed": 0})))
                for model in self.study.models_of(section):
                    given = {"model": self.lock.models[model.name], "inputs": inputs, "target": cpu}
                    settings = section.gpt2.model_dump()
                    spec = self._spec("gpt2_kernels", section.libraries, settings=settings, **given)
                    self._enter(spec, model=model.name)
            if section.feedforward:
                settings, given = (
                    section.feedforward.model_dump(),
                    {"inputs": inputs, "target": cpu},
                )
                if target.device == "cuda":
                    settings["source"], given = (
                        files.file_sha256(building.CUDA_SOURCE),
                        {"target": target},
                    )
                    settings["nvrtc"] = [
                        d.version for n in NVRTC for d in metadata.distributions(name=n)
                    ]
                self._enter(self._spec("feedforward", settings=settings, **given))

    def _around_folds(self, dataset: str, examples: Path) -> None:
        section, inputs = self.study.finetune, {"examples": examples}
        assert section
        folds = {"folds": section.folds, "max_rows": section.max_rows, "seed": self.study.seed}
        self._enter(self._spec("floors", settings=folds, inputs=inputs), dataset)
        if not section.save:
            return
        target = max(self._targets, key=lambda target: target.device != "cpu")
        entries = [
            e
            for e in self._entries.values()
            if (e.step, e.dataset, e.device) == ("finetune", dataset, target.device)
            and e.machine in (None, target.machine)
        ]
        records = sorted({entry.record for entry in entries})
        models = {
            str(e.model): self.lock.models[str(e.model)].model_dump(mode="json") for e in entries
        }
        settings = {"among": files.digest(list(map(str, records))), "models": models}
        spec = self._spec("save", settings=settings, inputs=inputs, target=target, must_work=True)
        tokens = {self.jobs[record.stem].spec.inputs["tokens"] for record in records}
        self._enter(spec, dataset, waits=(*records, *sorted(tokens)))

    def _score(self) -> None:
        """For each model that is both fine-tuned and timed on a dataset."""
        own: dict[tuple[Any, ...], list[Entry]] = defaultdict(list)
        for entry in self._entries.values():
            own[entry.step, entry.dataset, entry.model, entry.machine, entry.device].append(entry)
        for (step, dataset, model, *where), (timed, *_) in list(own.items()):
            if step == "inference" and (folds := own.get(("finetune", dataset, model, *where))):
                assert self.study.inference
                records, like = (
                    sorted({fold.record for fold in folds}),
                    self.jobs[timed.record.stem].spec,
                )
                settings = self.study.inference.scoring() | {
                    "among": files.digest(list(map(str, records)))
                }
                spec = self._spec(
                    "score",
                    settings=settings,
                    inputs=like.inputs,
                    model=like.model,
                    target=like.target,
                )
                self._enter(spec, dataset, model, waits=tuple(records))

    def _tokenize(self, dataset: str, model: str, examples: Path) -> Path:
        pin = self.lock.models[model].model_copy(update={"random_weights": False})
        inputs = {"examples": examples}
        spec = self._spec("tokenize", inputs=inputs, model=pin)
        return self._enter(spec, dataset, model).with_suffix(files.TOKENS)

    def _widened(self, target: Target, settings: dict[str, Any]) -> Target:
        """With a GPU for each process, as far as this host has them."""
        wanted = most_processes(settings)
        if target.device != "cuda" or wanted == 1:
            return target
        gpus = wanted if target.named else min(wanted, self.lock.gpus)
        return target.model_copy(update={"gpus": gpus})

    def _spec(self, step: str, libraries: Iterable[str] = (), **given: Any) -> Spec:
        area = files.CURRENT if step in ("aggregate", "render") else files.DATA
        area = files.RUNS / given["target"].machine if "target" in given else area
        if step not in self._basis:
            names = sorted(libraries or LIBRARIES[step])
            if self._pinned and area != files.CURRENT:
                versions = {name: self._pinned[name] for name in ("python", *names)}
            else:
                versions = library_versions(names)
            self._basis[step] = {"code": code_digest(self.script(step)), "libraries": versions}
            self.lock.libraries |= versions
        return Spec(step=step, area=area, **self._basis[step], **given)

    def _enter(
        self,
        spec: Spec,
        dataset: str | None = None,
        model: str | None = None,
        trace: str | None = None,
        waits: tuple[Path, ...] = (),
    ) -> Path:
        entry = Entry(
            step=spec.step,
            record=spec.record,
            dataset=dataset,
            trace=trace,
            model=model,
            device=spec.target.device if spec.target else None,
            machine=spec.target.machine if spec.target and spec.target.named else None,
            settings=spec.settings,
            needs=self._needs([*spec.inputs.values(), *waits]),
        )
        key, size, tokens, each = entry.record.stem, 1.0, 0.0, 0.0
        self._entries[key, dataset, model, trace] = entry
        self._made[key] = [*entry.needs, entry.record]
        if dataset:
            pin = self.lock.datasets[dataset]
            folds = [self.jobs[path.stem] for path in waits if path.stem in self.jobs]
            like = (max(folds, key=lambda job: job.tokens).spec if folds else spec).settings
            rows = min(pin.rows, (spec.step != "save" and like.get("max_rows")) or pin.rows)
            rows *= like.get("epochs", 1)
            each = min(row_tokens(pin.mean_characters), like.get("max_length") or math.inf)
            size, tokens = rows * pin.mean_characters, rows * each
        self.jobs.setdefault(key, Job(spec, entry.title, size, tokens, each, waits))
        return entry.record

    def _needs(self, inputs: Iterable[Path]) -> list[Path]:
        return list(dict.fromkeys(r for p in inputs for r in self._made[p.name.partition(".")[0]]))
