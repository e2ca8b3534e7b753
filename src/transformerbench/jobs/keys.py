"""A digest of the code that a script can reach, blind to comments, layout and messages.

A message is text that is only shown to people:

- the arguments of an exception, of `print`, of an assertion, and of a progress report;
- text that is given to a name in `MESSAGE_NAMES`, such as an outcome's `reason`;
- text that is given to a name, or returned or yielded by a function, whose type is `Message`.

Where a result stores a message, the values that it shows are still part of the digest.

A module reaches a file that is not Python by naming it, as in "transformerbench/kernels/c/*.h".
"""

import ast
import hashlib
import json
import platform
import re
import sys
from collections import defaultdict
from collections.abc import Iterable
from functools import cache
from importlib import metadata
from pathlib import Path
from typing import NamedTuple

from transformerbench.errors import UserError
from transformerbench.storage.files import PACKAGE, RESULTS, digest, read_mapping, write_text

READERS = ("babel", "chardet", "clevercsv", "numpy", "pandas", "pyarrow", "python-calamine")
REMEMBERED = RESULTS / ".syntax"

STORED_ERRORS = {"UnsupportedModelError", "WrongOutputError"}  # their text becomes a `reason`
MESSAGE_NAMES = {"reason", "why", "message", "hint", "advice"}
# These list jobs, open files, show progress and say what to install. They change no result.
PLUMBING = {
    *(PACKAGE / f"jobs/{name}.py" for name in ("keys", "manifest", "integrity")),
    *(PACKAGE / f"{name}.py" for name in ("storage/migrations", "storage/progress", "system")),
}
_used: dict[str, list[str]] = {}


class Parsed(NamedTuple):
    syntax: str  # a digest, without docstrings and messages
    messages: str  # a digest of those that a result may hold; errors and progress are in neither
    imports: frozenset[Path]


def code_digest(entry: Path, with_messages: bool = False, modules: Iterable[str] = ()) -> str:
    """`with_messages` is for the jobs that write the report, whose result is its wording."""
    paths = reachable(entry, modules)
    if with_messages:
        return digest(sorted(m.syntax + m.messages for m in map(_parsed, paths)))
    return digest(sorted(_parsed(path).syntax for path in paths - PLUMBING))


def reachable(entry: Path, modules: Iterable[str] = ()) -> set[Path]:
    """`entry`, `modules`, and every module of this package that they import, however far."""
    waiting = [entry, *(path for module in modules for path in _files(module))]
    found = set(waiting)
    while waiting:
        for path in _parsed(waiting.pop()).imports - found:
            found.add(path)
            waiting.append(path)
    return found


def library_versions(names: Iterable[str]) -> dict[str, str]:
    python = ".".join(platform.python_version_tuple()[:2])
    return {"python": python, **{name: _version(name) for name in sorted(names)}}


@cache
def _version(name: str) -> str:
    try:
        return metadata.version(name)
    except metadata.PackageNotFoundError:
        raise UserError(f"{name} is not installed. Install transformerbench again.") from None


@cache
def _parsed(path: Path) -> Parsed:
    source = path.read_bytes()
    if path.suffix != ".py":
        text = re.sub(rb"//.*", b"", source) if path.suffix in (".c", ".h") else source
        lines = [line.strip().hex() for line in text.splitlines() if line.strip()]
        return Parsed(digest(lines), "", frozenset())
    key = hashlib.sha256(_parser() + source).hexdigest()
    syntax, messages, *names = _used[key] = _remembered().get(key) or _parse(source, path)
    return Parsed(syntax, messages, frozenset(file for name in names for file in _files(name)))


@cache
def _parser() -> bytes:
    return hashlib.sha256(Path(__file__).read_bytes() + sys.version.encode()).digest()


@cache
def _remembered() -> dict[str, list[str]]:
    return read_mapping(REMEMBERED)


def remember_syntax() -> None:
    """By content, so it cannot go stale. Parsing everything again would double a run's start."""
    if _used.keys() - _remembered().keys():
        write_text(REMEMBERED, json.dumps(_used))


def _parse(source: bytes, path: Path) -> list[str]:
    tree, messages = without_messages(ast.parse(source, path))
    names = []
    for node in ast.walk(tree):
        match node:
            case ast.Import():
                names += [alias.name for alias in node.names]
            case ast.ImportFrom():
                names += [f"{node.module}.{alias.name}" for alias in node.names]
            case ast.Constant(value=str(text)):
                names.append(text)  # a worker's module is named in a string
    own = {name for name in names if name.startswith(PACKAGE.name)}
    return [digest(ast.dump(tree)), digest(messages), *own]


def without_messages(tree: ast.Module) -> tuple[ast.Module, list[str]]:
    """The tree without docstrings and messages, and those messages that a result may hold."""
    kept: list[str] = []
    for node in ast.walk(tree):
        match node:
            case ast.Module() | ast.ClassDef() | ast.FunctionDef() if ast.get_docstring(node):
                del node.body[0]
            case ast.Assert():
                node.msg = None
            case ast.Call() if _name(node.func) in STORED_ERRORS:
                node.args = [_blanked(each, []) for each in node.args]
            case ast.Call() if _name(node.func) == "print" or _name(node.func).endswith("Error"):
                node.args = []
            case ast.Call(func=ast.Attribute(attr="report" | "tick" | "wait"), args=[_, _]):
                del node.args[1]
            case ast.keyword() if node.arg in MESSAGE_NAMES:
                node.value = _blanked(node.value, kept)
            case ast.Assign(targets=[ast.Tuple(elts=names)], value=ast.Tuple(elts=values)):
                for place, name in enumerate(names[: len(values)]):
                    if _name(name) in MESSAGE_NAMES:
                        values[place] = _blanked(values[place], kept)
            case ast.Assign(targets=[name]) if _name(name) in MESSAGE_NAMES:
                node.value = _blanked(node.value, kept)
            case ast.AnnAssign(value=ast.expr() as value) if _is_message(node.annotation):
                node.value = _blanked(value, kept)
        if isinstance(node, ast.FunctionDef) and node.returns and _is_message(node.returns):
            for inner in ast.walk(node):
                if isinstance(inner, ast.Return | ast.Yield) and inner.value:
                    inner.value = _blanked(inner.value, kept)
    return tree, kept


def _name(node: ast.expr) -> str:
    return str(getattr(node, "id", None) or getattr(node, "attr", ""))


def _is_message(annotation: ast.expr) -> bool:
    return any(isinstance(node, ast.Name) and node.id == "Message" for node in ast.walk(annotation))


def _blanked(value: ast.expr, kept: list[str]) -> ast.expr:
    """Without its text. Conditions and the values that it shows stay, as does being empty."""
    match value:
        case ast.JoinedStr() | ast.Constant(value=str()) if getattr(value, "value", None) != "":
            kept.append(ast.dump(value))
            parts = getattr(value, "values", [])
            shown = [part.value for part in parts if isinstance(part, ast.FormattedValue)]
            return ast.Tuple(
                sorted((_blanked(each, []) for each in shown), key=ast.dump), ast.Load()
            )
        case ast.IfExp():
            value.body, value.orelse = _blanked(value.body, kept), _blanked(value.orelse, kept)
        case ast.BinOp(op=ast.Add()):
            value.left, value.right = _blanked(value.left, kept), _blanked(value.right, kept)
        case ast.BoolOp():
            value.values = [_blanked(each, kept) for each in value.values]
    return value


@cache
def _files(dotted: str) -> list[Path]:
    """The files that importing `dotted` runs, or that match it if it is a path."""
    if dotted.startswith(f"{PACKAGE.name}/"):
        return [path for path in PACKAGE.parent.glob(dotted) if path.is_file()]
    parts = dotted.split(".")
    names = (tuple(parts[:depth]) for depth in range(1, len(parts) + 1))
    return [path for name in names for path in _modules().get(name, [])]


@cache
def _modules() -> dict[tuple[str, ...], list[Path]]:
    found = defaultdict(list)
    for path in PACKAGE.rglob("*.py"):
        parts = path.relative_to(PACKAGE.parent).with_suffix("").parts
        found[parts[:-1] if parts[-1] == "__init__" else parts].append(path)
    return found
