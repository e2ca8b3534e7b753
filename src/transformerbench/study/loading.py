"""Reading a study file, and saying plainly what is wrong with it."""

import re
from collections.abc import Iterable, Mapping, Sequence
from functools import reduce
from pathlib import Path
from typing import Any, TypeVar, get_args

import yaml
from pydantic import BaseModel, ValidationError
from pydantic_core import ErrorDetails

from transformerbench.data.decoding import TextFile, detect_encoding
from transformerbench.errors import UserError, nearest, suggest, suggest_path
from transformerbench.study.datasets import DatasetSettings
from transformerbench.study.schema import Study

DEFAULT_STUDY = Path("config.yaml")

Options = TypeVar("Options", bound=BaseModel)


class _AsTyped(yaml.SafeLoader):
    """Leaves values as text for the schema to convert: a column `no` or `007` keeps its name."""

    yaml_implicit_resolvers = {
        first: [(tag, pattern) for tag, pattern in resolvers if tag.endswith((":null", ":merge"))]
        for first, resolvers in yaml.SafeLoader.yaml_implicit_resolvers.items()
    }

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        seen = []
        for key, _ in node.value:
            if key.value in seen:
                problem = f"{key.value!r} is given twice"
                raise yaml.MarkedYAMLError(problem=problem, problem_mark=key.start_mark)
            seen.append(key.value)
        return super().construct_mapping(node, deep)


def load_study(
    schema: type[Study], files: Sequence[Path] = (), overrides: Mapping[str, Any] | None = None
) -> Study:
    """The study in `files`, or in config.yaml if there are none, under `--config` values."""
    if not files and not DEFAULT_STUDY.exists():
        raise UserError(
            f"There is no {DEFAULT_STUDY} here. `transformerbench init` writes one, and "
            "`--configfile FILE` names another study."
        )
    given = reduce(_merged, [*map(read_yaml, files or [DEFAULT_STUDY]), overrides or {}])
    try:
        return schema.model_validate(given)
    except ValidationError as error:
        raise refusal(_explain(schema, fault) for fault in error.errors()) from None


def load_dataset(given: Mapping[str, Any]) -> DatasetSettings:
    """One entry of `datasets`, as the command line gives it."""
    return load_options(DatasetSettings, given, "--")


def load_options(schema: type[Options], given: object, prefix: str) -> Options:
    """Part of a study from the command line. Each fault's line starts with `prefix`."""
    try:
        return schema.model_validate(given)
    except ValidationError as error:
        faults = (prefix + _explain(schema, fault) for fault in error.errors())
        raise UserError("\n".join(dict.fromkeys(faults))) from None


def refusal(problems: Iterable[str]) -> UserError:
    return UserError("\n  - ".join(["The study cannot run:", *dict.fromkeys(problems)]))


def read_yaml(path: Path) -> dict[str, Any]:
    if not path.is_file():
        raise UserError(f"The study file {path} does not exist. {suggest_path(path)}")
    with TextFile(path, str(path), detect_encoding(path)).open() as file:
        text = file.read()
    try:
        # No-break spaces come with text that is pasted from a page.
        given = yaml.load(text.replace("\N{NO-BREAK SPACE}", " "), _AsTyped)
    except yaml.MarkedYAMLError as error:
        line = f", line {error.problem_mark.line + 1}" if error.problem_mark else ""
        hint = " Indent with spaces, not tabs." if r"'\t'" in str(error.problem) else ""
        raise UserError(f"{path}{line}: this is not valid YAML: {error.problem}.{hint}") from None
    except yaml.YAMLError as error:
        raise UserError(f"{path} is not valid YAML: {error}") from None
    if not isinstance(given, dict):
        raise UserError(f"{path} must hold keys such as `models:` and `datasets:`.")
    return given


def _merged(base: Mapping[str, Any], over: Mapping[str, Any]) -> dict[str, Any]:
    merged = dict(base)
    for key, value in over.items():
        nested = isinstance(value, Mapping) and isinstance(base.get(key), Mapping)
        merged[key] = _merged(base[key], value) if nested else value
    return merged


def _explain(schema: type[BaseModel], error: ErrorDetails) -> str:
    place, given = error["loc"], error["input"]
    match error["type"]:
        case "extra_forbidden":
            problem = f"unknown key. {suggest(str(place[-1]), _keys_at(schema, place[:-1]))}"
        case "literal_error":
            choices = re.findall(r"'(.*?)'", error["ctx"]["expected"])
            # By its letters "gpu" is nearest to "cpu", which is the opposite of what is meant.
            meant = "cuda" if str(given) == "gpu" else str(given)
            problem = f"{given!r} is not a choice. {suggest(meant, choices)}"
        case "missing":
            # A misspelt key is one fault, not an unknown key and a missing one.
            if typed := nearest(
                str(place[-1]), set(map(str, given)) - set(_keys_at(schema, place[:-1]))
            ):
                return _explain(
                    schema, {**error, "type": "extra_forbidden", "loc": (*place[:-1], typed)}
                )
            problem = "this key is required."
        case "model_type":
            problem = f"expected keys, or {{}} for the defaults, but found {given!r}."
        case "too_short":
            problem = "the list is empty."
        case "value_error":
            problem = str(error["ctx"]["error"])
        case _:
            found = "nothing" if given is None else repr(given)
            problem = f"{error['msg'].split(', unable')[0].replace('Input', 'it')}, but is {found}."
    where = "".join(f"[{part + 1}]" if isinstance(part, int) else f".{part}" for part in place)
    return f"{where.lstrip('.')}: {problem}" if where else problem


def _keys_at(model: type[BaseModel], place: Sequence[int | str]) -> list[str]:
    for key in place:
        if isinstance(key, str):
            model = get_args(model.model_fields[key].annotation)[0]
    return list(model.model_fields)
