"""The `blend` job: blends of the classifiers that the other jobs have scored."""

from collections.abc import Iterator

from threadpoolctl import threadpool_limits

from transformerbench.classify.evaluation import Baselines, Blends, Evaluation
from transformerbench.classify.finalists import Screened, name_finalists
from transformerbench.classify.methods.blend.evaluating import Blending
from transformerbench.classify.methods.fine_tuned.evaluation import evaluation_of
from transformerbench.classify.methods.fine_tuned.records import TrainedFold
from transformerbench.classify.methods.fine_tuned.settings import PlannedFold
from transformerbench.classify.ranking import merit, pooled
from transformerbench.experiments.classify.config import BlendJob
from transformerbench.jobs.manifest import Entry, Manifest
from transformerbench.jobs.rows import grouped
from transformerbench.jobs.spec import Spec
from transformerbench.storage.files import MANIFEST, OUTPUTS
from transformerbench.storage.progress import Progress
from transformerbench.storage.records import read_record, read_stored
from transformerbench.tasks.corpus import Corpus
from transformerbench.tasks.task import Task


def blend(spec: Spec, progress: Progress) -> Blends:
    job, corpus = BlendJob.model_validate(spec.settings), Corpus(spec.inputs["examples"])
    screened = read_record(spec.inputs["screen"], Screened).result
    entries = name_finalists(read_stored(MANIFEST, Manifest)).entries
    waits = next(set(entry.waits) for entry in entries if entry.record == spec.record)
    awaited = list({entry.record: entry for entry in entries if entry.record in waits}.values())
    members = [each for model in screened.models for each in model.evaluations]
    members += (
        read_record(e.record, Baselines).result.evaluation for e in awaited if e.step == "floors"
    )
    tuned = _fine_tuned(
        [entry for entry in awaited if entry.step == "finetune"], screened, corpus.task
    )
    # Only one configuration is ever trained on all rows.
    members += sorted(tuned, key=lambda e: merit(corpus.task, job.metric, *pooled(e.folds)))[-1:]
    progress.report(0, "weighing the members")
    with threadpool_limits(1):  # its products are too small to share
        given = job.metric == "f1", spec.record.with_suffix(OUTPUTS)
        offers = Blending(corpus, members, *given).offers()
    return Blends(evaluations=offers, machine=job.machine, device=job.device)


def _fine_tuned(entries: list[Entry], screened: Screened, task: Task) -> Iterator[Evaluation]:
    """Those whose encoder the screen has timed, since a member must earn its cost."""
    speeds = {model.name: model.exact_speed for model in screened.models}
    planned = {entry.record: PlannedFold(**entry.settings) for entry in entries}
    for same in grouped(entries, lambda e: (e.finalist, e.model, planned[e.record].configuration)):
        folds = [read_record(entry.record, TrainedFold).result for entry in same]
        name, first = str(same[0].model), same[0].record
        if (speed := speeds.get(name)) and all(
            fold.status == "ok" and fold.outputs for fold in folds
        ):
            evaluation = evaluation_of(name, planned[first], folds, first, task)
            if not (evaluation.collapsed or evaluation.diverged):
                yield evaluation.model_copy(update={"speed": speed})
