"""Two baselines on the same folds: the majority class, and TF-IDF with logistic regression."""

from collections import Counter
from collections.abc import Sequence
from functools import partial

import numpy as np

from transformerbench.data.corpus import Corpus
from transformerbench.data.examples import joined
from transformerbench.data.tokens import sampled
from transformerbench.experiments.screen.speed import MOST_REQUESTS, latency_ms
from transformerbench.experiments.screen.validation import Logits, learning_curve, score_fold
from transformerbench.measure.host import peak_resident_mib
from transformerbench.measure.timer import Timer
from transformerbench.models.classifiers.records import MAJORITY, TFIDF, Baselines, Speed
from transformerbench.models.classifiers.tfidf import Tfidf
from transformerbench.pipeline.progress import Progress
from transformerbench.pipeline.spec import Spec

SHOWN_CHARACTERS = 200


def score_baselines(spec: Spec, progress: Progress) -> Baselines:
    corpus, settings = Corpus(spec.inputs["examples"]), dict(spec.settings)
    imbalanced, classes = settings.pop("metric") == "f1", len(corpus.classes)
    splits, texts = corpus.splits(**settings), corpus.examples.texts
    shown = {i: joined(texts[i])[:SHOWN_CHARACTERS] for split in splits for i in split.held_out}
    # One class for all folds. Among equal classes it would change, and pool to a coin's F1.
    commonest = Counter(corpus.truth(list(shown))).most_common(1)[0][0]
    one_hot = (np.arange(classes) == commonest).astype(np.float32)
    latest: list[Tfidf] = []

    def fit_majority(_: Sequence[int]) -> Logits:
        return lambda held_out: np.tile(one_hot, (len(held_out), 1))

    def fit_tfidf(train: Sequence[int]) -> Logits:
        model = Tfidf.fit(corpus.texts(train), corpus.truth(train), classes, imbalanced)
        latest[:] = [model]
        return lambda held_out: model(corpus.texts(held_out))

    baselines = Baselines(
        classes=corpus.classes,
        folds={MAJORITY: [], TFIDF: []},
        texts=shown,
        labelled_rows=len(corpus.labelled),
    )
    for done, split in enumerate(splits):
        progress.report(0.5 * done / len(splits), "fitting the baselines")
        majority = score_fold(corpus, split, fit_majority)
        baselines.folds[MAJORITY].append(majority.model_copy(update={"confidence": []}))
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
