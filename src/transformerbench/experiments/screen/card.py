"""The model card of a saved classifier. Users' text stands in it only inside code blocks."""

import json
import re
from dataclasses import asdict
from pathlib import Path

from transformerbench.measure.ranking import score_of
from transformerbench.models.classifiers.records import Exported, Winner
from transformerbench.models.classifiers.saved import SavedClassifier
from transformerbench.models.recipe import MODULES_FILE

METHODS = {
    "tfidf": "TF-IDF with logistic regression",
    "frozen": "a frozen encoder with a linear head",
    "fine-tuned": "a fine-tuned transformer",
}
WITH_US = """\
To label a table, with this folder's path in place of `MODEL`:

```sh
transformerbench predict MODEL new.csv -o labelled.csv
```

In Python:"""
RUNNER = """\
from transformerbench.api import Runner

for label, confidence in Runner("MODEL").predict([{text}]):
    print(label, confidence)"""
SENTENCE_TRANSFORMERS = """\
import json
from sentence_transformers import SentenceTransformer

with open("MODEL/classifier.json", encoding="utf-8") as file:
    labels = json.load(file)["labels"]
logits = SentenceTransformer("MODEL").encode([{text}])
print(labels[logits[0].argmax()])"""
TRANSFORMERS = """\
from transformers import pipeline

classify = pipeline("text-classification", model="MODEL")
print(classify([{text}], truncation=True))"""
CALIBRATION = """\
Those libraries give the raw probability `p` of the likeliest class. The calibrated confidence is
`sigmoid(slope * logit(p) + intercept)`, with the two numbers from `classifier.json`."""


def model_card(result: Exported, saved: SavedClassifier, folder: Path) -> str:
    winner = result.winner
    assert winner
    text = repr(result.example)
    about = {"labels": saved.labels, "columns": saved.columns.model_dump(exclude_defaults=True)}
    if winner.base:
        about |= {"pretrained model": winner.base, "its licence": winner.licence or "see its page"}
    if saved.cleaning:
        about["cleaning"] = {key: value for key, value in asdict(saved.cleaning).items() if value}
    parts = [
        "---\npipeline_tag: text-classification\n---",
        "# A text classifier",
        f"It is {METHODS[winner.method]}, trained by transformerbench on {result.train_rows:,} "
        f"rows in {len(saved.labels):,} classes.",
        _block("json", json.dumps(about, indent=2, ensure_ascii=False)),
        "## Scores",
        _scores(result, winner),
        f"Always answering the commonest class is right on {winner.majority_share:.1%} of the "
        "held-out rows.",
        _threshold(winner),
        *(_block("text", f"Warning: {caution}.") for caution in winner.cautions),
        "## Use",
        WITH_US,
        _block("python", RUNNER.format(text=text)),
    ]
    if winner.method != "tfidf":
        code = SENTENCE_TRANSFORMERS if (folder / MODULES_FILE).exists() else TRANSFORMERS
        if saved.columns.text_pair and code == TRANSFORMERS:
            text = repr(dict(zip(("text", "text_pair"), result.example, strict=True)))
        cleaning = ", after you have cleaned the texts as above" if saved.cleaning else ""
        parts += [f"Without transformerbench{cleaning}:", _block("python", code.format(text=text))]
        parts.append(CALIBRATION)
    parts += [
        "## Limits",
        "The scores and the threshold hold for texts like those it was trained on. It always "
        "gives one of its labels, also for a text that fits none.",
    ]
    return "\n\n".join(parts) + "\n"


def _block(language: str, text: str) -> str:
    fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", text))])
    return f"{fence}{language}\n{text}\n{fence}"


def _scores(result: Exported, winner: Winner) -> str:
    lines = ["| Scored on | Trained on | Accuracy | Macro F1 |", "|---|---|---|---|"]
    lines.append(
        f"| {winner.held_out_rows:,} held-out rows, which also chose it "
        f"| {winner.train_rows:,} rows per fold | {winner.accuracy:.1%} | {winner.f1:.3f} |"
    )
    if test := result.test:
        accuracy, f1 = (score_of(m, test.truth, test.predicted) for m in ("accuracy", "f1"))
        overlap = f", {sum(test.seen):,} of them also in training" if any(test.seen) else ""
        lines.append(
            f"| {len(test.truth):,} rows of the test file{overlap} "
            f"| {result.train_rows:,} rows (this model) | {accuracy:.1%} | {f1:.3f} |"
        )
    else:
        lines += ["", "The folds' models were scored, and not this one: there was no test file."]
    return "\n".join(lines)


def _threshold(winner: Winner) -> str:
    target = f"{100 * winner.target_accuracy:g}%"
    if winner.threshold is None:
        return f"No threshold on the confidence gave an accuracy of {target}."
    if not winner.threshold:
        return f"It reached an accuracy of {target} without leaving any held-out row unanswered."
    return (
        f"For an accuracy of {target}, accept a label only if its confidence is at least "
        f"{winner.threshold:g}. That answered {winner.coverage:.1%} of the held-out rows."
    )
