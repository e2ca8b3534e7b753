"""What `evaluate` found, as one JSON object and for a terminal."""

from collections.abc import Iterator, Sequence
from typing import Any

from transformerbench.classify.checked import Checked
from transformerbench.classify.promise import target_words
from transformerbench.classify.saved import SavedClassifier
from transformerbench.classify.threshold import NO_THRESHOLD
from transformerbench.cli.columns import with_hint
from transformerbench.cli.terminal import show_fact, show_table
from transformerbench.recommend.head_to_head import class_changes, leads_between
from transformerbench.reporting.answer.on_test_file import on_unknown_labels
from transformerbench.reporting.answer.score_words import shown_score
from transformerbench.reporting.answer.training_claim import VERDICT_WORDS
from transformerbench.tasks.task import Task
from transformerbench.wording import counted, figure, percent, signed

Record = dict[str, Any]

SHOWN_CLASSES = 5
BINARY_HEADINGS = {
    "precision_binary": "Precision",
    "recall_binary": "Recall",
    "roc_auc": "ROC AUC",
    "average_precision": "Avg. precision",
}


def as_record(
    file: str,
    label: object,
    models: Sequence[str],
    classifiers: Sequence[SavedClassifier],
    checked: Sequence[Checked],
) -> Record:
    metric, places = checked[0].metric, range(len(models))
    leads = leads_between(checked, metric)
    beats = {
        pair if lead.verdict == "better" else pair[::-1]
        for pair, lead in leads.items()
        if lead.verdict in ("better", "worse")
    }
    best = [i for i in places if leads and all((i, j) in beats for j in places if j != i)]
    return {
        "file": file,
        "label": label,
        "rows": len(checked[0].truth),
        "out_of_scope_rows": checked[0].out_of_scope_rows,
        "metric": metric,
        "models": list(map(_model, models, classifiers, checked)),
        "best": models[best[0]] if best else None,
        "comparisons": [
            {"model": models[one], "baseline": models[other], "verdict": lead.verdict}
            | lead._asdict()
            | {"classes": [each._asdict() for each in class_changes(checked[other], checked[one])]}
            for (one, other), lead in leads.items()
        ],
        "notes": [
            note for own in zip(models, classifiers, checked, strict=True) for note in _notes(*own)
        ],
    }


def _model(model: str, saved: SavedClassifier, checked: Checked) -> Record:
    low, high = checked.interval(checked.metric)
    record = {"model": model, **{k: v for k, v in vars(checked.scores).items() if v is not None}}
    record |= {"score": checked.scores.scores[checked.metric], "score_low": low, "score_high": high}
    if checked.kind != "class":
        return record
    return record | {
        "threshold": checked.threshold,
        "target_accuracy": saved.target_accuracy,
        "coverage": checked.coverage,
        "answered_accuracy": checked.answered_accuracy,
        "out_of_scope_answered": checked.out_of_scope_answered,
    }


def _notes(model: str, saved: SavedClassifier, checked: Checked) -> Iterator[str]:
    if saved.target_accuracy and checked.misses(saved.target_accuracy):
        yield (
            f"{model} misses its target of {target_words(saved.target_accuracy)}: only "
            f"{percent(checked.answered_accuracy)} of the rows that it is sure of are right. Run "
            "the study again with this file as its validation file."
        )
    if saved.unsure_below == NO_THRESHOLD:
        yield f"{model} marks every row as unsure, since no threshold reached its study's target."
    yield from (f"{model}: {caution.clause}." for caution in on_unknown_labels(checked))


def show(record: Record, task: Task) -> None:
    metric, models = record["metric"], record["models"]
    show_fact("File", f"{record['file']}, with the labels in {record['label']!r}")
    outside = f"; {record['out_of_scope_rows']:,} out of scope" * bool(record["out_of_scope_rows"])
    show_fact("Rows", f"{record['rows']:,} scored{outside}")
    headings = ["Model", *map(task.score_heading, task.shown)]
    headings.append(f"95% interval of {task.score_name(metric)}")
    show_table(headings, [_scores(each, task, metric) for each in models])
    if task.kind == "class":
        headings = ["Model", "Threshold", "Answered", "Right of those"]
        headings += ["Out of scope answered"] * bool(outside)
        show_table(headings, [_answered(each)[: len(headings)] for each in models])
    binary = [each for each in models if "roc_auc" in each]
    show_table(
        [f"For {binary[0]['positive']!r}" if binary else "", *BINARY_HEADINGS.values()],
        [[each["model"], *(figure(each[key]) for key in BINARY_HEADINGS)] for each in binary],
    )
    for each in record["comparisons"]:
        lead, low, high = (signed(100 * each[f"difference{end}"]) for end in ("", "_low", "_high"))
        print()
        show_fact(
            "Compared",
            f"{each['model']} {VERDICT_WORDS[each['verdict']]} {each['baseline']}: {lead} points "
            f"({low} to {high}) of {task.score_name(metric)} on {counted(record['rows'], 'row')}.",
        )
        show_table(
            ["Changed most", "Rows", "F1 before", "F1 after"],
            [
                [c["label"], f"{c['rows']:,}", figure(c["f1_before"]), figure(c["f1_after"])]
                for c in each["classes"][:SHOWN_CLASSES]
            ],
        )
    if record["notes"]:
        print()
        show_fact("Note", *with_hint(record["notes"]))


def _scores(model: Record, task: Task, metric: str) -> list[str]:
    ends = " to ".join(shown_score(model[end], metric) for end in ("score_low", "score_high"))
    return [model["model"], *(shown_score(model.get(name), name) for name in task.shown), ends]


def _answered(model: Record) -> list[str]:
    threshold = f"{model['threshold']:g}"
    shares = percent(model["coverage"]), percent(model["answered_accuracy"])
    return [model["model"], threshold, *shares, f"{model['out_of_scope_answered']:,}"]
