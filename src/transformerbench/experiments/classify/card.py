"""The model card of a saved classifier."""

import json
import re

from jinja2 import Environment, StrictUndefined

from transformerbench.classify import cautions
from transformerbench.classify.checked import Source, checked_files
from transformerbench.classify.method import Method, ModelFolder
from transformerbench.classify.promise import binary_words, threshold_words
from transformerbench.classify.records import Exported
from transformerbench.classify.saved import CARD_WORDS, SavedClassifier
from transformerbench.data.examples import parts
from transformerbench.errors import Message
from transformerbench.storage.files import PACKAGE

TEMPLATE = "transformerbench/experiments/classify/card.md.jinja"  # named so, it is in the job's key
FORMS = {"accuracy": ".1%", "rmse": ",.4g"}
CUT_OFF_DECODING: Message = (
    'print(saved["labels"][np.argmax(outputs - np.log(saved["label_thresholds"]))])'
)


def model_card(
    result: Exported, saved: SavedClassifier, method: Method, folder: ModelFolder
) -> str:
    winner, task = result.winner, saved.task
    assert winner
    files, promise = checked_files(result, saved.label_kind), None
    about: dict[str, object] = {"labels": saved.labels} if saved.labels else {}
    about["columns"] = saved.columns.model_dump(exclude_defaults=True)
    if winner.base:
        about |= {"pretrained model": winner.base, "its licence": winner.licence or "see its page"}
    if winner.blend:
        about["members"] = [f"{each.model} ({each.method})" for each in winner.blend.members]
    if saved.cleaning:
        about["cleaning"] = {key: value for key, value in saved.cleaning if value}
    found = [*cautions.on_leakage(winner.scores[winner.metric] or 0)]
    measured = files[0] if files else winner
    found += cautions.on_recall(measured.weakest)
    if winner.target_accuracy is not None:
        found += [*cautions.on_calibration(winner), *cautions.on_answered(measured.least_right)]
        set_on: Source = "validation" if result.validation else "held-out"
        promise = threshold_words(winner, set_on, next(iter(files), None))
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
        files=files,
        promise=promise,
        binary=" ".join(binary_words(files[0].scores)) if files else "",
        decoding=CUT_OFF_DECODING if winner.needs else task.decoding,
        cautions=found,
        standalone=method.standalone(folder),
        example={
            "text": repr(result.example),
            "parts": ", ".join(map(repr, parts(saved.columns.example()))),
        },
    )


def _fenced(text: str, language: str) -> str:
    fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", text))])
    return f"{fence}{language}\n{text}\n{fence}"


def _score(value: float | None, metric: str) -> str:
    return "–" if value is None else format(value, FORMS.get(metric, ".3f"))
