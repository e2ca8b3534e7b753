"""The record that every job leaves: its result, and all that is needed to trust it."""

import json
from pathlib import Path
from typing import Any, Generic, Literal, TypeVar

from pydantic import BaseModel

from transformerbench.errors import DamagedFileError, UserError
from transformerbench.storage.files import beside_log, digest, write_text
from transformerbench.storage.migrations import FORMAT_VERSION, migrate

# NVML's counter advances about ten times a second, and even one second of it is noisy.
SHORTEST_GPU_WINDOW = 2.0
SHORTEST_CPU_WINDOW = 0.1
BUSY_NEIGHBOUR_CORES = 0.25  # other programs that keep more busy than this disturb a timing

Status = Literal["ok", "skipped", "out_of_memory", "failed"]
Result = TypeVar("Result", bound=BaseModel)
Stored = TypeVar("Stored", bound=BaseModel)


class TelemetrySample(BaseModel):
    """The whole host and its GPU at one moment. What could not be read is `None`."""

    seconds: float
    host_cpu_share: float | None = None  # since the reading before
    host_memory_mib: float
    cpu_energy_j: float | None = None  # of the processor packages, since the first reading
    gpu_busy_share: float | None = None
    gpu_memory_mib: float | None = None
    gpu_power_w: float | None = None
    gpu_energy_j: float | None = None  # the counter as it stands
    gpu_temperature_c: float | None = None
    gpu_clock_mhz: float | None = None
    gpu_memory_clock_mhz: float | None = None
    gpu_throttling: list[str] | None = None
    gpu_processes: int | None = None


class Outcome(BaseModel):
    """How a measurement ended and, unless it is `ok`, why."""

    status: Status = "ok"
    reason: str | None = None


def write_failure(record: Path, outcome: Outcome) -> None:
    write_text(beside_log(record, ".failure"), outcome.model_dump_json())


def read_failure(record: Path) -> Outcome | None:
    """Why the job that should have written `record` did not."""
    path = beside_log(record, ".failure")
    return Outcome.model_validate_json(path.read_bytes()) if path.exists() else None


class Machine(BaseModel):
    """Hardware only: the same hardware under another host name is the same machine."""

    cpu: str
    cpu_model_number: str
    architecture: str
    logical_cores: int
    memory_gib: int
    gpus: list[str]

    @property
    def gpu(self) -> str | None:
        return self.gpus[0] if self.gpus else None

    @property
    def name(self) -> str:
        chip = self.gpu or self.cpu
        words = "".join(c if c.isascii() and c.isalnum() else " " for c in chip).lower().split()
        words = [word for word in words if word not in ("r", "tm")]
        return "-".join([*words[:4], digest(self.model_dump())[:6]])


class Record(BaseModel, Generic[Result]):
    format_version: int = FORMAT_VERSION
    spec: dict[str, Any]  # settings, library versions, model revision and code digest
    machine: Machine
    system: str
    gpu_driver: str | None
    started: str
    seconds: float
    telemetry: list[TelemetrySample]
    # The SHA-256 of each file that the job read, and of each that it wrote besides this record.
    # Records of the first release have neither.
    reads: dict[str, str] = {}
    writes: dict[str, str] = {}  # by path from the record's folder
    provisional: str | None = None  # why the result might differ next time, so that it is not kept
    # The pins of models that could not be downloaded. It is kept only while they still cannot.
    unfetched: list[dict[str, Any]] = []
    result: Result


class Unread(BaseModel):
    """Stands for the result where only the rest of a record is wanted."""


def read_stored(path: Path, kind: type[Stored]) -> Stored:
    """Open any versioned file."""
    try:
        stored = json.loads(path.read_bytes())
        if stored["format_version"] > FORMAT_VERSION:
            raise UserError(f"{path} was written by a newer transformerbench. Upgrade to open it.")
        migrate(stored)
        return kind.model_validate(stored)
    except (ValueError, KeyError, TypeError) as error:
        raise DamagedFileError(
            f"{path} is damaged. Delete it, and the next run remakes it."
        ) from error


def read_record(path: Path, result: type[Result]) -> Record[Result]:
    return read_stored(path, Record[result])  # type: ignore[valid-type]
