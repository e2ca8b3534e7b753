"""A dataset's entry in the study."""

import codecs
import re
from dataclasses import fields
from typing import Annotated, Literal, Self

from pydantic import AfterValidator, BeforeValidator, PositiveInt, model_validator

from transformerbench.data.cleaning import Cleaning, check_cleaning
from transformerbench.data.fetching import file_name
from transformerbench.data.languages import language_code
from transformerbench.data.reading import MOST_FEATURES, OTHER_FILES, LabelKind, ReadOptions
from transformerbench.data.unpacking import ending_of, inner_name
from transformerbench.errors import suggest
from transformerbench.study.settings import (
    AnyCase,
    Axis,
    NamedSettings,
    Settings,
    Text,
    as_list,
    repeated,
)

Language = Annotated[Text, AfterValidator(language_code)]
Listed = BeforeValidator(lambda value: [] if value is None else as_list(value))
JustPath = BeforeValidator(lambda value: {"path": value} if isinstance(value, str) else value)
OneOrSeveral = BeforeValidator(lambda v: v[0] if isinstance(v, list) and len(v) == 1 else v)
COLUMN_KEYS = ("text", "text_pair", "label", "label_kind", "unlabelled")
FORMAT_KEYS = ("header", "encoding", "separator", "quote", "sheet")
TRUTHS = {"true": True, "yes": True, "false": False, "no": False, "none": False}
SEPARATOR_NAMES = {"tab": "\t", r"\t": "\t", "comma": ",", "semicolon": ";", "none": ""}


def _hex_digest(given: str) -> str:
    sha256 = given.lower().removeprefix("sha256:")
    if not re.fullmatch("[0-9a-f]{64}", sha256):
        raise ValueError(f"{given!r} is not the 64 digits that `sha256sum` prints.")
    return sha256


def _truth_or_row(header: object) -> bool | int:
    typed = str(header).lower()
    if typed in TRUTHS:
        return TRUTHS[typed]
    if not (typed.isdecimal() and int(typed)):
        raise ValueError(f"{header!r} is neither true, false nor a row's number from 1.")
    return int(typed)


def _known_encoding(encoding: str) -> str:
    try:
        "".encode(encoding)  # base64 is a codec too, but no encoding of text
        return codecs.lookup(encoding).name.removesuffix("-sig")
    except LookupError:
        usual = ["utf-8", "utf-16", "cp1250", "cp1251", "cp1252", "latin-1", "shift-jis"]
        raise ValueError(f"{encoding!r} is not an encoding. {suggest(encoding, usual)}") from None


def _one_character(given: str) -> str:
    separator = SEPARATOR_NAMES.get(given.lower(), given)
    if len(separator) > 1 or separator in set("\"'\\\r\n"):
        raise ValueError(f"{given!r} cannot separate cells. Give one character, 'tab' or 'none'.")
    return separator


def _known_quote(quote: str) -> str:
    if quote.lower() not in ('"', "'", "none", ""):
        raise ValueError(f"{quote!r} cannot quote cells. Give \", ' or none.")
    return "" if len(quote) > 1 else quote


def _auto_or_columns(given: object) -> object:
    columns = [] if given is None else given if isinstance(given, list) else [given]
    if len(columns) == 1 and (word := str(columns[0]).lower()) in ("auto", "none", "[]"):
        return "auto" if word == "auto" else []
    if not all(isinstance(column, str | int) and str(column).strip() for column in columns):
        raise ValueError(f"{given!r} is neither 'auto' nor a list of columns.")
    if twice := repeated(columns):
        raise ValueError(f"{twice[0]!r} is listed twice.")
    if len(columns) > MOST_FEATURES:
        raise ValueError(f"{len(columns):,} columns are over the limit of {MOST_FEATURES}.")
    return columns


class CleanSettings(Settings):
    lowercase: bool = False
    remove_punctuation: bool = False
    stopwords: Annotated[list[Language], Listed] = []
    extra_stopwords: Annotated[list[Text], Listed] = []
    stem: Language | None = None
    lemmatize: Language | None = None

    @model_validator(mode="after")
    def _can_be_done(self) -> Self:
        check_cleaning(self.cleaning())
        return self

    def cleaning(self) -> Cleaning:
        return Cleaning(**self.model_dump())


class TableSettings(Settings):
    """A file, and how it is read."""

    path: Text
    sha256: Annotated[Text, AfterValidator(_hex_digest)] | None = None
    text: Axis[Text] | None = None
    text_pair: Text | None = None
    label: Annotated[Text | Axis[Text] | None, OneOrSeveral] = None
    label_kind: Annotated[LabelKind, AnyCase] | None = None
    unlabelled: Annotated[list[Text], BeforeValidator(as_list)] | None = None
    header: Annotated[bool | int, BeforeValidator(_truth_or_row)] | None = None
    skip_rows: Annotated[list[PositiveInt], Listed] = []
    encoding: Annotated[Text, AfterValidator(_known_encoding)] | None = None
    separator: Annotated[str, AfterValidator(_one_character)] | None = None
    quote: Annotated[str, AfterValidator(_known_quote)] | None = None
    sheet: Text | None = None
    file: Text | None = None

    @model_validator(mode="after")
    def _columns_suit_the_kind(self) -> Self:
        if isinstance(self.label, list) and self.label_kind not in (None, "multi"):
            raise ValueError(
                f"several `label` columns hold 0 or 1 for several labels. `label_kind: "
                f"{self.label_kind}` takes one column."
            )
        return self

    def reading(
        self, row_columns: list[str] | None = None, features: list[str] | None = None
    ) -> ReadOptions:
        """Both are those of the training file, if this is another."""
        keys = self.model_dump(include={field.name for field in fields(ReadOptions)})
        keys["features"] = features or keys.get("features") or None
        return ReadOptions(**keys, row_columns=row_columns or None)


class DatasetSettings(TableSettings, NamedSettings):
    main_key = "path"

    name: Text = ""
    positive: Text | None = None
    group: Text | None = None
    time: Text | None = None
    features: Annotated[list[Text] | Literal["auto"], BeforeValidator(_auto_or_columns)] = []
    none_label: Text | None = None
    clean: CleanSettings | None = None
    validation: Annotated[TableSettings | None, JustPath] = None
    test: Annotated[TableSettings | None, JustPath] = None

    @model_validator(mode="after")
    def _keys_suit_the_kind(self) -> Self:
        kind = self.reading().kind
        if self.positive and kind != "class":
            raise ValueError(f"`positive` is for two classes, and not for `label_kind: {kind}`.")
        for key in ("validation", "none_label"):
            if getattr(self, key) and kind != "class":
                raise ValueError(
                    f"`{key}` serves the confidence of a class, which `label_kind: {kind}` does "
                    "not have. To score the model on real rows, name them as `test`."
                )
        for key in OTHER_FILES:
            table = getattr(self, key)
            if table and table.label_kind not in (None, kind):
                raise ValueError(f"`{key}` must have the dataset's `label_kind`.")
            if table and isinstance(table.label, list) and kind != "multi":
                raise ValueError(
                    f"`{key}.label` names several columns, but the dataset has one label."
                )
        return self

    @staticmethod
    def name_for(value: str) -> str:
        return inner_name(file_name(value)).stem.strip() or "data"

    def other_tables(self) -> dict[str, TableSettings]:
        """Its validation and test files, by their keys."""
        given = {key: getattr(self, key) for key in OTHER_FILES}
        return {key: self._laid_out_alike(table) for key, table in given.items() if table}

    def _laid_out_alike(self, other: TableSettings) -> TableSettings:
        """With the dataset's columns and, if it is the same kind of file, its format."""
        endings = {ending_of(file_name(table.path)) for table in (self, other)}
        inherited = {*COLUMN_KEYS, *(FORMAT_KEYS if len(endings) == 1 else ())}
        own = other.model_dump(exclude_unset=True)
        if isinstance(self.label, list):  # the other file may hold its labels in one column
            own["label_kind"] = "multi"
        return other.model_copy(update=self.model_dump(include=inherited) | own)

    def cleaning(self) -> Cleaning | None:
        cleaning = self.clean.cleaning() if self.clean else None
        return None if cleaning == Cleaning() else cleaning
