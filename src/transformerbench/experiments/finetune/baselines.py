"""Two baselines on the same folds: the majority class, and TF-IDF with logistic regression."""

from collections import Counter
from collections.abc import Callable
from functools import partial

from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegression

from transformerbench.data.examples import joined
from transformerbench.experiments.finetune.records import BaselineFold, Baselines
from transformerbench.experiments.finetune.task import Corpus
from transformerbench.measure.timer import Timer
from transformerbench.pipeline.progress import Progress
from transformerbench.pipeline.spec import Spec

SHOWN_CHARACTERS = 200
# Beyond this many characters for each space, the texts' script has no spaces between words.
LONGEST_WORDS = 15
MOST_FEATURES = 100_000
MOST_WEIGHTS = 4_000_000  # the solver keeps about 25 copies of them

Predict = Callable[[list[str]], list[int]]


def score_baselines(spec: Spec, progress: Progress) -> Baselines:
    corpus = Corpus(spec.inputs["examples"])
    texts, splits = list(map(joined, corpus.examples.texts)), corpus.splits(**spec.settings)
    shown = {i: texts[i][:SHOWN_CHARACTERS] for split in splits for i in split.held_out}
    # One class for all folds. Among equal classes it would change, and pool to a coin's F1.
    commonest = Counter(corpus.truth(list(shown))).most_common(1)[0][0]
    fits: dict[str, Callable[[list[str], list[int]], Predict]] = {
        "majority class": partial(_always, commonest),
        "TF-IDF": _tfidf,
    }
    baselines = Baselines(classes=corpus.classes, folds={name: [] for name in fits}, texts=shown)
    for done, split in enumerate(splits):
        progress.report(done / len(splits), "fitting the baselines")
        train, held_out = [texts[i] for i in split.train], [texts[i] for i in split.held_out]
        for name, fit in fits.items():
            predict, seconds = Timer().once(partial(fit, train, corpus.truth(split.train)))
            baselines.folds[name].append(
                BaselineFold(
                    held_out=split.held_out,
                    truth=corpus.truth(split.held_out),
                    clusters=split.clusters,
                    predicted=predict(held_out),
                    train_rows=len(train),
                    train_seconds=seconds,
                )
            )
    return baselines


def _always(label: int, *_: object) -> Predict:
    return lambda texts: [label] * len(texts)


def _tfidf(texts: list[str], labels: list[int]) -> Predict:
    unspaced = sum(map(len, texts)) > LONGEST_WORDS * sum(len(text.split()) for text in texts)
    units = {"analyzer": "char"} if unspaced else {"token_pattern": r"\w+|[^\w\s]"}
    features = min(MOST_FEATURES, MOST_WEIGHTS // len(set(labels)))
    weights = TfidfVectorizer(ngram_range=(1, 2), sublinear_tf=True, max_features=features, **units)
    model = LogisticRegression(C=10, max_iter=1000).fit(weights.fit_transform(texts), labels)
    return lambda held_out: list(model.predict(weights.transform(held_out)).tolist())
