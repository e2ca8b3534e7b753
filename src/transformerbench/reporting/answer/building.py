"""One answer for each dataset, and the table of the choices behind it."""

from dataclasses import dataclass
from typing import Any

from transformerbench.classify.evaluation import Tuning
from transformerbench.classify.metrics import BINARY_SCORES, SCORES, ScoreColumns
from transformerbench.jobs.manifest import Manifest
from transformerbench.jobs.rows import TableRow, only
from transformerbench.pipeline.summary import Answer, Claim, Headline
from transformerbench.recommend.choices import Choice, applicable
from transformerbench.recommend.classifiers import BaselineRow, FailedClassifier, ScoredClassifier
from transformerbench.recommend.inference_rows import InferenceRow
from transformerbench.reporting.answer import claims, handover
from transformerbench.reporting.answer.capacity import CapacityRow
from transformerbench.reporting.answer.evidence import (
    ExportRow,
    PredictedEpoch,
    Situation,
    is_about,
    rows_of,
)
from transformerbench.reporting.answer.gpus import on_gpus
from transformerbench.reporting.answer.headline import command, headline, scope
from transformerbench.reporting.answer.on_test_file import TestScoreRow
from transformerbench.reporting.answer.requirements import on_requirements
from transformerbench.reporting.answer.traffic import add_traffic
from transformerbench.reporting.answer.training_claim import on_training
from transformerbench.reporting.answer.verdict import NOTHING_TO_RECOMMEND, verdict
from transformerbench.reporting.answer.warnings import decisive_warnings
from transformerbench.reporting.tables import SectionResult, table_of


@dataclass(kw_only=True)
class ChoiceRow(ScoreColumns):
    """A row of choices.csv."""

    machine: str
    device: str
    model: str
    dataset: str | None
    rank: int
    method: str | None = None
    training: str | None = None
    serving: str | None = None
    latency_ms: float | None
    memory_mib: float | None
    training_memory_mib: float | None
    seconds: float | None
    cost: float | None
    misses: str | None
    precision_binary: float | None
    recall_binary: float | None
    roc_auc: float | None
    average_precision: float | None


def answers_of(
    manifest: Manifest, views: list[Manifest], parts: list[SectionResult]
) -> tuple[list[Answer], dict[str, Headline], SectionResult]:
    """`views` is the manifest narrowed to each machine, and `parts` are all their sections."""
    everything, answers, headlines = rows_of(parts), [], {}
    rows: list[TableRow] = []
    for dataset in dict.fromkeys(entry.dataset for entry in manifest.entries if entry.dataset):
        own = [row for row in everything if is_about(row, dataset)]
        situation, answer = Situation(own, manifest, views, dataset), Answer(dataset=dataset)
        if chosen := situation.chosen:
            _describe(chosen, answer, situation)
            rows += handover.hand_over(chosen, answer, situation)
            answer.decision, answer.verdict, answer.next_step = verdict(chosen, situation)
            if (basis := situation.basis) and answer.decision != "stop":
                answer.scope = scope(basis)
        else:
            _describe_no_choice(answer, situation)
        if traffic := situation.every(CapacityRow):
            situation.capacity = add_traffic(answer, traffic)
        answer.command = command(answer, situation)
        answer.warnings = [caution.sentences for caution in decisive_warnings(situation)]
        if answer.model or situation.every(InferenceRow) or traffic:
            headlines[dataset] = headline(answer, situation)
        if answer.learned is False:  # then how to serve it would contradict the verdict
            answer.claims = [c for c in answer.claims if c.topic in ("Requirements", "Train")]
        elif answer.model and not (blended := _blended(situation)):
            answer.claims += on_gpus(answer.model, situation)
        else:  # without any measurement, predictions still say which GPU suits each model
            predicted = dict.fromkeys(epoch.model for epoch in situation.every(PredictedEpoch))
            for model in (m for m in predicted if not answer.model or m in blended):
                for claim in on_gpus(model, situation):
                    if answer.model:
                        claim.warnings.append(
                            f"a GPU's time is that of {model} alone, and not the blend's"
                        )
                    else:
                        claim.text = f"For {model}: {claim.text[0].lower()}{claim.text[1:]}"
                    answer.claims.append(claim)
        if answer.claims:
            answers.append(answer)
        rows += (_choice_row(c, rank, situation) for rank, c in enumerate(situation.choices, 1))
    answers.sort(key=lambda answer: not answer.method)
    result, weighed = (
        SectionResult(),
        (InferenceRow, ScoredClassifier, FailedClassifier, BaselineRow),
    )
    if any(isinstance(row, weighed) for row in everything):
        result.tables["choices"] = table_of(ChoiceRow, only(ChoiceRow, rows))
    for name, kind in handover.TABLES.items():
        if only(ExportRow if issubclass(kind, TestScoreRow) else BaselineRow, everything):
            result.tables[name] = table_of(kind, [row for row in rows if type(row) is kind])
    return answers, headlines, result


def _blended(situation: Situation) -> list[str]:
    """The encoders of the chosen blend."""
    row = situation.basis.row if situation.basis else None
    return row.encoders if row and row.evaluation.blend else []


def _describe_no_choice(answer: Answer, situation: Situation) -> None:
    answer.verdict = NOTHING_TO_RECOMMEND
    if tried := situation.every(InferenceRow):
        answer.meets_requirements = False if situation.required else None
        answer.claims.append(claims.nothing_to_serve(tried[0].machine))


def _describe(chosen: Choice, answer: Answer, situation: Situation) -> None:
    training, serving, said = chosen.training, chosen.serving, answer.claims
    if basis := situation.basis:
        scores = {name: basis.values[name] for name in (*SCORES, *BINARY_SCORES)}
        answer.scored_on, answer.scores = basis.checked.source, scores
    answer.machine, answer.device = chosen.place
    answer.model, answer.values = chosen.row.model, chosen.values
    answer.serving = chosen.settings
    if checked := applicable(situation.required, training):
        answer.meets_requirements = not (basis.judged if basis else chosen).misses
        said.append(on_requirements(situation, checked))
    if training:
        answer.learned, answer.method = training.learned, training.method.name
        answer.metric, answer.label_kind = training.metric, training.label_kind
        datasets = situation.manifest.study.get("datasets", [])
        answer.label = next((d.get("label") for d in datasets if d["name"] == answer.dataset), None)
        answer.training = (training.tuning or Tuning()).settings
        said.append(on_training(training, situation))
    elif situation.every(FailedClassifier):
        answer.meets_requirements = False if situation.required else None
        text = "No configuration has a score, so the accuracy is unknown."
        said.append(Claim(topic="Train", text=text, evidence="finetune", source=None))
    said.append(claims.on_serving(chosen, situation))
    if training and serving and (training.tuning or chosen.scored):
        said.append(claims.on_served_accuracy(training, chosen))
    said += claims.on_the_bottleneck(chosen, situation)


def _choice_row(choice: Choice, rank: int, situation: Situation) -> ChoiceRow:
    on, training = choice.row, choice.training
    values: dict[str, Any] = choice.values
    row = ChoiceRow(
        machine=on.machine,
        device=on.device,
        model=on.model,
        dataset=on.dataset,
        rank=rank,
        misses=", ".join(choice.misses) or None,
        **values,
    )
    if training:
        row.method, row.training = training.method.name, training.evaluation.training
    if choice.serving:
        row.serving = claims.serving_words(choice.serving, situation.every(InferenceRow))
    elif training and training.speed and training.speed.engine:
        row.serving = f"{training.speed.engine}, {training.speed.dtype}"
    return row
