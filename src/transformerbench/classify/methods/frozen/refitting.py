"""Fitting a head on all rows of the winning encoder, and saving the two together."""

import json
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import TypeVar

import numpy as np

from transformerbench.classify.finalists import Screened
from transformerbench.classify.linear import Head, HeadFitter
from transformerbench.classify.method import READING_FILE, Refitted, Refitting
from transformerbench.classify.methods.frozen.vectors import MOST_TOKENS, WORKER, Encoder, Vectors
from transformerbench.data.examples import Text
from transformerbench.measure.worker import Workers
from transformerbench.storage.records import read_record
from transformerbench.tasks.solvers import Array, LinearHead
from transformerbench.tasks.task import Values

Fitted = TypeVar("Fitted", bound=Head)


class EmbeddedRows:
    """The rows to train on, and the sample. Under a time limit, those that the screen embedded."""

    @classmethod
    def of(cls, job: Refitting) -> "EmbeddedRows":
        """The heads on one encoder follow one another in a blend."""
        if job.model not in job.shared:
            job.shared.clear()
            job.shared[job.model] = cls(job)
        rows: EmbeddedRows = job.shared[job.model]
        return rows

    def __init__(self, job: Refitting) -> None:
        corpus, screened = job.corpus, read_record(job.records["screen"], Screened).result
        model = screened.named(job.model)
        assert model.vectors and model.speed
        pin, self._job = model.pin.for_output("embeddings"), job
        self.rows = job.split.rows if screened.time_limited else corpus.labelled
        given = job.target, screened.max_length, screened.middle_layers
        self._encoder = Encoder(pin, pin.fetch(weights=True), *given, model.speed.dtype)
        self.vectors = Vectors(corpus, model.vectors)
        self.vectors.embed(self._encoder, self.rows, job.progress, name=model.name)
        self.features, self.truth = self.vectors.joined(self.rows), corpus.truth(self.rows)
        self._sample = self.features[:0]
        if job.sample.texts:
            engine, dtype = (p.engine, p.dtype) if (p := job.precision) else (None, "fp32")
            served = replace(self._encoder, target=job.served_on, engine=engine, dtype=dtype)
            self._sample = self.vectors.of_others(
                served, job.sample.texts, job.progress, model.name
            )

    def fit(
        self, fit: Callable[[Array, Values, list[Text]], Fitted], last_layer: bool
    ) -> tuple[Fitted, Refitted]:
        """On the rows and the sample together."""
        job, sample, last = self._job, self._job.sample, self.vectors.last_layer
        features, further = (last(a) if last_layer else a for a in (self.features, self._sample))

        def fit_with(known: list[int] | None = None) -> Fitted:
            more = sample.learnable(known)
            texts = job.corpus.texts(self.rows) + [sample.texts[i] for i in more]
            both = np.vstack([features, further[more]]) if more else features
            return fit(both, self.truth + [sample.truth[i] for i in more], texts)

        validated = sample.out_of_fold(lambda known, own: fit_with(known).logits(further[own]))
        own = None if job.corpus.paired else np.vstack([last(self.features), last(self._sample)])
        return fit_with(), Refitted(self.rows, [], validated, own)

    def save_encoder(self, folder: Path, head: LinearHead | None) -> None:
        """Another head may have saved it. A linear head does without the middle layers."""
        encoder = self._encoder
        if head or not folder.exists():
            given = encoder, head, self._job.corpus.paired, folder
            Workers(WORKER, encoder.target.device).call("save", *given)
        reading = {
            "most_tokens": None if encoder.max_length else MOST_TOKENS,
            "middle_layers": () if head else self.vectors.measured.middle_layers,
        }
        if any(reading.values()):
            (folder / READING_FILE).write_text(json.dumps(reading) + "\n", "utf-8")


def refit(job: Refitting, folder: Path) -> Refitted:
    rows = EmbeddedRows.of(job)
    fitter = HeadFitter(job.corpus.task, job.imbalanced, job.target.seed, job.corpus.paired)
    features = rows.vectors.last_layer(rows.features)
    c = fitter.tune_c(features, rows.truth)
    head, refitted = rows.fit(lambda some, truth, _: fitter.fit(some, truth, c), last_layer=True)
    rows.save_encoder(folder, head)
    if job.blend:  # which has thresholds of its own
        return refitted
    return refitted._replace(thresholds=fitter.thresholds(features, rows.truth, c))
