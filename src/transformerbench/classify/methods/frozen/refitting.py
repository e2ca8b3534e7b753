"""Fitting the winning encoder's head on all rows, and saving the two together."""

from dataclasses import replace
from pathlib import Path

import numpy as np

from transformerbench.classify.finalists import Screened
from transformerbench.classify.linear import HeadFitter
from transformerbench.classify.method import Refitted, Refitting
from transformerbench.classify.methods.frozen.vectors import WORKER, Encoder, Vectors
from transformerbench.measure.worker import Workers
from transformerbench.storage.records import read_record
from transformerbench.tasks.solvers import LinearHead


def refit(job: Refitting, folder: Path) -> Refitted:
    """Under a time limit, it has only the rows that the screen embedded."""
    corpus, screened = job.corpus, read_record(job.records["screen"], Screened).result
    model = screened.named(job.model)
    assert model.vectors
    pin = model.pin.for_output("embeddings")
    rows = job.split.rows if screened.time_limited else corpus.labelled
    encoder = Encoder(pin, pin.fetch(weights=True), job.target, screened.max_length)
    vectors = Vectors(corpus, model.vectors)
    vectors.embed(encoder, rows, job.progress, name=model.name)
    fitter = HeadFitter(corpus.task, job.imbalanced, job.target.seed, corpus.paired)
    features, truth, sample = vectors[rows], corpus.truth(rows), job.sample
    c, further = fitter.tune_c(features, truth), features[:0]
    if sample.texts:
        served = replace(encoder, target=job.served_on, precision=job.precision)
        further = vectors.of_others(served, sample.texts, job.progress, model.name)

    def fit(known: list[int] | None = None) -> LinearHead:
        more = sample.learnable(known)
        both = np.vstack([features, further[more]]) if more else features
        return fitter.fit(both, truth + [sample.truth[i] for i in more], c)

    validated = sample.out_of_fold(lambda known, own: fit(known).logits(further[own]))
    Workers(WORKER, job.target.device).call("save", encoder, fit(), corpus.paired, folder)
    own = None if corpus.paired else np.vstack([features, further])
    return Refitted(rows, fitter.thresholds(features, truth, c), validated, own)
