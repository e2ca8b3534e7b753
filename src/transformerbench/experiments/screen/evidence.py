"""The encoders that the screen scored on all folds."""

from transformerbench.classify.finalists import Screened
from transformerbench.jobs.manifest import Manifest
from transformerbench.jobs.rows import job_results
from transformerbench.recommend.classifiers import ScoredClassifier


def gather(manifest: Manifest) -> list[ScoredClassifier]:
    """The best of each dataset comes first."""
    return [
        ScoredClassifier.scoring(evaluation, shared, manifest)
        for _, shared, job in job_results(manifest, "screen", Screened)
        for model in (job.models if job else [])
        for evaluation in model.evaluations
    ]
