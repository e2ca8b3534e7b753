"""Fine-tuning: one fold, in a process of its own, from the checkpoint's weights."""

from transformerbench.experiments.bench import claimed_bench
from transformerbench.measure.worker import Workers
from transformerbench.results.finetune import Fold
from transformerbench.results.progress import Progress
from transformerbench.study.sections.finetune import FoldJob
from transformerbench.study.spec import Spec

WORKER = "transformerbench.experiments.finetune_worker"


def finetune_fold(spec: Spec, progress: Progress) -> Fold:
    settings = FoldJob.model_validate(spec.settings)
    with claimed_bench(spec, progress) as bench:
        fold: Fold = Workers(WORKER, bench.target.device).call(
            "train_fold", bench, spec.inputs["examples"], settings, progress
        )
    return fold
