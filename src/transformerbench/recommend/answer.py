"""One answer for each dataset, and the table of the choices behind it."""

from dataclasses import dataclass

from transformerbench.pipeline.manifest import Manifest
from transformerbench.pipeline.summary import Answer, Claim
from transformerbench.recommend import claims
from transformerbench.recommend.choices import (
    Choice,
    Prices,
    Requirements,
    applicable,
    choices_of,
    ranked,
)
from transformerbench.recommend.evidence import Evidence
from transformerbench.recommend.gpus import on_gpus
from transformerbench.reporting.tables import SectionResult, TableRow, table_of
from transformerbench.simulator.catalogue import reported_gpu


@dataclass(kw_only=True)
class ChoiceRow(TableRow):
    """A row of choices.csv."""

    machine: str | None = None
    device: str | None = None
    model: str | None = None
    dataset: str | None = None
    rank: int = 0
    training: str | None = None
    serving: str | None = None
    accuracy: float | None = None
    f1: float | None = None
    latency_ms: float | None = None
    memory_mib: float | None = None
    training_memory_mib: float | None = None
    seconds: float | None = None
    cost: float | None = None
    misses: str | None = None


def decide(
    manifest: Manifest, views: list[Manifest], parts: list[SectionResult]
) -> tuple[list[Answer], SectionResult]:
    """`views` is the manifest narrowed to each machine, and `parts` are all their sections."""
    all_evidence = Evidence.of(parts)
    gpu_names, prices = _hardware(manifest, views)
    required: Requirements = manifest.study.get("requirements") or {}
    answers, rows = [], []
    for dataset in dict.fromkeys(entry.dataset for entry in manifest.entries if entry.dataset):
        evidence = all_evidence.about(dataset)
        choices = ranked(choices_of(evidence, prices, required), required)
        answer = _answer(dataset, choices, evidence, required, manifest)
        if answer.model:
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
    if all_evidence.inference or all_evidence.configurations:
        result.tables["choices"] = table_of(ChoiceRow, rows)
    return answers, result


def _hardware(manifest: Manifest, views: list[Manifest]) -> tuple[dict[str, str], Prices]:
    """Each machine's GPU, and the price of an hour on each machine and device."""
    by_machine = {m["name"]: m.get("price_per_hour") for m in manifest.study.get("machines", [])}
    by_gpu = manifest.epochs.prices if manifest.epochs else {}
    gpu_names, prices = {}, {}
    for view in views:
        name, gpu = view.machine_name, reported_gpu(view.machine.gpu)
        gpu_names[name] = gpu.name if gpu else view.machine.gpu or name
        for device in ("cpu", "cuda", "mps"):
            gpu_price = by_gpu.get(gpu_names[name]) if device == "cuda" else None
            known = (by_machine.get(name), manifest.study.get("price_per_hour"), gpu_price)
            if (price := next((each for each in known if each is not None), None)) is not None:
                prices[name, device] = price
    return gpu_names, prices


def _answer(
    dataset: str,
    choices: list[Choice],
    evidence: Evidence,
    required: Requirements,
    manifest: Manifest,
) -> Answer:
    if not choices:
        answer = Answer(dataset=dataset)
        if evidence.inference:
            answer.meets_requirements = False if required else None
            answer.claims.append(claims.nothing_to_serve(evidence.inference[0].machine))
        return answer
    chosen = choices[0]
    training, serving = chosen.training, chosen.serving
    answer = Answer(
        dataset=dataset,
        machine=chosen.row.machine,
        device=chosen.row.device,
        model=chosen.row.model,
        training=training.settings if training else None,
        serving=serving.settings if serving else None,
        values=chosen.values,
    )
    if checked := applicable(required, bool(training)):
        answer.meets_requirements = not chosen.misses
        answer.claims.append(claims.on_requirements(choices, checked, manifest))
    if training:
        answer.claims.append(claims.on_training(training, evidence, manifest))
    elif evidence.configurations:  # fine-tuning was tried, and every configuration failed
        answer.meets_requirements = False if required else None
        text = "No configuration has a score, so the accuracy is unknown."
        answer.claims.append(Claim(topic="Train", text=text, evidence="finetune", source=None))
    answer.claims.append(claims.on_serving(chosen, evidence, manifest))
    if training and serving:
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
    return row
