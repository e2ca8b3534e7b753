"""The whole study file."""

import re
from collections.abc import Mapping
from typing import Annotated, Any, ClassVar, Literal, Self, TypeVar

from pydantic import (
    AfterValidator,
    BeforeValidator,
    Field,
    NonNegativeFloat,
    PositiveFloat,
    PositiveInt,
    create_model,
    field_validator,
    model_validator,
)

from transformerbench.errors import suggest
from transformerbench.study.datasets import DatasetSettings, Listed
from transformerbench.study.models import ModelSettings
from transformerbench.study.settings import (
    AnyCase,
    Bare,
    Choices,
    ClassifierSection,
    FinalistSection,
    NamedSettings,
    Section,
    Settings,
    Share,
    Splitting,
    Text,
    as_list,
    repeated,
)

Devices = Choices[Literal["auto", "cpu", "cuda", "mps"]]
Metric = Literal["auto", "accuracy", "f1", "f1_micro", "spearman", "pearson", "rmse"]

SectionType = TypeVar("SectionType", bound=Section)

MOST_CELLS = 20_000  # of all grids together; at a minute each, they take two weeks

SCREEN = "screen"  # the section whose best models others can take


def checked_gpu_model(model: str) -> str:
    """Slurm allows more in a GPU's type than Snakemake's executor passes on."""
    if not re.fullmatch(r"[A-Za-z0-9_.]+", model):
        raise ValueError(
            f"Snakemake's Slurm executor refuses {model!r}: it takes only letters, digits, dots "
            "and underscores. Leave `gpu_model` out, and select those nodes by their partition or "
            'by a `constraint`. `sinfo -o "%P %G %f"` lists both.'
        )
    return model


class Resources(Settings):
    """Under the names of Snakemake's Slurm executor."""

    slurm_partition: Text | None = None
    slurm_account: Text | None = None
    gpu_model: Annotated[Text, AfterValidator(checked_gpu_model)] | None = None
    constraint: Text | None = None
    qos: Text | None = None
    slurm_extra: Text | None = None
    mem_mb: PositiveInt | None = None  # of a first try, in place of the estimate
    runtime: PositiveInt | None = None  # likewise, in minutes


class MachineSettings(NamedSettings):
    name: Text
    device: Devices | None = None
    threads: PositiveInt | None = None
    price_per_hour: NonNegativeFloat | None = None
    resources: Resources | None = None

    @field_validator("name")
    @classmethod
    def _suits_a_folder(cls, name: str) -> str:
        if not re.fullmatch(r"[A-Za-z0-9][A-Za-z0-9._-]{0,39}", name):
            raise ValueError(
                f"{name!r} names a folder and Slurm's logs, so it takes up to 40 letters, digits, "
                "dots, hyphens and underscores, and starts with a letter or digit."
            )
        return name


class Requirements(Settings):
    min_accuracy: Share | None = None
    min_f1: Share | None = None
    min_precision: Share | None = None
    min_recall: Share | None = None
    min_spearman: Share | None = None
    max_rmse: PositiveFloat | None = None
    max_latency_ms: PositiveFloat | None = None
    max_memory_mib: PositiveFloat | None = None
    max_training_memory_mib: PositiveFloat | None = None
    max_seconds: PositiveFloat | None = None
    max_cost: NonNegativeFloat | None = None


class TraceSettings(NamedSettings):
    main_key = "path"

    path: Text
    name: Text = ""
    here: bool = False


class Study(Settings):
    """The keys that belong to no experiment. `study_schema` adds one section for each."""

    section_types: ClassVar[Mapping[str, type[Section]]] = {}

    device: Devices = ["auto"]
    threads: int | Literal["auto"] = "auto"
    seed: int = Field(default=0, ge=0, lt=2**32)
    data_folder: Text = "."
    price_per_hour: NonNegativeFloat | None = None
    metric: Annotated[Metric, AnyCase] = "auto"
    target_accuracy: Share = 0.97
    show_texts: bool = False
    requirements: Requirements | None = None
    models: Annotated[list[ModelSettings], Field(min_length=1), BeforeValidator(as_list)] = []
    datasets: Annotated[list[DatasetSettings], Field(min_length=1), BeforeValidator(as_list)] = []
    machines: Annotated[list[MachineSettings], Listed] = []
    traces: Annotated[list[TraceSettings], Listed] = []

    @model_validator(mode="before")
    @classmethod
    def _classifiers_share_folds(cls, given: Any) -> Any:
        """A key that says how rows are split holds for every section that trains classifiers."""
        if not isinstance(given, dict):
            return given
        sections = {
            name: given[name] or {}
            for name, kind in cls.section_types.items()
            if issubclass(kind, ClassifierSection)
            and isinstance(given.get(name, 0), dict | type(None))
        }
        shared: dict[str, Any] = {}
        for section in sections.values():
            for key in section.keys() & Splitting.model_fields.keys():
                if str(shared.setdefault(key, section[key])).lower() != str(section[key]).lower():
                    raise ValueError(
                        f"{' and '.join(sections)} give different `{key}`, but their models are "
                        "compared on the same rows. Give it in one of them."
                    )
        return given | {name: shared | section for name, section in sections.items()}

    @field_validator("threads", mode="before")
    @classmethod
    def _auto_or_count(cls, threads: object) -> object:
        if str(threads).lower() == "auto":
            return "auto"
        if not (str(threads).isdecimal() and int(str(threads)) > 0):
            raise ValueError(f"{threads!r} is neither 'auto' nor a whole number above 0.")
        return threads

    @model_validator(mode="after")
    def _names_fit(self) -> Self:
        sections = self.sections()
        for kind, needs in {
            "models": [section.needs_models() for section in sections.values()],
            "datasets": [section.runs_on_datasets for section in sections.values()],
        }.items():
            required = any(needs) if sections else not self.traces
            if required and not getattr(self, kind):
                raise ValueError(f"{kind}: this key is required.")
        for kind in ("models", "datasets", "traces", "machines"):
            names = [entry.name for entry in getattr(self, kind)]
            if twice := repeated(names):
                raise ValueError(f"{kind}: two are called {twice[0]!r}. Give each its own `name`.")
            for step, section in sections.items():
                for name in getattr(section, kind, None) or []:
                    if name not in names:
                        raise ValueError(
                            f"{step}.{kind}: {name!r} is not among the study's {kind}. "
                            f"{suggest(name, names)}"
                        )
        for step, section in sections.items():
            suited = [dataset.name for dataset in self.datasets_of(section)]
            if unlabelled := [name for name in section.datasets or [] if name not in suited]:
                raise ValueError(f"{step}.datasets: {unlabelled[0]!r} needs a `label` column.")
            if not suited and section.runs_on_datasets:
                raise ValueError(f"{step}: needs a dataset with a `label` column.")
            section.check_datasets(suited)
        return self

    @model_validator(mode="after")
    def _has_the_sections_that_it_needs(self) -> Self:
        sections = self.sections()
        screened = self.datasets_of(sections[SCREEN]) if SCREEN in sections else []
        for step, section in sections.items():
            is_sized = isinstance(section, ClassifierSection) and section.max_rows == "auto"
            if is_sized and not getattr(sections.get(SCREEN), "minutes", None):
                raise ValueError(f"{step}.max_rows: 'auto' needs `{SCREEN}.minutes` to go by.")
            if isinstance(section, FinalistSection) and section.from_screen:
                if not screened:
                    raise ValueError(f"{step}.from_screen: needs the section `{SCREEN}`.")
                if lacking := [d.name for d in self.datasets_of(section) if d not in screened]:
                    raise ValueError(
                        f"{step}.from_screen: {lacking[0]!r} is not screened. Name the others "
                        f"under `{step}.datasets`."
                    )
        for dataset in self.datasets:
            for key in () if self.classifier_sections(dataset) else dataset.other_tables():
                raise ValueError(
                    f"datasets: no classifier is trained on {dataset.name!r}, so its `{key}` file "
                    f"would not be scored. It needs a `label`, and `{SCREEN}` or `finetune`."
                )
        return self

    @model_validator(mode="after")
    def _grid_is_sane(self) -> Self:
        cells = {
            step: section.cells()
            * ((len(self.models_of(section)) + (getattr(section, "from_screen", 0) or 0)) or 1)
            * (len(self.datasets_of(section)) or 1)
            for step, section in self.sections().items()
        }
        devices = sum(len(machine.device or self.device) for machine in self.machines)
        if (total := (devices or len(self.device)) * sum(cells.values())) > MOST_CELLS:
            raise ValueError(
                f"{max(cells, key=cells.__getitem__)}: the study asks for {total:,} measurements, "
                f"over the limit of {MOST_CELLS:,}. Shorten its lists, or split it."
            )
        return self

    @model_validator(mode="after")
    def _requirements_can_be_measured(self) -> Self:
        asked = self.requirements.model_dump(exclude_none=True) if self.requirements else {}
        sections = self.sections()
        for key in asked:
            able = [name for name, kind in self.section_types.items() if key in kind.measures]
            if not sections.keys() & able:
                usual = next((name for name in able if name != SCREEN), able[0])
                raise ValueError(f"requirements.{key}: needs the section `{usual}`.")
        prices = [self.price_per_hour, *(machine.price_per_hour for machine in self.machines)]
        priced = set(prices) != {None} or any(each.has_prices() for each in sections.values())
        if "max_cost" in asked and not priced:
            raise ValueError("requirements.max_cost: needs a `price_per_hour`.")
        return self

    def needs_devices(self) -> bool:
        measures = any(section.needs_device() for section in self.sections().values())
        return measures or any(trace.here for trace in self.traces)

    def section(self, kind: type[SectionType]) -> SectionType | None:
        """The section of this type, if the study has one."""
        return next((each for each in self.sections().values() if isinstance(each, kind)), None)

    def sections(self) -> dict[str, Section]:
        return {step: value for step, value in self if isinstance(value, Section)}

    def classifier_sections(self, dataset: DatasetSettings) -> list[ClassifierSection]:
        sections = (each for each in self.sections().values() if dataset in self.datasets_of(each))
        return [each for each in sections if isinstance(each, ClassifierSection)]

    def saves_classifier(self, dataset: DatasetSettings) -> bool:
        sections = self.classifier_sections(dataset)
        return bool(dataset.other_tables()) or any(section.saves() for section in sections)

    def models_of(self, section: Section) -> list[ModelSettings]:
        """Those that the study lists. `from_screen` replaces them, unless the section names any."""
        if isinstance(section, FinalistSection) and section.from_screen and not section.models:
            return []
        return [model for model in self.models if model.name in (section.models or [model.name])]

    def datasets_of(self, section: Section) -> list[DatasetSettings]:
        return [
            dataset
            for dataset in self.datasets
            if dataset.name in (section.datasets or [dataset.name])
            and (dataset.label or not section.needs_labels)
        ]


def study_schema(sections: Mapping[str, type[Section]]) -> type[Study]:
    """The whole study file, with these sections under these keys."""
    fields: dict[str, Any] = {
        name: (Annotated[kind | None, Bare], None) for name, kind in sections.items()
    }
    schema = create_model("Study", __base__=Study, **fields)
    schema.section_types = sections
    return schema
