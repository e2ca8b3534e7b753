"""The settings of its jobs. It has no section, and runs wherever another trains classifiers."""

from pydantic import BaseModel

from transformerbench.study.settings import Splitting


class EvaluatingJob(Splitting):
    metric: str
    seed: int


class BlendJob(BaseModel):
    metric: str
    machine: str
    device: str
    outputs: int  # of a row
