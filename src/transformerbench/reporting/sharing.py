"""Keeping paths outside the study out of the report and summary.json, which get passed on.

A model's folder is named by a link in results/, so that the report's code still runs.
"""

import os
import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from copy import copy as shallow_copy
from dataclasses import is_dataclass
from pathlib import Path
from typing import Any, TypeVar

from pydantic import BaseModel

from transformerbench.data.fetching import is_address
from transformerbench.pipeline.files import LINKS, folder_name
from transformerbench.pipeline.manifest import Manifest
from transformerbench.pipeline.summary import Aggregated, ResultTable

Value = TypeVar("Value")

START = r"(?<![^\s'\"`(\[=])"  # of a path within a sentence or a line of code
PART = r"/[^\s/'\"`,;:()\[\]]+"
ANY_PATH = rf"(?:~\w*|\.\.)(?:{PART})+|(?:{PART}){{2,}}"
USERS_WORDS = ("text", "word", "label", "predicted")  # columns that only look like paths


def _is_outside(path: str) -> bool:
    return path.startswith(("/", "~")) or ".." in Path(path).parts


def _within_study(path: str) -> str | None:
    whole = Path(os.path.abspath(os.path.expanduser(path)))  # noqa: PTH100, PTH111
    return str(whole.relative_to(Path.cwd())) if whole.is_relative_to(Path.cwd()) else None


def _links(manifest: Manifest) -> dict[str, Path]:
    """By the source of each model that lies outside the study."""
    sources = [note.source for note in manifest.models if _is_outside(note.source)]
    links: dict[str, Path] = {}
    for source in (each for each in dict.fromkeys(sources) if not _within_study(each)):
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


def _named_files(manifest: Manifest) -> Iterator[str]:
    study = manifest.study
    for entry in (*study.get("datasets", []), *study.get("traces", [])):
        yield from (table.get("path", "") for table in (entry, entry.get("test") or {}))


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
        return _within_study(path) or Path(path).name

    return lambda text: paths.sub(shown, text) if "/" in text else text


def without_paths(aggregated: Aggregated, value: Value) -> Value:
    """`value` is `aggregated`, or a part of it."""
    manifest = aggregated.manifest
    files = (path for path in _named_files(manifest) if _is_outside(path) and not is_address(path))
    names = {path: _within_study(path) or Path(path).name for path in files}
    if _is_outside(folder := manifest.study.get("data_folder", ".")):
        names[folder] = _within_study(folder) or "."
    for note in (note for note in manifest.models if _is_outside(note.source)):
        names[note.source] = _within_study(note.source) or str(_links(manifest)[note.source])
    table = aggregated.shared.get("labels")
    # A user's labels and names may look like paths.
    words = [str(row["label"]) for row in table.records()] if table else []
    words += [note.name for note in manifest.models if note.name != note.source]
    words += {entry.dataset for entry in manifest.entries if entry.dataset}
    return rewritten(value, path_hider(names, "\n".join(words)))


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
