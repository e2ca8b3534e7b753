"""A YAML file with the sentences that the types cannot give."""

from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

import yaml
from pydantic import BaseModel, TypeAdapter, ValidationError


class GlossaryError(Exception):
    pass


class Meaning(BaseModel, extra="forbid"):
    meaning: str
    default: str | None = None  # in words, for a key whose type leaves it empty


class Heading(BaseModel, extra="forbid"):
    about: str = ""
    meanings: dict[str, str | Meaning | None] = {}  # by one name, or several between commas


@dataclass
class Entry:
    """The names that share a meaning, and so a row of the page."""

    heading: str  # under which the glossary has it
    names: list[str]
    meaning: str
    default: str | None


class Glossary:
    """It notes what is asked of it, so that `check` can report every gap and leftover at once."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self.problems: list[str] = []
        given = yaml.safe_load(path.read_text(encoding="utf-8"))
        try:
            self._headings = TypeAdapter(dict[str, Heading]).validate_python(given)
        except ValidationError as error:
            raise GlossaryError(f"{path}: {error}") from None
        self._entries: dict[tuple[str, str], Entry] = {}  # by heading and name
        for heading, content in self._headings.items():
            for names, meaning in content.meanings.items():
                self._add(heading, [name.strip() for name in names.split(",")], meaning)
        self._unused = dict.fromkeys(self._entries)
        self._unused_abouts = [name for name, each in self._headings.items() if each.about]

    def _add(self, heading: str, names: list[str], given: str | Meaning | None) -> None:
        given = given if isinstance(given, Meaning) else Meaning(meaning=given or "")
        if not given.meaning:
            return
        entry = Entry(heading, names, given.meaning, given.default)
        for name in names:
            if self._entries.setdefault((heading, name), entry) is not entry:
                self.problems.append(f"{heading}: `{name}` has two meanings. Delete one.")

    def about(self, heading: str) -> str:
        if not (about := self._headings.get(heading, Heading()).about):
            self.problems.append(f"{heading}: it has no introduction. Add one as `about`.")
        self._unused_abouts = [other for other in self._unused_abouts if other != heading]
        return about

    def entries(self, names: Iterable[str], heading: str, *fallbacks: str) -> list[Entry]:
        """In the order of their first names. Each name takes the first heading that has it."""
        found: dict[str, Entry] = {}
        for name in names:
            places = ((each, name) for each in (heading, *fallbacks))
            if place := next((place for place in places if place in self._entries), None):
                found[name] = self._entries[place]
                self._unused.pop(place, None)
            else:
                self.problems.append(f"{heading}: `{name}` has no meaning. Add one.")
        rows: list[Entry] = []
        for entry in found.values():
            # As the glossary orders them, since a sentence may go through its names in turn.
            own = [name for name in entry.names if found.get(name) is entry]
            if (row := Entry(entry.heading, own, entry.meaning, entry.default)) not in rows:
                rows.append(row)
        return rows

    def check(self) -> None:
        stale = [f"{heading}: there is no such heading" for heading in self._unused_abouts]
        stale += [
            f"{heading}: nothing takes the meaning of `{name}`" for heading, name in self._unused
        ]
        if problems := self.problems + [f"{each}. Rename or delete it." for each in stale]:
            raise GlossaryError("\n  ".join([f"{self._path} does not match the types:", *problems]))
