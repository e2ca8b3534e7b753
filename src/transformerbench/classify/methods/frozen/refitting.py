"""Fitting the winning encoder's head on all rows, and saving the two together."""

from pathlib import Path

from transformerbench.classify.finalists import Screened
from transformerbench.classify.linear import HeadFitter
from transformerbench.classify.method import Refitted, Refitting
from transformerbench.classify.methods.frozen.vectors import WORKER, Encoder, Vectors
from transformerbench.measure.worker import Workers
from transformerbench.storage.records import read_record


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
    given = (vectors[rows], corpus.truth(rows))
    c = fitter.tune_c(*given)
    head = fitter.fit(*given, c)
    Workers(WORKER, job.target.device).call("save", encoder, head, corpus.paired, folder)
    return Refitted(rows, fitter.thresholds(*given, c))
