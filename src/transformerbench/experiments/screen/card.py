"""The model card of a saved classifier. Users' text stands in it only inside code blocks."""

import json
import re
from pathlib import Path
from typing import NamedTuple

from transformerbench.checkpoints.recipe import MODULES_FILE
from transformerbench.classify.records import Exported, Scores, Winner
from transformerbench.classify.saved import CARD_WORDS, SavedClassifier
from transformerbench.data.examples import parts
from transformerbench.tasks.kinds import TASKS
from transformerbench.tasks.wording import WORDS, score_heading

FORMS = {"accuracy": ".1%", "rmse": ",.4g"}
METHODS = {
    "tfidf": "TF-IDF with {}",
    "frozen": "a frozen encoder with a linear head",
    "fine-tuned": "a fine-tuned transformer",
}
WITH_US = """\
To label a table, with this folder's path in place of `MODEL`:

```sh
transformerbench predict MODEL new.csv -o labelled.csv
```

In Python:"""
RUNNER = "from transformerbench.api import Runner\n\n"
SETTINGS = """\
with open("MODEL/classifier.json", encoding="utf-8") as file:
    saved = json.load(file)
"""
SENTENCE_TRANSFORMERS = """\
import json
import numpy as np
from sentence_transformers import SentenceTransformer

{settings}outputs = SentenceTransformer("MODEL").encode([{text}])[0]
"""
PAIR_HEAD = """\
import json
import numpy as np
from safetensors.numpy import load_file
from sentence_transformers import SentenceTransformer

{settings}head = load_file("MODEL/pair_head.safetensors")
u, v = SentenceTransformer("MODEL").encode([{parts}])
outputs = head["weight"] @ np.hstack([u, v, abs(u - v), u * v, u @ v]) + head["bias"]
"""
TRANSFORMERS = """\
import json
import numpy as np
from transformers import AutoModelForSequenceClassification, AutoTokenizer

{settings}tokenizer = AutoTokenizer.from_pretrained("MODEL")
model = AutoModelForSequenceClassification.from_pretrained("MODEL")
inputs = tokenizer({parts}, truncation=True, return_tensors="pt")
outputs = model(**inputs).logits[0].detach().numpy()
"""


class Kind(NamedTuple):
    title: str
    decoding: str  # code that prints the answer from `outputs`
    limits: str


KINDS = {
    "class": Kind(
        "A text classifier",
        'print(saved["labels"][np.argmax(outputs)])',
        "It always gives one of its labels, also for a text that fits none.",
    ),
    "multi": Kind(
        "A multi-label text classifier",
        'given = 1 / (1 + np.exp(-outputs)) >= saved["label_thresholds"]\n'
        'print([label for label, yes in zip(saved["labels"], given) if yes])',
        "Each label has its own threshold, so a text can get several labels or none.",
    ),
    "number": Kind(
        "A text regression model",
        "print(np.float64(outputs[0]))",
        "A prediction can lie outside the range of the training labels.",
    ),
}
CALIBRATION = """\
The softmax of `outputs` gives the raw probability `p` of the likeliest class. The calibrated
confidence is `sigmoid(slope * logit(p) + intercept)`, with the two numbers from
`classifier.json`."""


def model_card(result: Exported, saved: SavedClassifier, folder: Path) -> str:
    winner, kind, words = result.winner, KINDS[saved.label_kind], WORDS[saved.label_kind]
    assert winner
    about: dict[str, object] = {"labels": saved.labels} if saved.labels else {}
    about["columns"] = saved.columns.model_dump(exclude_defaults=True)
    if winner.base:
        about |= {"pretrained model": winner.base, "its licence": winner.licence or "see its page"}
    if saved.cleaning:
        about["cleaning"] = {key: value for key, value in saved.cleaning if value}
    sections = [
        _metadata(winner, folder),
        f"# {kind.title}",
        f"It is {METHODS[winner.method].format(words.linear)}, {CARD_WORDS} "
        f"{result.train_rows:,} rows.",
        _block("json", json.dumps(about, indent=2, ensure_ascii=False)),
        "## Scores",
        _scores(result, winner, saved),
        *_threshold(winner),
        *(_block("text", f"Warning: {caution}.") for caution in winner.cautions),
        "## Use",
        WITH_US,
        _block(
            "python", RUNNER + words.usage.format(f'Runner("MODEL").predict({[result.example]})')
        ),
    ]
    if winner.method != "tfidf":
        code = SENTENCE_TRANSFORMERS if (folder / MODULES_FILE).exists() else TRANSFORMERS
        code = (
            PAIR_HEAD if winner.method == "frozen" and saved.columns.text_pair else code
        ).format(
            settings=SETTINGS if saved.labels else "",
            text=repr(result.example),
            parts=", ".join(map(repr, parts(result.example))),
        )
        cleaning = ", after you have cleaned the texts as above" if saved.cleaning else ""
        code = code if saved.labels else code.removeprefix("import json\n")
        sections += [f"Without transformerbench{cleaning}:", _block("python", code + kind.decoding)]
        sections += [CALIBRATION] if winner.target_accuracy is not None else []
    sections += [
        "## Limits",
        f"The scores hold for texts like those it was trained on. {kind.limits}",
    ]
    return "\n\n".join(sections) + "\n"


def _metadata(winner: Winner, folder: Path) -> str:
    """In the hub's terms."""
    library = "sentence-transformers" if (folder / MODULES_FILE).exists() else "transformers"
    fields = {
        "pipeline_tag": "text-classification",
        "library_name": "transformerbench" if winner.method == "tfidf" else library,
        "license": (winner.licence or "unknown").lower(),
        "base_model": winner.hub_id,
    }
    lines = (f"{key}: {value}" for key, value in fields.items() if value)
    return "\n".join(["---", *lines, "---"])


def _block(language: str, text: str) -> str:
    fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", text))])
    return f"{fence}{language}\n{text}\n{fence}"


def _scores(result: Exported, winner: Winner, saved: SavedClassifier) -> str:
    shown = saved.task.shown

    def line(scored_on: str, trained_on: str, scores: Scores) -> str:
        cells = (
            "–" if scores[m] is None else format(scores[m], FORMS.get(m, ".3f")) for m in shown
        )
        return f"| {' | '.join([scored_on, trained_on, *cells])} |"

    headings = [score_heading(saved.label_kind, metric) for metric in shown]
    held_out = f"{winner.held_out_rows:,} held-out rows"
    lines = [
        f"| Scored on | Trained on | {' | '.join(headings)} |",
        "|---|---|" + "---|" * len(shown),
        line(
            f"{held_out}, which also chose it",
            f"{winner.train_rows:,} rows per fold",
            winner.scores,
        ),
        line(held_out, f"nothing: it gives the {saved.task.baseline}", winner.baseline_scores),
    ]
    if test := result.test:
        scores = TASKS[saved.label_kind](test.labels).scores(test.truth, test.predicted)
        overlap = f", {sum(test.seen):,} of them also in training" if any(test.seen) else ""
        scored_on = f"{len(test.truth):,} rows of the test file{overlap}"
        lines.append(line(scored_on, f"{result.train_rows:,} rows (this model)", scores))
    else:
        lines += ["", "There was no test file, so no score is independent of the choice of model."]
    return "\n".join(lines)


def _threshold(winner: Winner) -> list[str]:
    if winner.target_accuracy is None:
        return []
    target = f"{100 * winner.target_accuracy:g}%"
    if winner.threshold is None:
        return [f"No threshold on the confidence gave an accuracy of {target}."]
    if not winner.threshold:
        return [f"It reached an accuracy of {target} without leaving any held-out row unanswered."]
    return [
        f"For an accuracy of {target}, accept a label only if its confidence is at least "
        f"{winner.threshold:g}. That answered {winner.coverage:.1%} of the held-out rows."
    ]
