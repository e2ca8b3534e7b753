"""Predict how many requests a second one model could answer on GPUs that are not here."""

from transformerbench.experiments.serving.records import Replayed
from transformerbench.jobs.spec import Spec
from transformerbench.pipeline.job import main
from transformerbench.storage.progress import Progress


def work(spec: Spec, progress: Progress) -> Replayed:
    # It imports torch, which must come after the job has hidden the GPUs.
    from transformerbench.experiments.serving.replay import replay_serving

    return replay_serving(spec, progress)


if __name__ == "__main__":
    main(work)
