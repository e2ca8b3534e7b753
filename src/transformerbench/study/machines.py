"""The `machines` of a study: the kinds of a cluster's nodes that it is measured on."""

import re
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, NonNegativeFloat, PositiveInt, field_validator, model_validator

from transformerbench.study.settings import Choices, Settings, Text

Devices = Choices[Literal["auto", "cpu", "cuda", "mps"]]


def checked_gpu_model(model: str) -> str:
    """Slurm allows more in a GPU's type than Snakemake's executor passes on."""
    if not re.fullmatch(r"[A-Za-z0-9_.]+", model):
        raise ValueError(
            f"Snakemake's Slurm executor refuses {model!r}: it takes only letters, digits, dots "
            "and underscores. Leave `gpu_model` out, and select those nodes by their partition or "
            'by a `constraint`. `sinfo -o "%P %G %f"` lists both.'
        )
    return model


class Resources(Settings):
    """Under the names of Snakemake's Slurm executor."""

    slurm_partition: Text | None = None
    slurm_account: Text | None = None
    gpu_model: Annotated[Text, AfterValidator(checked_gpu_model)] | None = None
    constraint: Text | None = None
    qos: Text | None = None
    slurm_extra: Text | None = None
    mem_mb: PositiveInt | None = None  # of a first try, in place of the estimate
    runtime: PositiveInt | None = None  # likewise, in minutes


class MachineSettings(Settings):
    name: Text
    device: Devices | None = None
    threads: PositiveInt | None = None
    price_per_hour: NonNegativeFloat | None = None
    resources: Resources | None = None

    @model_validator(mode="before")
    @classmethod
    def _named(cls, given: Any) -> Any:
        return given if isinstance(given, dict) else {"name": given}

    @field_validator("name")
    @classmethod
    def _suits_a_folder(cls, name: str) -> str:
        if not re.fullmatch(r"[A-Za-z0-9][A-Za-z0-9._-]{0,39}", name):
            raise ValueError(
                f"{name!r} names a folder and Slurm's logs, so it takes up to 40 letters, digits, "
                "dots, hyphens and underscores, and starts with a letter or digit."
            )
        return name
