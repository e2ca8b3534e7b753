"""One answer for each dataset, and the table of the choices behind it."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from transformerbench.classify.records import Decision
from transformerbench.jobs.manifest import Manifest
from transformerbench.pipeline.summary import Answer, Claim, Headline
from transformerbench.recommend.choices import (
    Choice,
    Prices,
    Requirements,
    applicable,
    choices_of,
    ranked,
)
from transformerbench.recommend.evidence import Evidence, only
from transformerbench.recommend.prices import gpu_name, price_of
from transformerbench.recommend.training_rows import ScoreColumns, ScoredConfiguration, ScoredLinear
from transformerbench.reporting.answer import claims, handover
from transformerbench.reporting.answer.gpus import on_gpus
from transformerbench.reporting.answer.headline import command, headline
from transformerbench.reporting.answer.on_test_file import TestScoreRow
from transformerbench.reporting.answer.traffic import add_traffic
from transformerbench.reporting.answer.training_claim import on_training
from transformerbench.reporting.answer.verdict import NOTHING_TO_RECOMMEND, verdict
from transformerbench.reporting.answer.warnings import Situation, decisive_warnings
from transformerbench.reporting.tables import SectionResult, table_of
from transformerbench.tasks.task import varies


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


def decide(
    manifest: Manifest, views: list[Manifest], parts: list[SectionResult]
) -> tuple[list[Answer], dict[str, Headline], SectionResult]:
    """`views` is the manifest narrowed to each machine, and `parts` are all their sections."""
    all_evidence = Evidence.of(parts)
    gpu_names, prices = _hardware(views)
    required: Requirements = manifest.study.get("requirements") or {}
    answers, headlines, rows, details = [], {}, [], []
    for dataset in dict.fromkeys(entry.dataset for entry in manifest.entries if entry.dataset):
        evidence = all_evidence.about(dataset)
        choices = ranked(choices_of(evidence, prices, required), required)
        answer = _answer(dataset, choices, evidence, required, manifest)
        found = (
            handover.hand_over(choices[0], evidence, manifest) if choices else handover.Handover()
        )
        answer.saved_model, answer.code = found.folder, found.code
        answer.claims += found.claims
        details += found.rows
        if choices:
            answer.verdict = verdict(choices, required, found.test)
        capacity = add_traffic(answer, evidence.capacity) if evidence.capacity else []
        situation = Situation(dataset, choices, evidence, required, manifest, found.test, capacity)
        answer.command = command(answer, situation.chosen, manifest)
        answer.warnings = decisive_warnings(situation)
        if answer.model or evidence.inference or evidence.capacity:
            headlines[dataset] = headline(answer, situation, prices, gpu_names)
        if answer.learned is False:  # then how to serve it would contradict the verdict
            answer.claims = [c for c in answer.claims if c.topic in ("Requirements", "Train")]
        elif answer.model:
            answer.claims += on_gpus(answer.model, choices, evidence, gpu_names, prices, required)
        else:  # without any measurement, predictions still say which GPU suits each model
            for model in dict.fromkeys(epoch.model for epoch in evidence.epochs):
                for claim in on_gpus(model, [], evidence, gpu_names, prices, required):
                    claim.text = f"For {model}: {claim.text[0].lower()}{claim.text[1:]}"
                    answer.claims.append(claim)
        if answer.claims:
            answers.append(answer)
        rows += [_choice_row(choice, rank, evidence) for rank, choice in enumerate(choices, 1)]
    answers.sort(key=lambda answer: not answer.training)
    result = SectionResult()
    if all_evidence.inference or all_evidence.configurations or all_evidence.baselines:
        result.tables["choices"] = table_of(ChoiceRow, rows)
    for name, kind in handover.TABLES.items():
        if all_evidence.exports if kind is TestScoreRow else all_evidence.baselines:
            result.tables[name] = table_of(kind, only(kind, details))
    return answers, headlines, result


def decision(
    manifest: Manifest, views: list[Manifest], parts: list[SectionResult], saves_fine_tuned: bool
) -> Decision:
    """What `decide` will recommend, from the sections of one dataset."""
    evidence, (_, prices) = Evidence.of(parts), _hardware(views)
    required: Requirements = manifest.study.get("requirements") or {}

    def best(among: Evidence) -> ScoredConfiguration | None:
        choices = ranked(choices_of(among, prices, required), required)
        return choices[0].training if choices else None

    to_train = winner = best(evidence)
    if saves_fine_tuned and not (winner and winner.method == "fine-tuned"):
        to_train = best(replace(evidence, linear=[]))
    trains = to_train and to_train.method == "fine-tuned" and varies(to_train.predicted)
    wanted = to_train and trains and (to_train.learned or saves_fine_tuned)
    choices = ranked(choices_of(evidence, prices, required), required)
    return Decision(
        to_serve=_to_serve([choice for choice in choices if choice.recipe == choices[0].recipe]),
        winner=handover.winner_of(winner, manifest) if winner else None,
        to_train=Path(str(to_train.by_fold[0].record)) if to_train and wanted else None,
    )


def serving_decision(
    manifest: Manifest, views: list[Manifest], parts: list[SectionResult]
) -> Decision:
    """How `decide` would serve the one model that these sections have timed."""
    evidence, (_, prices) = Evidence.of(parts), _hardware(views)
    required: Requirements = manifest.study.get("requirements") or {}
    choices = ranked(choices_of(evidence, prices, required), required)
    if not any(choice.serving for choice in choices):  # other models' classifiers have hidden it
        untrained = replace(evidence, configurations=[], linear=[])
        choices = ranked(choices_of(untrained, prices, {}), {})
    return Decision(to_serve=_to_serve(choices))


def _to_serve(choices: list[Choice]) -> dict[str, dict[str, dict[str, Any]]]:
    """The setting of the first choice on each machine and device."""
    found: dict[str, dict[str, dict[str, Any]]] = {}
    for row in filter(None, (choice.serving for choice in choices)):
        options = {key: row.settings[key] for key in ("engine", "dtype", "attention", "max_length")}
        found.setdefault(row.machine, {}).setdefault(row.device, options)
    return found


def _hardware(views: list[Manifest]) -> tuple[dict[str, str], Prices]:
    """Each machine's GPU, and the price of an hour on each machine and device."""
    prices = {
        (view.machine_name, device): price
        for view in views
        for device in ("cpu", "cuda", "mps")
        if (price := price_of(view, device)) is not None
    }
    return {view.machine_name: gpu_name(view) for view in views}, prices


def _answer(
    dataset: str,
    choices: list[Choice],
    evidence: Evidence,
    required: Requirements,
    manifest: Manifest,
) -> Answer:
    if not choices:
        answer = Answer(dataset=dataset, verdict=NOTHING_TO_RECOMMEND)
        if evidence.inference:
            answer.meets_requirements = False if required else None
            answer.claims.append(claims.nothing_to_serve(evidence.inference[0].machine))
        return answer
    chosen = choices[0]
    training, serving = chosen.training, chosen.serving
    answer = Answer(
        dataset=dataset,
        learned=training.learned if training else None,
        method=training.method if training else None,
        metric=training.metric if training else None,
        label_kind=training.label_kind if training else None,
        machine=chosen.row.machine,
        device=chosen.row.device,
        model=chosen.row.model,
        training=training.settings if training else None,
        serving=serving.settings if serving else None,
        values=chosen.values,
    )
    if checked := applicable(required, training):
        answer.meets_requirements = not chosen.misses
        answer.claims.append(claims.on_requirements(choices, checked, manifest))
    if training:
        answer.claims.append(on_training(training, evidence, manifest))
    elif evidence.configurations:  # fine-tuning was tried, and every configuration failed
        answer.meets_requirements = False if required else None
        text = "No configuration has a score, so the accuracy is unknown."
        answer.claims.append(Claim(topic="Train", text=text, evidence="finetune", source=None))
    answer.claims.append(claims.on_serving(chosen, evidence, manifest))
    if training and serving and (training.method == "fine-tuned" or chosen.scored):
        answer.claims.append(claims.on_served_accuracy(training, chosen))
    if bottleneck := claims.on_the_bottleneck(chosen, evidence.profiles):
        answer.claims.append(bottleneck)
    return answer


def _choice_row(choice: Choice, rank: int, evidence: Evidence) -> ChoiceRow:
    row = ChoiceRow.of(choice.row, choice.values, rank=rank)
    row.misses = ", ".join(choice.misses) or None
    if choice.training:
        row.training = claims.training_words(choice.training)
    if choice.serving:  # "cut at 128" is a public value of this column
        row.serving = claims.serving_words(choice.serving, evidence.inference, truncated="cut")
    elif isinstance(choice.training, ScoredLinear) and choice.training.speed.engine:
        row.serving = f"{choice.training.speed.engine}, fp32"
    return row
