"""The raw samples of a generation job."""

from itertools import product

from transformerbench.experiments.generation.config import GenerationSettings
from transformerbench.measure.benchmark import Measured
from transformerbench.storage.records import Outcome


class GenerationCell(Outcome):
    engine: str
    dtype: str
    prompt_tokens: int
    relative_error: float | None = None  # of the logits
    agreement: float | None = None  # the share of its tokens that the fp32 model would choose too
    weight_bytes: int | None = None  # that each token reads
    first_token_seconds: list[list[float]] = []  # by process, then by round
    token_seconds: list[list[float]] = []  # likewise, the mean of the tokens after the first


def trials(settings: GenerationSettings) -> list[GenerationCell]:
    cells = product(settings.engines, settings.dtypes, settings.prompt_tokens)
    return [GenerationCell(engine=name, dtype=dtype, prompt_tokens=n) for name, dtype, n in cells]


class Generation(Measured):
    trials: list[GenerationCell]
