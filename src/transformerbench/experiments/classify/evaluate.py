"""The `floors` job: one quick method, and the constant answer, on the study's folds."""

from collections.abc import Callable, Sequence
from functools import partial
from importlib import import_module

from transformerbench.classify.assessing import assess
from transformerbench.classify.evaluation import Baselines, Evaluation, Speed
from transformerbench.classify.familiarity import Familiarity
from transformerbench.classify.latency import MOST_REQUESTS, latency_ms
from transformerbench.classify.method import Classifier, QuickMethod
from transformerbench.classify.sized import open_corpus
from transformerbench.classify.validation import Fitted, learning_curve, score_fold, unscored_fold
from transformerbench.data.examples import Text, parts
from transformerbench.data.tokens import sampled
from transformerbench.experiments.classify.config import EvaluatingJob
from transformerbench.jobs.spec import Spec
from transformerbench.measure.host import peak_resident_mib
from transformerbench.measure.timer import Timer
from transformerbench.storage.files import OUTPUTS
from transformerbench.storage.progress import Progress

SHOWN_CHARACTERS = 200


def _start_of(text: Text) -> str:
    return " | ".join(part[: SHOWN_CHARACTERS // len(parts(text))] for part in parts(text))


def evaluate(spec: Spec, progress: Progress) -> Baselines:
    job, corpus = EvaluatingJob.model_validate(spec.settings), open_corpus(spec)
    method: QuickMethod = import_module(*spec.modules).METHOD
    task, splits = corpus.task, corpus.splits(job.folds, job.max_rows, job.seed, job.holdout)
    shown = {i: _start_of(corpus.examples.texts[i]) for split in splits for i in split.held_out}
    # One answer for all folds. Among equal classes it would change, and pool to a coin's F1.
    constant, seconds = Timer().once(partial(task.constant, corpus.truth(list(shown))))
    always = [unscored_fold(corpus, split) for split in splits]
    for fold in always:
        fold.predicted, fold.train_seconds = [constant] * len(fold.truth), seconds
    latest: list[Classifier] = []

    def fit(train: Sequence[int]) -> Fitted:
        model = method.fit(corpus.texts(train), corpus.truth(train), task, job.metric == "f1")
        latest[:] = [model]
        return Fitted(lambda held_out: model(corpus.texts(held_out)), model.thresholds)

    folds, familiarity = [], None
    for done, split in enumerate(splits):
        progress.report(0.5 * done / len(splits), f"fitting {method.title}")
        folds.append(score_fold(corpus, split, fit, spec.record.with_suffix(OUTPUTS)))
        if task.kind == "class":
            familiarity = Familiarity.of(corpus.texts(split.train), corpus.truth(split.train))
            familiarity.note(folds[-1], corpus.texts(split.held_out))
    speed = _speed(
        partial(assess, latest[0], familiarity), corpus.texts(splits[-1].held_out), job.seed
    )
    progress.report(0.5, f"fitting {method.title} on fewer rows")
    evaluation = Evaluation(
        method=method.name,
        model=method.title,
        training=method.training(task),
        classes=corpus.classes,
        labelled_rows=len(corpus.labelled),
        folds=folds,
        curve=learning_curve(corpus, splits, [fit] * len(splits), job.seed),
        speed=speed,
        peak_mib=speed.peak_mib,
    )
    return Baselines(evaluation=evaluation, constant=always, texts=shown)


def _speed(model: Callable[[list[Text]], object], texts: list[Text], seed: int) -> Speed:
    requests = [texts[i] for i in sampled(len(texts), MOST_REQUESTS, seed)]
    return Speed(
        rows_per_s=len(texts) / Timer().once(partial(model, texts))[1],
        latency_ms=latency_ms(model, requests, Timer()),
        peak_mib=peak_resident_mib(),
    )
