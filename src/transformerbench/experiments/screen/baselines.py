"""Two baselines on the same folds: a constant answer, and TF-IDF with a linear model."""

from collections.abc import Sequence
from functools import partial

from transformerbench.classify.methods.tfidf.model import Tfidf
from transformerbench.classify.records import TFIDF, Baselines, Speed
from transformerbench.data.examples import Text, parts
from transformerbench.data.tokens import sampled
from transformerbench.experiments.screen.speed import MOST_REQUESTS, latency_ms
from transformerbench.experiments.screen.validation import (
    Fitted,
    learning_curve,
    linear_fold,
    score_fold,
)
from transformerbench.jobs.spec import Spec
from transformerbench.measure.host import peak_resident_mib
from transformerbench.measure.timer import Timer
from transformerbench.storage.progress import Progress
from transformerbench.tasks.corpus import Corpus
from transformerbench.tasks.task import Decoded

SHOWN_CHARACTERS = 200


def _start_of(text: Text) -> str:
    return " | ".join(part[: SHOWN_CHARACTERS // len(parts(text))] for part in parts(text))


def score_baselines(spec: Spec, progress: Progress) -> Baselines:
    corpus, settings = Corpus(spec.inputs["examples"]), dict(spec.settings)
    imbalanced, task = settings.pop("metric") == "f1", corpus.task
    splits, texts = corpus.splits(**settings), corpus.examples.texts
    shown = {i: _start_of(texts[i]) for split in splits for i in split.held_out}
    # One answer for all folds. Among equal classes it would change, and pool to a coin's F1.
    constant, seconds = Timer().once(partial(task.constant, corpus.truth(list(shown))))
    latest: list[Tfidf] = []

    def fit_tfidf(train: Sequence[int]) -> Fitted:
        model, thresholds = Tfidf.fit(corpus.texts(train), corpus.truth(train), task, imbalanced)
        latest[:] = [model]
        return Fitted(lambda held_out: model(corpus.texts(held_out)), thresholds)

    baselines = Baselines(
        classes=corpus.classes,
        folds={task.baseline: [], TFIDF: []},
        texts=shown,
        labelled_rows=len(corpus.labelled),
        svm_for_classes=True,
    )
    for done, split in enumerate(splits):
        progress.report(0.5 * done / len(splits), "fitting the baselines")
        always = Decoded([constant] * len(split.held_out), [])
        baselines.folds[task.baseline].append(linear_fold(corpus, split, always, seconds))
        baselines.folds[TFIDF].append(score_fold(corpus, split, fit_tfidf))
    held_out, (model,) = corpus.texts(splits[-1].held_out), latest
    requests = [held_out[i] for i in sampled(len(held_out), MOST_REQUESTS, settings["seed"])]
    baselines.speed = Speed(
        rows_per_s=len(held_out) / Timer().once(partial(model, held_out))[1],
        latency_ms=latency_ms(model, requests, Timer()),
        peak_mib=peak_resident_mib(),
    )
    progress.report(0.5, "fitting TF-IDF on fewer rows")
    baselines.curve = learning_curve(corpus, splits, [fit_tfidf] * len(splits), settings["seed"])
    return baselines
