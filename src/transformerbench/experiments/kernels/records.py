"""The raw samples of the jobs on hand-written kernels."""

from itertools import product

from transformerbench.experiments.kernels.config import FeedforwardSettings, Gpt2Settings
from transformerbench.kernels.building import VERSIONS, Gpt2Shape
from transformerbench.measure.benchmark import Measured
from transformerbench.storage.records import Outcome

IMPLEMENTATIONS = {
    "cpu": ("c_plain", "c_tiled", "pytorch"),
    "cuda": ("cuda_plain", "cuda_tiled", "pytorch", "pytorch_graph"),
}


class Built(Outcome):
    compiler: str | None = None
    flags: list[str] = []


class Pass(Outcome):
    """One version on one length of prompt."""

    version: str
    tokens: int
    relative_error: float | None = None  # of the logits after the prompt and after each new token
    same_tokens: float | None = None  # the share of its choices that Transformers would make too
    perplexity: float | None = None  # these three are for int8 only
    plain_perplexity: float | None = None
    perplexity_tokens: int | None = None
    function_seconds: dict[str, float] = {}  # of a pass that is not among the timed ones
    top_down: dict[str, float] = {}  # shares of the processor's slots
    seconds: list[list[float]] = []  # by process, then by round
    token_seconds: list[list[float]] = []  # likewise, for each decoded token


def passes(settings: Gpt2Settings) -> list[Pass]:
    ordered = [version for version in (*VERSIONS, "pytorch") if version in settings.versions]
    return [Pass(version=version, tokens=n) for n, version in product(settings.tokens, ordered)]


class Gpt2Kernels(Measured):
    passes: list[Pass]
    shape: Gpt2Shape | None = None
    built: Built = Built()
    no_counters: str | None = None  # why there is no top-down split


class KernelCase(Outcome):
    """One implementation of a network or, with a `size`, of SAXPY."""

    implementation: str
    width: int | None = None
    depth: int | None = None
    batch_size: int | None = None
    size: int | None = None
    relative_error: float | None = None
    kernel_seconds: float | None = None  # on the GPU's own clock, without the gaps between them
    seconds: list[list[float]] = []  # of a call on data that is on the device; by process and round
    seconds_with_transfers: list[list[float]] = []

    @property
    def problem(self) -> tuple[int | None, ...]:
        return self.width, self.depth, self.batch_size, self.size


def kernel_cases(settings: FeedforwardSettings, device: str) -> list[KernelCase]:
    names = IMPLEMENTATIONS[device]
    grid = product(settings.depths, settings.batch_sizes, sorted(settings.widths), names)
    networks = [
        KernelCase(implementation=name, width=width, depth=depth, batch_size=rows)
        for depth, rows, width, name in grid
    ]
    sizes = product(sorted(settings.saxpy_sizes), names)
    return networks + [KernelCase(implementation=name, size=size) for size, name in sizes]


class Feedforward(Measured):
    laps: list[KernelCase]  # the cases, under the name that stored records have
