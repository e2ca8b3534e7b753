"""The model card of a saved classifier."""

import json
import re

from jinja2 import Environment, StrictUndefined

from transformerbench.classify import cautions
from transformerbench.classify.method import Method, ModelFolder
from transformerbench.classify.records import Exported
from transformerbench.classify.saved import CARD_WORDS, SavedClassifier
from transformerbench.data.examples import parts
from transformerbench.storage.files import PACKAGE

TEMPLATE = "transformerbench/experiments/classify/card.md.jinja"  # named so, it is in the job's key
FORMS = {"accuracy": ".1%", "rmse": ",.4g"}


def model_card(
    result: Exported, saved: SavedClassifier, method: Method, folder: ModelFolder
) -> str:
    winner, test, task = result.winner, result.test, saved.task
    assert winner
    about: dict[str, object] = {"labels": saved.labels} if saved.labels else {}
    about["columns"] = saved.columns.model_dump(exclude_defaults=True)
    if winner.base:
        about |= {"pretrained model": winner.base, "its licence": winner.licence or "see its page"}
    if saved.cleaning:
        about["cleaning"] = {key: value for key, value in saved.cleaning if value}
    found = [*cautions.on_leakage(winner.scores[winner.metric] or 0)]
    found += cautions.on_recall(winner.weakest)
    if winner.target_accuracy is not None:
        found += cautions.on_threshold(winner.calibration, winner.least_right)
    environment = Environment(
        trim_blocks=True, keep_trailing_newline=True, undefined=StrictUndefined
    )
    environment.filters |= {"fenced": _fenced, "score": _score, "whole": "{:,}".format}
    return environment.from_string((PACKAGE.parent / TEMPLATE).read_text("utf-8")).render(
        result=result,
        winner=winner,
        saved=saved,
        task=task,
        method=method,
        card_words=CARD_WORDS,
        about=json.dumps(about, indent=2, ensure_ascii=False),
        test_scores=test and type(task)(test.labels).scores(test.truth, test.predicted),
        cautions=found,
        standalone=method.standalone(folder),
        example={
            "text": repr(result.example),
            "parts": ", ".join(map(repr, parts(result.example))),
        },
    )


def _fenced(text: str, language: str) -> str:
    fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", text))])
    return f"{fence}{language}\n{text}\n{fence}"


def _score(value: float | None, metric: str) -> str:
    return "–" if value is None else format(value, FORMS.get(metric, ".3f"))
