"""What the rules are told of a job. A cluster's node reads it from a file, and plans nothing."""

from collections.abc import Callable, Iterable
from functools import cache, partial
from pathlib import Path
from typing import Protocol

from pydantic import BaseModel

from transformerbench.results.files import LOGS

GROWTH = 2  # of memory and time, with each further try
MOST_MINUTES = 12 * 60  # a job that asks for more than its partition's limit would wait for ever


class Ticket(BaseModel):
    title: str
    command: list[str]
    inputs: list[str]
    priority: int
    threads: int
    gpus: int
    mem_mb: int
    minutes: int
    placement: dict[str, str | int]  # partition, account and the like, as Snakemake's resources


class Keyed(Protocol):
    """A rule's wildcards."""

    key: str


def ticket_path(key: str) -> Path:
    return LOGS / "tickets" / f"{key}.ticket"


def stored_ticket(key: str) -> Ticket:
    return Ticket.model_validate_json(ticket_path(key).read_bytes())


class Tickets:
    """Each method answers one directive of a rule. `placing` names all keys of any placement."""

    def __init__(self, find: Callable[[str], Ticket], placing: Iterable[str] = ()) -> None:
        self.of = cache(find)
        self.placement = {name: partial(self._placed, name) for name in placing}

    def title(self, wildcards: Keyed) -> str:
        return self.of(wildcards.key).title

    def command(self, wildcards: Keyed) -> list[str]:
        return self.of(wildcards.key).command

    def inputs(self, wildcards: Keyed) -> list[str]:
        return self.of(wildcards.key).inputs

    def priority(self, wildcards: Keyed) -> int:
        return self.of(wildcards.key).priority

    def threads(self, wildcards: Keyed) -> int:
        return self.of(wildcards.key).threads

    def gpus(self, wildcards: Keyed) -> int:
        return self.of(wildcards.key).gpus

    def mem_mb(self, wildcards: Keyed, attempt: int) -> int:
        return int(self.of(wildcards.key).mem_mb * GROWTH ** (attempt - 1))

    def minutes(self, wildcards: Keyed, attempt: int) -> int:
        first = self.of(wildcards.key).minutes  # over the limit only if the study says so
        return int(min(first * GROWTH ** (attempt - 1), max(first, MOST_MINUTES)))

    def _placed(self, name: str, wildcards: Keyed) -> str | int | None:
        return self.of(wildcards.key).placement.get(name)
