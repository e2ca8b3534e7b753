"""The scores of the constant answer and of the quick methods, from the `floors` jobs."""

from functools import partial

from transformerbench.classify.evaluation import Baselines
from transformerbench.jobs.manifest import Manifest
from transformerbench.jobs.rows import JobRow, job_results
from transformerbench.recommend.classifiers import BaselineRow, ScoredBaseline, ScoredClassifier
from transformerbench.recommend.scores import pool


def baselines_and_classifiers(manifest: Manifest) -> list[JobRow]:
    """A quick method is both, unless it was not timed."""
    rows: list[JobRow] = []
    has_constant = set()
    for entry, shared, job in job_results(manifest, "floors", Baselines):
        dataset = entry.dataset
        if not job:
            kind, metric = manifest.label_kind(dataset), manifest.metric(dataset)
            rows.append(BaselineRow(**vars(shared), label_kind=kind, metric=metric))
            continue
        own, baseline = job.evaluation, partial(ScoredBaseline, **vars(shared), texts=job.texts)
        if dataset not in has_constant:
            has_constant.add(dataset)
            constant = pool(job.constant, own.classes, manifest, dataset)
            rows.append(baseline(**vars(constant), floor=constant.task.baseline))
        scores = pool(own.folds, own.classes, manifest, dataset)
        rows.append(baseline(**vars(scores), floor=own.model))
        if own.speed:
            rows.append(ScoredClassifier.scoring(own, shared, manifest))
    return rows
