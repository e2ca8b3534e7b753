"""What one would write without this project. Each takes training rows, and labels new texts."""

from collections.abc import Callable

import numpy as np
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV, KFold
from sklearn.pipeline import make_pipeline, make_union
from sklearn.preprocessing import StandardScaler
from sklearn.svm import LinearSVC

from transformerbench.api import Runner

ENGLISH = ("sentence-transformers/all-MiniLM-L6-v2", "intfloat/e5-small-v2", "intfloat/e5-base-v2")
MULTILINGUAL = ("sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2",)
TOKENS = 192
SETFIT_STEPS = 200  # its default of all pairs would take days on a CPU


def colleague(
    texts: list[str], labels: list[str], new: list[str], metric: str, multilingual: bool
) -> list[str]:
    """The best of TF-IDF and of logistic regression on each encoder, by three folds.

    The vectors come from our int8 engine, only because fp32 would take two hours here.
    """
    weights, scoring = ("balanced", "f1_macro") if metric == "f1" else (None, metric)

    def search(model: object, grid: dict, rows: object) -> GridSearchCV:
        folds = KFold(3, shuffle=True, random_state=0)
        return GridSearchCV(model, grid, scoring=scoring, cv=folds).fit(rows, labels)

    words = TfidfVectorizer(ngram_range=(1, 2), sublinear_tf=True)
    letters = TfidfVectorizer(analyzer="char_wb", ngram_range=(1, 3), sublinear_tf=True)
    counting = make_pipeline(make_union(words, letters), LinearSVC(class_weight=weights))
    found: list[tuple[GridSearchCV, Callable]] = [(search(counting, {}, texts), list)]
    for name in MULTILINGUAL if multilingual else ENGLISH:
        embed = Runner(name, task="embeddings", dtype="int8", max_length=TOKENS)
        head = make_pipeline(
            StandardScaler(), LogisticRegression(class_weight=weights, max_iter=300)
        )
        found.append(
            (search(head, {"logisticregression__C": [0.001, 0.01, 0.1]}, embed(texts)), embed)
        )
    best, features = max(found, key=lambda each: each[0].best_score_)
    return list(best.predict(features(new)))


def why_no_setfit() -> str | None:
    try:
        import setfit  # noqa: F401
    except ImportError as error:
        return str(error)
    return None


def setfit(
    texts: list[str], labels: list[str], new: list[str], metric: str, multilingual: bool
) -> list[str]:
    from datasets import Dataset
    from setfit import SetFitModel, Trainer, TrainingArguments

    model = SetFitModel.from_pretrained((MULTILINGUAL if multilingual else ENGLISH)[0])
    names, numbers = np.unique(labels, return_inverse=True)
    rows = Dataset.from_dict({"text": texts, "label": numbers})
    arguments = TrainingArguments(
        max_steps=SETFIT_STEPS, max_length=TOKENS, save_strategy="no", report_to="none"
    )
    Trainer(model, arguments, rows).train()
    return list(names[np.asarray(model.predict(new))])
