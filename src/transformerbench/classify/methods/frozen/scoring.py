"""The `score` job of a frozen encoder. The screen keeps the head of its first fold for this."""

from transformerbench.classify.finalists import Screened, screened_model
from transformerbench.classify.methods.frozen.vectors import Encoder
from transformerbench.classify.scoring import ScoringJob, Served
from transformerbench.jobs.spec import Spec
from transformerbench.measure.context import worker_context
from transformerbench.measure.worker import Workers
from transformerbench.storage.progress import Progress
from transformerbench.storage.records import read_record
from transformerbench.tasks.corpus import Corpus

WORKER = "transformerbench.classify.methods.frozen.scoring_worker"


def score(spec: Spec, progress: Progress) -> Served:
    assert spec.model
    job, finalist = ScoringJob.model_validate(spec.settings), spec.model.finalist
    screened = read_record(spec.inputs["screen"], Screened).result
    model = screened_model(finalist) if finalist else screened.named(job.model)
    if not (model.evaluation and model.head) or model.pieces:
        return Served()  # the screen dropped it, or the timed settings do not hold for it
    assert model.speed
    job.servings = [
        each for each in job.servings if not model.speed.is_like(each.engine, each.dtype)
    ]
    if not job.servings:
        return Served()  # the screen has scored all its rows in this precision
    corpus, fold = Corpus(spec.inputs["examples"]), model.evaluation.folds[0]
    with worker_context(spec, progress) as context:
        encoder = Encoder(spec.model, context.folder, context.target, screened.max_length)
        given = (encoder, model.head, corpus.task, fold, corpus.texts(fold.held_out), job, progress)
        served: Served = Workers(WORKER, context.target.device).call("serve", *given)
    return served
