"""The study's JSON Schema for editors. It is looser than pydantic's, as the validators are."""

import json
from collections.abc import Mapping
from copy import deepcopy

from generate.keys import BOUNDS, NAMED, Key, Node, bounds, forms_of, is_share, keys_of

HEAD = {
    "$schema": "https://json-schema.org/draft/2020-12/schema",
    "title": "A transformerbench study",
}


def editor_schema(strict: Node, descriptions: Mapping[str, str]) -> str:
    """`descriptions` are by each key's full path."""
    schema = deepcopy(strict)
    _rewrite(schema, keys_of(schema, schema), descriptions)
    return json.dumps(HEAD | schema, indent=1) + "\n"


def _rewrite(model: Node, keys: list[Key], descriptions: Mapping[str, str], path: str = "") -> None:
    """Keys that share a model, such as both `gpus`, get the descriptions of the last one."""
    model.pop("title", None)
    for key in keys:
        description = {"description": descriptions[path + key.name]}
        model["properties"][key.name] = description | _loose(key.node, key.words)
        if key.model:
            _rewrite(key.model, key.children, descriptions, f"{path}{key.name}.")
            if key.name in NAMED:
                key.model["type"] = ["object", "string"]


def _loose(node: Node, words: tuple[str, ...]) -> Node:
    """One value may stand for a list of one, and a number for a name."""
    default = {"default": node["default"]} if node.get("default") is not None else {}
    forms: list[Node] = []
    for given in forms_of(node):
        form = {k: v for k, v in given.items() if k not in ("title", "default", *BOUNDS)}
        form |= bounds(given)
        if form.get("type") == "array":
            item = _loose(form["items"], words)
            forms += [form | {"items": item}, item] + [{"type": "null"}] * ("minItems" not in form)
        elif form.get("type") == "string" and "enum" not in form and "const" not in form:
            forms.append(form | {"type": ["string", "number", "boolean"]})
        else:
            forms.append(form)
        if is_share(given):
            forms.append({"type": "string", "pattern": "%$"})
    if words:
        forms.append({"enum": list(words)})
    forms = [form for place, form in enumerate(forms) if form not in forms[:place]]
    return ({"anyOf": forms} if forms[1:] else forms[0]) | default
