"""Predict one model's frontier and step times on the study's GPUs."""

from transformerbench.experiments.job import main
from transformerbench.results.frontier import Predicted
from transformerbench.results.progress import Progress
from transformerbench.study.spec import Spec


def work(spec: Spec, progress: Progress) -> Predicted:
    from transformerbench.experiments.predict import predict  # only once the GPUs are hidden

    return predict(spec, progress)


if __name__ == "__main__":
    main(work)
