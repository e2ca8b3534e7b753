"""One answer for each dataset, and the table of the choices behind it."""

from dataclasses import dataclass
from typing import Any

from transformerbench.classify.evaluation import Tuning
from transformerbench.jobs.manifest import Manifest
from transformerbench.jobs.rows import only
from transformerbench.pipeline.summary import Answer, Claim, Headline
from transformerbench.recommend.choices import Choice, applicable
from transformerbench.recommend.classifiers import BaselineRow, FailedClassifier, ScoredClassifier
from transformerbench.recommend.decision import requirements_of
from transformerbench.recommend.evidence import Evidence
from transformerbench.recommend.inference_rows import InferenceRow
from transformerbench.recommend.prices import gpu_name, hourly_prices
from transformerbench.recommend.scores import ScoreColumns
from transformerbench.recommend.selection import select
from transformerbench.reporting.answer import claims, handover
from transformerbench.reporting.answer.capacity import CapacityRow
from transformerbench.reporting.answer.evidence import (
    ExportRow,
    PredictedEpoch,
    ProfileVerdict,
    evidence_of,
)
from transformerbench.reporting.answer.gpus import on_gpus
from transformerbench.reporting.answer.headline import command, headline
from transformerbench.reporting.answer.on_test_file import TestScoreRow
from transformerbench.reporting.answer.requirements import on_requirements
from transformerbench.reporting.answer.traffic import add_traffic
from transformerbench.reporting.answer.training_claim import on_training
from transformerbench.reporting.answer.verdict import NOTHING_TO_RECOMMEND, verdict
from transformerbench.reporting.answer.warnings import Situation, decisive_warnings
from transformerbench.reporting.tables import SectionResult, table_of


@dataclass(kw_only=True)
class ChoiceRow(ScoreColumns):
    """A row of choices.csv."""

    machine: str | None = None
    device: str | None = None
    model: str | None = None
    dataset: str | None = None
    rank: int = 0
    method: str | None = None
    training: str | None = None
    serving: str | None = None
    latency_ms: float | None = None
    memory_mib: float | None = None
    training_memory_mib: float | None = None
    seconds: float | None = None
    cost: float | None = None
    misses: str | None = None


def answers_of(
    manifest: Manifest, views: list[Manifest], parts: list[SectionResult]
) -> tuple[list[Answer], dict[str, Headline], SectionResult]:
    """`views` is the manifest narrowed to each machine, and `parts` are all their sections."""
    everything, prices, required = (
        evidence_of(parts),
        hourly_prices(views),
        requirements_of(manifest),
    )
    gpu_names = {view.machine_name: gpu_name(view) for view in views}
    answers, headlines, rows, details = [], {}, [], []
    for dataset in dict.fromkeys(entry.dataset for entry in manifest.entries if entry.dataset):
        evidence = everything.about(dataset)
        choices = select(evidence.classifiers, evidence, prices, required)
        answer = _answer(dataset, choices, evidence, manifest)
        profiles = everything.every(ProfileVerdict)  # another dataset's is better than none
        if choices and (bottleneck := claims.on_the_bottleneck(choices[0], profiles)):
            answer.claims.append(bottleneck)
        found = (
            handover.hand_over(choices[0], evidence, manifest) if choices else handover.Handover()
        )
        answer.saved_model, answer.code = found.folder, found.code
        answer.claims += found.claims
        details += found.rows
        if choices:
            answer.verdict = verdict(choices, required, found.test)
        traffic = evidence.every(CapacityRow)
        capacity = add_traffic(answer, traffic) if traffic else []
        situation = Situation(dataset, choices, evidence, required, manifest, found.test, capacity)
        answer.command = command(answer, situation.chosen, manifest)
        answer.warnings = [caution.sentences for caution in decisive_warnings(situation)]
        if answer.model or evidence.every(InferenceRow) or traffic:
            headlines[dataset] = headline(answer, situation, prices, gpu_names)
        if answer.learned is False:  # then how to serve it would contradict the verdict
            answer.claims = [c for c in answer.claims if c.topic in ("Requirements", "Train")]
        elif answer.model:
            answer.claims += on_gpus(answer.model, choices, evidence, gpu_names, prices, required)
        else:  # without any measurement, predictions still say which GPU suits each model
            for model in dict.fromkeys(epoch.model for epoch in evidence.every(PredictedEpoch)):
                for claim in on_gpus(model, [], evidence, gpu_names, prices, required):
                    claim.text = f"For {model}: {claim.text[0].lower()}{claim.text[1:]}"
                    answer.claims.append(claim)
        if answer.claims:
            answers.append(answer)
        rows += [_choice_row(choice, rank, evidence) for rank, choice in enumerate(choices, 1)]
    answers.sort(key=lambda answer: not answer.method)
    result = SectionResult()
    if any(map(everything.every, (InferenceRow, ScoredClassifier, FailedClassifier, BaselineRow))):
        result.tables["choices"] = table_of(ChoiceRow, rows)
    for name, kind in handover.TABLES.items():
        if everything.every(ExportRow if kind is TestScoreRow else BaselineRow):
            result.tables[name] = table_of(kind, only(kind, details))
    return answers, headlines, result


def _answer(dataset: str, choices: list[Choice], evidence: Evidence, manifest: Manifest) -> Answer:
    required = requirements_of(manifest)
    if not choices:
        answer = Answer(dataset=dataset, verdict=NOTHING_TO_RECOMMEND)
        if tried := evidence.every(InferenceRow):
            answer.meets_requirements = False if required else None
            answer.claims.append(claims.nothing_to_serve(tried[0].machine))
        return answer
    chosen = choices[0]
    training, serving = chosen.training, chosen.serving
    answer = Answer(
        dataset=dataset,
        learned=training.learned if training else None,
        method=training.method.name if training else None,
        metric=training.metric if training else None,
        label_kind=training.label_kind if training else None,
        machine=chosen.row.machine,
        device=chosen.row.device,
        model=chosen.row.model,
        training=(training.tuning or Tuning()).settings if training else None,
        serving=serving.settings if serving else None,
        values=chosen.values,
    )
    if checked := applicable(required, training):
        answer.meets_requirements = not chosen.misses
        answer.claims.append(on_requirements(choices, checked, manifest))
    if training:
        answer.claims.append(on_training(training, evidence, manifest))
    elif evidence.every(FailedClassifier):
        answer.meets_requirements = False if required else None
        text = "No configuration has a score, so the accuracy is unknown."
        answer.claims.append(Claim(topic="Train", text=text, evidence="finetune", source=None))
    answer.claims.append(claims.on_serving(chosen, evidence, manifest))
    if training and serving and (training.tuning or chosen.scored):
        answer.claims.append(claims.on_served_accuracy(training, chosen))
    return answer


def _choice_row(choice: Choice, rank: int, evidence: Evidence) -> ChoiceRow:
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
        row.serving = claims.serving_words(choice.serving, evidence.every(InferenceRow))
    elif training and training.speed and training.speed.engine:
        row.serving = f"{training.speed.engine}, fp32"
    return row
