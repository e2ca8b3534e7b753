"""What study.md shows: each key of the study, with its values, default and meaning."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import yaml

from generate.glossary import Glossary
from generate.keys import Key, Node, bounds, forms_of, is_share, keys_of

TOP, COMMON = "top level", "common"  # the glossary's headings that are not keys
NOUNS = {"integer": "integer", "number": "number", "string": "text", "boolean": "boolean"}
BOUND_WORDS = {
    "minimum": "from",
    "exclusiveMinimum": "over",
    "maximum": "to",
    "exclusiveMaximum": "to under",
}


@dataclass
class Row:
    names: list[str]
    values: list[str]
    defaults: list[str]
    meaning: str


@dataclass
class Part:
    """A key of the top level that has keys of its own, and so a heading."""

    name: str
    about: str
    rows: list[Row]


@dataclass
class StudyPage:
    top: list[Row]
    parts: list[Part]
    sections: list[Part]  # the experiments' parts
    descriptions: dict[str, str]  # by each key's full path, for the editors' schema


def study_page(schema: Node, sections: Sequence[str], glossary: Glossary) -> StudyPage:
    top = keys_of(schema, schema)
    rows = _rows({key.name: key for key in top if key.name not in sections}, TOP, glossary)
    page = StudyPage(rows, [], [], {name: row.meaning for row in rows for name in row.names})
    for key in (key for key in top if key.children):
        rows = _rows(dict(key.descendants()), key.name, glossary)
        part = Part(key.name, glossary.about(key.name), rows)
        (page.sections if key.name in sections else page.parts).append(part)
        page.descriptions.setdefault(key.name, part.about)
        page.descriptions |= {f"{key.name}.{n}": row.meaning for row in rows for n in row.names}
    glossary.check()
    return page


def _rows(keys: dict[str, Key], heading: str, glossary: Glossary) -> list[Row]:
    rows = []
    for entry in glossary.entries(keys, heading, COMMON):
        own = [keys[name] for name in entry.names]
        if entry.default and any(map(_typed_default, own)):
            problem = f"`{entry.names[0]}` has a default in its type. Delete its `default`."
            glossary.problems.append(f"{heading}: {problem}")
        defaults = [_typed_default(key) or entry.default or "none" for key in own]
        rows.append(Row(entry.names, [_values(key) for key in own], defaults, entry.meaning))
    return rows


def _typed_default(key: Key) -> str | None:
    """`None` if the type leaves the key empty, and so cannot say what happens then."""
    if key.required:
        return "required"
    if (default := _as_written(key.node["default"], key)) in (None, "", []):
        return None
    in_list = yaml.safe_dump([default], default_flow_style=True, width=1000).strip()
    return f"`{in_list[1:-1]}`"


def _as_written(value: Any, key: Key) -> Any:
    if isinstance(value, list):
        return [_as_written(item, key) for item in value]
    if isinstance(value, dict):
        given = {name: item for name, item in value.items() if item is not None}
        return given["name"] if given.keys() == {"name"} else given
    return key.words[0] if value is None and key.words else value


def _values(key: Key) -> str:
    words = [f"`{word}`" for word in key.words[:1]]
    return " or ".join([*_forms(key.node), *words])


def _forms(node: Node, listed: bool = False) -> Iterator[str]:
    """What one value may be or, if `listed`, what the items of a list may be."""
    plural, before = ("s", "list of ") if listed else ("", "")
    for form in forms_of(node):
        if "$ref" in form:
            yield "list of entries" if listed else "keys"
        elif form["type"] == "array":
            yield from _forms(form["items"], listed=True)
        elif "const" in form:
            yield f"{before}`{form['const']}`"
        elif "enum" in form:
            choices = ", ".join(f"`{choice}`" for choice in form["enum"])
            yield f"any of {choices}" if listed else f"one of {choices}"
        elif is_share(form):
            yield "share under 1" if "exclusiveMaximum" in bounds(form) else "share"
        elif form["type"] != "null":
            limits = bounds(form)
            if form["type"] == "integer" and "exclusiveMinimum" in limits:
                limits["minimum"] = limits.pop("exclusiveMinimum") + 1
            within = (f" {word} {limits[k]:,}" for k, word in BOUND_WORDS.items() if k in limits)
            yield f"{before}{NOUNS[form['type']]}{plural}{''.join(within)}"
