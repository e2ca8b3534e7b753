"""What a worker process needs to know to load a job's model and rows."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path

from transformerbench.checkpoints.recipe import NO_RECIPE, Recipe, read_recipe
from transformerbench.data.examples import Text, texts_at
from transformerbench.data.tokens import Row, Tokens, sampled
from transformerbench.errors import Message
from transformerbench.jobs.spec import Spec, Target
from transformerbench.measure.exclusive import claim
from transformerbench.storage.progress import Progress


@dataclass(frozen=True)
class WorkerContext:
    target: Target
    folder: Path
    random_weights: bool
    tokens: Path | None
    remote_code: bool = False
    other_gpu_processes: int | None = None
    examples: Path | None = None
    follows_recipe: bool = False
    prompt: str = ""

    @property
    def weights(self) -> tuple[Path, bool, int, str]:
        """The arguments with which every loader begins: the checkpoint, the seed and the device."""
        return self.folder, self.random_weights, self.target.seed, self.target.device

    def sample(self, max_rows: int | None) -> list[Row]:
        return self.stored_tokens().sample(max_rows, self.target.seed)

    def sample_texts(self, max_rows: int | None) -> list[Text]:
        """Those of `sample`."""
        assert self.examples
        count = len(self.stored_tokens().lengths)
        return texts_at(self.examples, sampled(count, max_rows, self.target.seed))

    def recipe(self) -> Recipe:
        return (
            read_recipe(self.folder).with_prompt(self.prompt) if self.follows_recipe else NO_RECIPE
        )

    def stored_tokens(self) -> Tokens:
        assert self.tokens
        return Tokens.load(self.tokens)

    def with_threads(self, threads: int) -> "WorkerContext":
        return replace(self, target=self.target.model_copy(update={"threads": max(1, threads)}))


def too_few_devices(target: Target, processes: int) -> Message | None:
    if target.device == "mps":
        return "torch cannot train in a group of processes on MPS"
    if target.device == "cuda" and processes > target.gpus:
        return f"each process needs a GPU, and the machine has {target.gpus}"
    return None


def fetched_context(spec: Spec, progress: Progress) -> WorkerContext:
    """Download what is missing."""
    assert spec.model and spec.target
    progress.wait(0, "fetching the model")
    return WorkerContext(
        spec.target,
        spec.model.fetch(weights=True),
        spec.model.random_weights,
        spec.inputs.get("tokens"),
        spec.model.remote_code,
        examples=spec.inputs.get("examples"),
        follows_recipe=spec.model.follows_recipe,
        prompt=spec.model.prompt,
    )


@contextmanager
def worker_context(spec: Spec, progress: Progress) -> Iterator[WorkerContext]:
    """Download what is missing, and take the device."""
    context = fetched_context(spec, progress)
    target = context.target
    with claim(target.device, target.threads, progress, target.gpus) as others:
        yield replace(context, other_gpu_processes=others)
