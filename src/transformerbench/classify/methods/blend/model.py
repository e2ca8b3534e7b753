"""Training a blend's members on all rows, and running them together."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

import numpy as np

from transformerbench.checkpoints.recipe import Recipe
from transformerbench.classify.blending import Weights
from transformerbench.classify.evaluation import Blend
from transformerbench.classify.heads import ChunkedModel, HeadModel, Tick
from transformerbench.classify.method import Method, Model, ModelFolder, Refitted, Refitting
from transformerbench.classify.sample import Sample
from transformerbench.data.examples import Text
from transformerbench.errors import UserError
from transformerbench.storage.files import folder_name
from transformerbench.tasks.solvers import Array
from transformerbench.tasks.task import Task

FILE = "blend.json"

Methods = Mapping[str, Method]


def _weights(blend: Blend) -> Weights:
    return Weights(np.array([member.weight for member in blend.members]), np.array(blend.bias))


def _places(blend: Blend, folder: Path, known: Methods) -> list[tuple[Method, Path]]:
    if unknown := [member.method for member in blend.members if member.method not in known]:
        raise UserError(
            f"{folder / FILE} names the method {unknown[0]!r}, which is unknown here. Upgrade "
            "transformerbench."
        )
    methods = [known[member.method] for member in blend.members]
    names = (m.place_in_blend(own.model) for m, own in zip(methods, blend.members, strict=True))
    return [(m, folder / folder_name(name)) for m, name in zip(methods, names, strict=True)]


def refit(job: Refitting, folder: Path, known: Methods) -> Refitted:
    """The members learn from the validation file only if all of them can."""
    blend = job.blend
    assert blend
    folder.mkdir()
    (folder / FILE).write_text(blend.model_dump_json(indent=2) + "\n", "utf-8")
    places = _places(blend, folder, known)
    learns = all(method.learns_from_sample for method, _ in places)
    shared, found = job if learns else replace(job, sample=Sample()), list[Refitted]()
    for member, (method, own) in zip(blend.members, places, strict=True):
        precision = None if member.exact else job.precision
        found.append(method.refit(replace(shared, model=member.model, precision=precision), own))
        shared = replace(shared, quick_rows=found[0].rows)
    validated = [each.validated for each in found if each.validated is not None]
    return Refitted(
        found[0].rows,
        blend.thresholds,
        _weights(blend).outputs(job.corpus.task, validated) if validated else None,
        found[0].vectors if learns or not job.sample.texts else None,
    )


def members_in(
    folder: ModelFolder, known: Methods
) -> tuple[Blend, list[tuple[Method, ModelFolder]]]:
    """Those that share an encoder open it once."""
    blend, opened = Blend.model_validate_json((folder.path / FILE).read_bytes()), {}

    def open_once(own: ModelFolder, task: str, recipe: Recipe) -> Model:
        assert folder.open_transformer
        if own.path not in opened:
            opened[own.path] = folder.open_transformer(own, task, recipe)
        return opened[own.path]

    places = zip(blend.members, _places(blend, folder.path, known), strict=True)
    return blend, [
        (method, replace(folder, path=path, open_transformer=open_once, exact=member.exact))
        for member, (method, path) in places
    ]


def load(folder: ModelFolder, known: Methods) -> Model:
    blend, members = members_in(folder, known)
    assert folder.task
    return BlendModel(folder.task, _weights(blend), [method.load(own) for method, own in members])


class BlendModel(ChunkedModel):
    def __init__(self, task: Task, weights: Weights, members: list[Model]) -> None:
        self._task, self._weights, self._members = task, weights, members
        self.engine_name, self.batch_size = members[0].engine_name, members[0].batch_size
        self.width = len(weights.bias)

    def with_vectors(
        self, texts: list[Text], tick: Tick, prompt_name: str | None = None
    ) -> tuple[Array, Array | None]:
        outputs, vectors, features = [], None, dict[int, Array]()
        for place, member in enumerate(self._members):
            own_tick = float if place else tick
            if not isinstance(member, HeadModel):
                outputs.append(member(texts, None, own_tick))
                continue
            if (key := id(member.encoder)) not in features:
                features[key] = member.features(texts, own_tick, prompt_name)
            outputs.append(member.head(features[key]))
            vectors = vectors if place else member.vectors(features[key])
        return self._weights.outputs(self._task, outputs), vectors
