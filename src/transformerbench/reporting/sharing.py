"""Keeping paths outside the study out of the report and summary.json, which get passed on.

A model's folder is named by a link in results/, so that the report's code still runs.
"""

import os
import re
import shlex
from collections.abc import Callable, Iterator
from contextlib import suppress
from copy import copy as shallow_copy
from copy import deepcopy
from dataclasses import is_dataclass
from pathlib import Path
from typing import Any, TypeVar

from pydantic import BaseModel

from transformerbench.data.fetching import is_address
from transformerbench.data.reading import OTHER_FILES
from transformerbench.jobs.manifest import Manifest
from transformerbench.pipeline.summary import Aggregated, ResultTable
from transformerbench.storage.files import LINKS, folder_name

Value = TypeVar("Value")

START = r"(?:(?<=file://)|(?<![\w.~/)\]%*-]))"  # of a path within a sentence or a line of code
PART = r"/[^\s/'\"`,;:()\[\]<>]+"
QUOTED = r"(?<=')(?:~|\.\.)?(?:/[^/'\n]+){2,}(?=')|(?<=\")(?:~|\.\.)?(?:/[^/\"\n]+){2,}(?=\")"
ANY_PATH = rf"{QUOTED}|(?:~\w*|\.\.)(?:{PART})+|(?:{PART}){{2,}}"
USERS_WORDS = ("text", "word", "label", "predicted")  # columns that only look like paths


def _is_outside(path: str) -> bool:
    return path.startswith(("/", "~")) or ".." in Path(path).parts


def _within_study(path: str) -> str | None:
    whole = Path(os.path.abspath(os.path.expanduser(path)))  # noqa: PTH100, PTH111
    return str(whole.relative_to(Path.cwd())) if whole.is_relative_to(Path.cwd()) else None


def _links(manifest: Manifest) -> dict[str, Path]:
    """By the source of each model that lies outside the study."""
    links: dict[str, Path] = {}
    for source in dict.fromkeys(note.source for note in manifest.models):
        if not _is_outside(source) or _within_study(source):
            continue
        # Only characters that need no quotes, wherever the source had none.
        name = re.sub(r"[^\w.-]", "_", folder_name(Path(source).name or "model"))
        taken = LINKS / name in links.values()
        links[source] = LINKS / (f"{name}-{len(links) + 1}" if taken else name)
    return links


def link_models(manifest: Manifest) -> None:
    for source, link in _links(manifest).items():
        target = os.path.realpath(os.path.expanduser(source))  # noqa: PTH111
        with suppress(OSError):  # some file systems have no links
            link.parent.mkdir(exist_ok=True)
            if link.is_symlink():
                link.unlink()
            link.symlink_to(target)


def _without_files(study: dict[str, Any]) -> tuple[dict[str, Any], list[str]]:
    """The study with its files elsewhere as if they lay beside it, and where they really are."""
    study, paths = deepcopy(study), []
    folder = study.get("data_folder", ".")
    if _is_outside(folder):
        del study["data_folder"]
    datasets = study.get("datasets", [])
    tables = [
        (folder, each) for d in datasets for each in (d, *(d.get(k) or {} for k in OTHER_FILES))
    ]
    for within, table in (*tables, *((".", trace) for trace in study.get("traces", []))):
        if (path := table.get("path")) and not is_address(path):
            whole = path if path.startswith("~") else str(Path(within, path))
            if _is_outside(whole):
                paths += [whole, path] if _is_outside(path) else [whole]
                table["path"] = _short(whole)
    return study, paths


def _short(path: str) -> str:
    return _within_study(path) or Path(path).name


def _spellings(path: str, shown: str) -> dict[str, str]:
    """As it is typed and as it is resolved, in a sentence, a command and Python."""
    expanded = os.path.expanduser(path)  # noqa: PTH111
    forms = {path, os.path.abspath(expanded), os.path.realpath(expanded)}  # noqa: PTH100
    quoted = {shlex.quote(form): shlex.quote(shown) for form in forms}
    return quoted | {repr(form): repr(shown) for form in forms} | dict.fromkeys(forms, shown)


def short_names(folders: list[Path]) -> dict[str, str]:
    """For those outside the study: as few of their last parts as tell them apart."""
    for count in range(1, max(len(folder.parts) for folder in folders) + 2):
        ends = [str(Path(*folder.parts[-count:])) for folder in folders]
        if len(set(ends)) == len(ends):
            break
    return {str(f): end for f, end in zip(folders, ends, strict=True) if _is_outside(str(f))}


def path_hider(names: dict[str, str], words: str = "") -> Callable[[str], str]:
    """It puts `names` in place of paths. Any other keeps its last part, unless it is in `words`."""
    folders = [str(Path.cwd()), os.path.expanduser("~")]  # noqa: PTH111
    # These may hold spaces, at which any other path ends.
    starts = "|".join(re.escape(folder) for folder in folders if len(folder) > 1) or "(?!)"
    known = "|".join(map(re.escape, sorted(names, key=len, reverse=True))) or "(?!)"
    paths = re.compile(rf"{START}(?:(?:{known})(?![\w-]|\.\w)|(?:{starts})(?:{PART})+|{ANY_PATH})")

    def shown(found: re.Match[str]) -> str:
        if (path := found[0]) in names or path in words:
            return names.get(path, path)
        return _short(path)

    return lambda text: paths.sub(shown, text) if "/" in text else text


def _words(value: object) -> Iterator[str]:
    """Those of a dataset's entry, such as its name and its columns."""
    if isinstance(value, dict):
        value = [each for key, each in value.items() if key != "path"]
    if isinstance(value, list):
        for each in value:
            yield from _words(each)
    elif isinstance(value, str):
        yield value


def without_paths(aggregated: Aggregated) -> Aggregated:
    manifest, table = aggregated.manifest, aggregated.shared.get("labels")
    study, paths = _without_files(manifest.study)
    shown = {path: _short(path) for path in paths}
    links = _links(manifest)
    for source in (note.source for note in manifest.models if _is_outside(note.source)):
        shown[source] = _within_study(source) or str(links[source])
    names = {form: new for item in shown.items() for form, new in _spellings(*item).items()}
    # A user's labels, names and columns may look like paths.
    words = [str(row["label"]) for row in table.records()] if table else []
    words += [note.name for note in manifest.models if note.name != note.source]
    words += _words(study.get("datasets"))
    manifest = manifest.model_copy(update={"study": study})
    hide = path_hider(names, "\n".join(words))
    return rewritten(aggregated.model_copy(update={"manifest": manifest}), hide)


def rewritten(value: Value, change: Callable[[str], str]) -> Value:
    """A copy in which every string is changed, however deep it lies."""
    copy: Any = value
    if isinstance(value, str):
        copy = change(value)
    elif isinstance(value, ResultTable):
        kept = [column in USERS_WORDS for column in value.columns]
        rows = [
            [cell if own else rewritten(cell, change) for cell, own in zip(row, kept, strict=True)]
            for row in value.rows
        ]
        copy = value.model_copy(update={"rows": rows})
    elif isinstance(value, BaseModel):
        copy = value.model_copy(update={name: rewritten(field, change) for name, field in value})
    elif is_dataclass(value):
        copy = shallow_copy(value)
        vars(copy).update(rewritten(vars(value), change))
    elif isinstance(value, dict):
        copy = {rewritten(key, change): rewritten(each, change) for key, each in value.items()}
    elif isinstance(value, list):
        copy = [rewritten(each, change) for each in value]
    return copy  # type: ignore[no-any-return]
