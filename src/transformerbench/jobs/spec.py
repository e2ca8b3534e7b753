"""All that a job depends on. Its key, and so its output's path, is the digest of this."""

from pathlib import Path
from typing import Any

from pydantic import BaseModel

from transformerbench.checkpoints.source import ModelPin
from transformerbench.storage.files import CURRENT, digest

ALL_RECORDS = "all"  # as `waits`: each record of the study that exists


class Target(BaseModel):
    """Where and how a measurement runs."""

    machine: str
    device: str
    threads: int
    seed: int
    gpus: int = 1  # that the job holds, if its device is cuda
    named: bool = False  # the study names the machine, so its hardware is not known beforehand


class _Choosing(BaseModel):
    models: dict[str, ModelPin] = {}


class Spec(BaseModel):
    step: str
    area: Path  # the folder that holds this step's folder
    settings: dict[str, Any] = {}
    modules: tuple[str, ...] = ()  # its step's
    code: str
    libraries: dict[str, str]
    inputs: dict[str, Path] = {}  # other jobs' outputs, whose paths hold their keys
    # For inputs that are examples or tokens: what they hold, whichever code wrote them.
    contents: dict[str, str] = {}
    # A digest of further records that it reads. They would not fit in a command, so the manifest
    # lists them.
    waits: str | None = None
    outputs: list[Path] = []  # files that it writes elsewhere than beside its record
    model: ModelPin | None = None
    target: Target | None = None
    source: Path | None = None  # a user's file; the digest of its content is in `settings`
    must_work: bool = False  # the lightest job of a sweep: without its numbers, the model fails

    @property
    def key(self) -> str:
        """Where the user's files lie is left out: moving them changes no result."""
        left_out: Any = {
            "source": True,
            "must_work": True,
            "model": {"folder": True, "modules": True, "base": {"folder", "modules"}},
            "inputs": set(self.contents),
        }
        if self.model and self.model.finalist:  # the key is the same before and after the look-up
            left_out["model"] = set(ModelPin.model_fields) - {"finalist"}
        return digest(self.model_dump(mode="json", exclude=left_out))

    @property
    def candidates(self) -> dict[str, ModelPin]:
        """The models that a job chooses among, by name."""
        return _Choosing.model_validate(self.settings).models

    @property
    def is_report(self) -> bool:
        """Whether it writes the tables or the report, which is always done on this host."""
        return self.area == CURRENT

    @property
    def record(self) -> Path:
        return self.area / self.step / f"{self.key}.json"
