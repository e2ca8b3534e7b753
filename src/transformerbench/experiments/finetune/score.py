"""Scoring every way of serving a model, with a fold on its held-out rows.

That is the best configuration's first fold, which is trained again unless its weights were kept.
The screen keeps the head of each encoder's first fold.
"""

from collections import defaultdict
from typing import NamedTuple

from transformerbench.classify.finalists import screened_model
from transformerbench.classify.ranking import merit, pooled
from transformerbench.classify.records import Screened
from transformerbench.data.examples import Text
from transformerbench.experiments.finetune.kept import discard, kept_weights
from transformerbench.experiments.finetune.records import Fold, Served, Serving
from transformerbench.experiments.finetune.training import (
    awaited_folds,
    checkpoint_folder,
    plan_fold,
    settings_to_repeat,
)
from transformerbench.jobs.manifest import Entry
from transformerbench.jobs.spec import Spec
from transformerbench.measure.context import worker_context
from transformerbench.measure.worker import Workers
from transformerbench.storage.files import digest
from transformerbench.storage.progress import Progress
from transformerbench.storage.records import read_record
from transformerbench.tasks.corpus import Corpus
from transformerbench.tasks.task import Task

WORKER = "transformerbench.experiments.finetune.score_worker"


class FrozenHead(NamedTuple):
    arrays: str
    task: Task
    texts: list[Text]  # that its fold held out
    max_length: int | None


def best_configuration(spec: Spec) -> Entry | None:
    """Its first fold, among those that the job waits for."""
    configurations = defaultdict(list)
    for entry in awaited_folds(spec):
        configurations[digest([entry.model, entry.settings | {"fold": 0}])].append(entry)
    merits, task = [], Corpus(spec.inputs["examples"]).task
    for same in configurations.values():
        folds = [read_record(entry.record, Fold).result for entry in same]
        if all(fold.status == "ok" for fold in folds):
            first = min(same, key=lambda entry: entry.settings["fold"])
            merits.append((merit(task, spec.settings["metric"], *pooled(folds)), first))
    return max(merits, key=lambda pair: pair[0])[1] if merits else None


def score_servings(spec: Spec, progress: Progress) -> Served:
    servings = [Serving.model_validate(each) for each in spec.settings["servings"]]
    if "frozen" in spec.settings:
        served = _score_frozen(spec, servings, progress)
    else:
        served = _score_fine_tuned(spec, servings, progress)
        discard(entry.record for entry in awaited_folds(spec))
    if spec.settings["automatic_dtypes"]:  # the study did not ask for those that cannot run
        served.servings = [each for each in served.servings if each.status != "skipped"]
    return served


def _score_frozen(spec: Spec, servings: list[Serving], progress: Progress) -> Served:
    assert spec.model
    screened, frozen = read_record(spec.inputs["screen"], Screened).result, spec.settings["frozen"]
    name = screened_model(spec.model.finalist).name if spec.model.finalist else frozen["name"]
    model = next(each for each in screened.models if each.name == name)
    if not (model.folds and model.head):
        return Served()  # the screen dropped it, so it is no choice
    corpus = Corpus(spec.inputs["examples"])
    fold = Fold(
        **model.folds[0].model_dump(),
        classes=screened.classes,
        labelled_rows=screened.labelled_rows,
    )
    head = FrozenHead(model.head, corpus.task, corpus.texts(fold.held_out), frozen["max_length"])
    with worker_context(spec, progress) as context:
        served = Served(fold=fold, servings=servings)
        given = (context, head, served, spec.settings["force_dtypes"], progress)
        done: Served = Workers(WORKER, context.target.device).call("serve_frozen", *given)
    return done


def _score_fine_tuned(spec: Spec, servings: list[Serving], progress: Progress) -> Served:
    if not (best := best_configuration(spec)):
        return Served(status="skipped", reason="no configuration has a score")
    settings = settings_to_repeat(best)
    with checkpoint_folder(spec) as checkpoints, worker_context(spec, progress) as context:
        fold, training = plan_fold(spec, settings, checkpoints / best.record.stem)
        measured = read_record(best.record, Fold).result
        fold.chosen = measured.chosen
        if weights := kept_weights(best.record, measured):
            fold, training = measured, training._replace(weights=weights)
        served = Served(fold_record=best.record, fold=fold, servings=servings)
        given = (context, training, served, spec.settings["force_dtypes"], progress)
        done: Served = Workers(WORKER, context.target.device).call("serve_fine_tuned", *given)
    return done
