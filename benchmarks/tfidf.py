"""Our TF-IDF classifier against scikit-learn's usual one: accuracy, and time to fit and to predict.

    python benchmarks/tfidf.py path/to/data

Give the folder that holds suite/. Each model is trained on a dataset's training file, and scored on
the rows of its test file whose label occurs in training. Both run on one thread.
"""

import argparse
import statistics
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.pipeline import make_pipeline, make_union
from sklearn.svm import LinearSVC
from threadpoolctl import threadpool_limits

from transformerbench.classify.methods.tfidf.model import Tfidf
from transformerbench.tasks.single_label import SingleLabel

NAMES = ("trec", "sst5", "curekart", "issues", "medical", "congress", "germeval", "tnews", "films")
Predict = Callable[[list[str]], Any]


def ours(texts: list[str], truth: list[int]) -> Predict:
    task = SingleLabel(list(map(str, range(max(truth) + 1))))
    model = Tfidf.fit(texts, truth, task, imbalanced=False)
    return lambda texts: model(texts).argmax(1)


def theirs(texts: list[str], truth: list[int]) -> Predict:
    """With the same n-grams, and the same kind of linear model."""
    words = TfidfVectorizer(ngram_range=(1, 2), sublinear_tf=True)
    characters = TfidfVectorizer(analyzer="char", ngram_range=(1, 3), sublinear_tf=True)
    return make_pipeline(make_union(words, characters), LinearSVC()).fit(texts, truth).predict


def timed(call: Callable[[], Any]) -> tuple[Any, float]:
    """With the best of three times."""
    seconds = []
    for _ in range(3):
        start, result = time.perf_counter(), call()
        seconds.append(time.perf_counter() - start)
    return result, min(seconds)


def compare(folder: Path, name: str) -> dict[str, float]:
    train, test = (pd.read_csv(folder / f"{name}_{s}.csv.gz").dropna() for s in ("train", "test"))
    truth, labels = pd.factorize(train["label"])
    test = test[test["label"].isin(labels)]
    texts, found = list(test["text"]), []
    for fit in (ours, theirs):
        predict, fitting = timed(partial(fit, list(train["text"]), truth.tolist()))
        predicted, bulk = timed(partial(predict, texts))
        single = statistics.median(timed(partial(predict, [text]))[1] for text in texts[:30])
        found.append((100 * np.mean(labels[predicted] == test["label"]), fitting, bulk, single))
    ratios = zip(("fit", "table", "one text"), np.divide(found[1], found[0])[1:], strict=True)
    return {"accuracy": found[0][0], "theirs": found[1][0], **dict(ratios)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    folder = parser.parse_args().data / "suite"
    with threadpool_limits(1):
        table = pd.DataFrame({name: compare(folder, name) for name in NAMES}).T
    print("The last three columns are how many times as fast ours is.")
    print(table.round(1).to_string(), table.mean().round(1).to_string(), sep="\n")


if __name__ == "__main__":
    main()
