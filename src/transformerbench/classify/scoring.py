"""The `score` job's settings and record: one fold's predictions under each inference setting."""

from pathlib import Path
from typing import Any

from pydantic import BaseModel

from transformerbench.classify.evaluation import Fold
from transformerbench.storage.records import Outcome


class ServingSetting(BaseModel):
    engine: str
    dtype: str
    attention: str = "sdpa"
    max_length: int | None = None


class ScoringJob(BaseModel):
    method: str = ""
    model: str = ""  # its name in the screen
    metric: str = ""
    servings: list[ServingSetting]
    force_dtypes: bool = False
    automatic_dtypes: bool = False  # the study did not ask for those that cannot run
    tools: dict[str, Any] = {}  # the versions of what its engines need


class Serving(Outcome, ServingSetting):
    predicted: list[Any] = []


class Served(Outcome):
    classes: list[str] = []
    fold: Fold | None = None  # with its predictions as it was trained
    # If the fold had a job of its own: its record, and the settings that it was left to choose.
    fold_record: Path | None = None
    chosen: dict[str, Any] = {}
    servings: list[Serving] = []
