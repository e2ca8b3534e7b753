"""What all parts of the study's schema share."""

import math
from collections import Counter
from collections.abc import Iterable
from typing import Annotated, Any, ClassVar, Literal, TypeVar

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    PositiveInt,
    StringConstraints,
    TypeAdapter,
    ValidationError,
    model_validator,
)

Item = TypeVar("Item")


def as_list(value: object) -> object:
    return value if isinstance(value, list) else [value]


def repeated(values: Iterable[Item]) -> list[Item]:
    return [value for value, count in Counter(values).items() if count > 1]


def _distinct(values: list[Item]) -> list[Item]:
    if twice := repeated(values):
        raise ValueError(f"{twice[0]!r} is listed twice.")
    return values


# One value or a list of them.
Axis = Annotated[
    list[Item], Field(min_length=1), BeforeValidator(as_list), AfterValidator(_distinct)
]
AnyCase = BeforeValidator(lambda value: value.lower() if isinstance(value, str) else value)
# A key such as `profile:` with nothing after it asks for the section with its defaults.
Bare = BeforeValidator(lambda value: {} if value is None else value)
Choices = Axis[Annotated[Item, AnyCase]]
Text = Annotated[str, StringConstraints(strip_whitespace=True, min_length=1)]
Processes = Annotated[int, Field(ge=1, le=64)]  # of one host
RowLimit = Annotated[PositiveInt | None, BeforeValidator(lambda v: None if v == "all" else v)]
LoraRank = Annotated[
    Annotated[int, Field(ge=0, le=4096)] | None,
    BeforeValidator(lambda v: None if str(v).lower() in ("0", "full", "none") else v),
]
# Names in a list, or between commas.
LoraModules = Annotated[
    list[Text],
    BeforeValidator(lambda v: v.replace(",", " ").split() if isinstance(v, str) else v or []),
]


def _as_share(score: object) -> object:
    typed = str(score).strip()
    if typed.endswith("%"):
        return round(float(typed[:-1]) / 100, 10)
    if isinstance(score, str | int | float) and float(typed) > 1:
        raise ValueError(f"{typed} is over 1. Write a share, or add a percent sign.")
    return score


Share = Annotated[float, BeforeValidator(_as_share), Field(ge=0, le=1)]


class Settings(BaseModel):
    model_config = ConfigDict(
        extra="forbid", frozen=True, coerce_numbers_to_str=True, allow_inf_nan=False
    )


class NamedSettings(Settings):
    # An entry may be just the value of this key, which also names it unless it has a name.
    main_key: ClassVar[str] = "name"

    @model_validator(mode="before")
    @classmethod
    def _named(cls, given: Any) -> Any:
        given = given if isinstance(given, dict) else {cls.main_key: given}
        value = given.get(cls.main_key)
        return {"name": cls.name_for(value), **given} if value and isinstance(value, str) else given

    @staticmethod
    def name_for(value: str) -> str:
        return value


class Section(Settings):
    """An experiment's settings. It runs for each of its models and datasets, on each device."""

    measures: ClassVar[tuple[str, ...]] = ()  # the keys of `requirements` that it can decide
    needs_labels: ClassVar[bool] = False
    runs_on_datasets: ClassVar[bool] = True  # or on each model alone

    models: Axis[Text] | None = None
    datasets: Axis[Text] | None = None

    def cells(self) -> int:
        """The size of its grid on one model, dataset and device, without listing it."""
        axes = self.model_dump(exclude={"models", "datasets"}).values()
        return math.prod(len(axis) for axis in axes if isinstance(axis, list))

    def check_datasets(self, names: list[str]) -> None:
        """Raise `ValueError` if it does not suit the datasets that it runs on."""

    def needs_models(self) -> bool:
        return True

    def suggested_models(self, study_has_models: bool) -> dict[str, str]:
        """The sources of further models to run, by name. One that cannot be had is no error."""
        return {}

    def needs_device(self) -> bool:
        return True

    def has_prices(self) -> bool:
        return False


class FinalistSection(Section):
    """A section that can run on the best models of `screen`, which are not known until it ends."""

    from_screen: PositiveInt | None = None  # how many of them

    def needs_models(self) -> bool:
        return not self.from_screen


class Splitting(Settings):
    """Which rows are held out. All classifiers of a study share it, to be comparable."""

    folds: int = Field(default=5, ge=2)
    holdout: bool = False  # only the first fold is used
    max_rows: RowLimit = None


def _row_limit(given: object) -> object:
    if (typed := str(given).lower()) in ("all", "none", "auto"):
        return "auto" if typed == "auto" else None
    try:
        return TypeAdapter(PositiveInt).validate_python(given)
    except ValidationError:
        raise ValueError(f"{given!r} is not 'all', 'auto' or a whole number above 0.") from None


class ClassifierSection(Splitting, Section):
    needs_labels = True

    max_rows: Annotated[int | Literal["auto"] | None, BeforeValidator(_row_limit)] = None  # type: ignore[assignment]

    def saves(self) -> bool:
        """Whether it asks for the best classifier to be saved."""
        return True

    def splitting(self) -> Splitting:
        rows = None if self.max_rows == "auto" else self.max_rows
        return Splitting(folds=self.folds, holdout=self.holdout, max_rows=rows)
