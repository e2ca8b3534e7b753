"""The study's keys as pydantic's JSON schema has them, and what that schema does not know."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

Node = dict[str, Any]  # of a JSON schema

# The words that a key's validator reads as `None`. The first is how that default is written.
WORDS = {
    "max_rows": ("all",),
    "max_lengths": ("all",),
    "lora_ranks": ("full", "none"),
    "repeats": ("auto",),
    "requests": ("auto",),
}
# The keys whose entries may be just a name or a path.
NAMED = ("models", "datasets", "validation", "test", "traces", "machines", "gpus")
# Pydantic leaves a bound under its own name if it follows a validator.
BOUNDS = {"ge": "minimum", "gt": "exclusiveMinimum", "le": "maximum", "lt": "exclusiveMaximum"}


@dataclass
class Key:
    name: str
    node: Node
    required: bool
    model: Node | None  # the definition of its own keys, if it has any
    children: list["Key"]

    @property
    def words(self) -> tuple[str, ...]:
        """Those that it takes besides the values of its type."""
        can_be_none = any(form.get("type") == "null" for form in _leaves(self.node))
        return WORDS.get(self.name, ()) if can_be_none else ()

    def descendants(self) -> Iterator[tuple[str, "Key"]]:
        """Each with its path from here, such as `clean.stem`."""
        for child in self.children:
            yield child.name, child
            yield from ((f"{child.name}.{path}", key) for path, key in child.descendants())


def keys_of(model: Node, schema: Node) -> list[Key]:
    keys = []
    for name, node in model["properties"].items():
        references = (form["$ref"].rpartition("/")[2] for form in _leaves(node) if "$ref" in form)
        own = next((schema["$defs"][reference] for reference in references), None)
        children = keys_of(own, schema) if own else []
        keys.append(Key(name, node, name in model.get("required", ()), own, children))
    return keys


def forms_of(node: Node) -> list[Node]:
    return list(node.get("anyOf", [node]))


def _leaves(node: Node) -> Iterator[Node]:
    for form in forms_of(node):
        yield from _leaves(form["items"]) if "items" in form else [form]


def bounds(form: Node) -> Node:
    """Under JSON Schema's names."""
    named = {BOUNDS.get(name, name): value for name, value in form.items()}
    return {name: value for name, value in named.items() if name in BOUNDS.values()}


def is_share(form: Node) -> bool:
    """A `Share`, which may also be written as a percentage."""
    return (form.get("ge"), form.get("le")) == (0, 1)
