"""Predict one model's frontier and step times on the study's GPUs."""

from transformerbench.experiments.frontier.records import Predicted
from transformerbench.pipeline.job import main
from transformerbench.pipeline.progress import Progress
from transformerbench.pipeline.spec import Spec


def work(spec: Spec, progress: Progress) -> Predicted:
    from transformerbench.experiments.frontier.predict import predict

    return predict(spec, progress)


if __name__ == "__main__":
    main(work)
