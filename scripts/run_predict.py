"""Predict one model's frontier and step times on the study's GPUs."""

from transformerbench.experiments.frontier.records import PredictedFrontier
from transformerbench.jobs.spec import Spec
from transformerbench.pipeline.job import main
from transformerbench.storage.progress import Progress


def work(spec: Spec, progress: Progress) -> PredictedFrontier:
    from transformerbench.experiments.frontier.predict import predict

    return predict(spec, progress)


if __name__ == "__main__":
    main(work)
