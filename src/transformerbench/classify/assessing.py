"""Running a classifier together with what tells how familiar each text is."""

from collections.abc import Callable, Iterable

import numpy as np

from transformerbench.classify.familiarity import Familiarity
from transformerbench.classify.method import Assessed, Model, VectorModel
from transformerbench.data.examples import Text, in_chunks

CHUNK_CHARACTERS = 500_000


def assess(
    model: Model,
    familiarity: Familiarity | None,
    texts: Iterable[Text],
    tick: Callable[[int], object] = int,
) -> Assessed:
    if not familiarity:
        return Assessed(model(texts, None, tick))
    outputs, similarity = [], []
    for chunk in in_chunks(texts, CHUNK_CHARACTERS):
        if isinstance(model, VectorModel):
            own, vectors = model.with_vectors(chunk, tick)
        else:
            own, vectors = model(chunk, None, tick), None
        outputs.append(own)
        similarity.append(familiarity(chunk, own.argmax(1), vectors))
    if not outputs:
        return Assessed(model([]), familiarity([], [], None))
    return Assessed(np.concatenate(outputs), np.concatenate(similarity))
