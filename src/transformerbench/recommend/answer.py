"""One answer for each dataset, and the table of the choices behind it."""

from collections import defaultdict

from transformerbench.pipeline.manifest import Manifest
from transformerbench.pipeline.summary import Answer, Claim
from transformerbench.recommend import claims
from transformerbench.recommend.accuracy import AXES
from transformerbench.recommend.choices import (
    LIMITS,
    Choice,
    Evidence,
    applicable,
    choices_of,
    ranked,
)
from transformerbench.recommend.gpus import on_gpus
from transformerbench.recommend.speed import SETTING
from transformerbench.reporting.tables import SUBJECT, Row, SectionResult, frame
from transformerbench.simulator.catalogue import reported_gpu

COLUMNS = [
    *SUBJECT,
    "rank",
    "training",
    "serving",
    *(limit.quantity for limit in LIMITS.values()),
    "misses",
]


def decide(
    manifest: Manifest, views: list[Manifest], parts: list[SectionResult]
) -> tuple[list[Answer], SectionResult]:
    found: dict[str, list[Row]] = defaultdict(list)
    for name, rows in (item for part in parts for item in part.rows.items()):
        found[name] += rows
    cards, prices = _hardware(manifest, views)
    asked = manifest.study.get("requirements") or {}
    answers, table = [], []
    for dataset in dict.fromkeys(entry.dataset for entry in manifest.entries if entry.dataset):
        evidence: Evidence = defaultdict(
            list,
            {name: [r for r in rows if r["dataset"] == dataset] for name, rows in found.items()},
        )
        choices = ranked(choices_of(evidence, prices, asked), asked)
        answer = _answer(dataset, choices, evidence, found["profiles"], manifest)
        # Without any measurement, predictions still say where each model would go.
        for model in (
            [answer.model]
            if answer.model
            else dict.fromkeys(r["model"] for r in evidence["epochs"])
        ):
            for claim in on_gpus(model, choices, evidence, cards, prices, asked):
                claim.text = (
                    claim.text
                    if choices
                    else f"For {model}: {claim.text[0].lower()}{claim.text[1:]}"
                )
                answer.claims.append(claim)
        answers += [answer] * bool(answer.claims)
        table += [_row(choice, rank, evidence) for rank, choice in enumerate(choices, 1)]
    answers.sort(key=lambda answer: not answer.training)
    timed = any(entry.step in ("inference", "finetune") for entry in manifest.entries)
    return answers, SectionResult({"choices": frame(table, COLUMNS)} if timed else {})


def _hardware(
    manifest: Manifest, views: list[Manifest]
) -> tuple[dict[str, str], dict[tuple[str, str], float]]:
    """Each machine's GPU, and the price of an hour on each machine and device."""
    own = {m["name"]: m.get("price_per_hour") for m in manifest.study.get("machines", [])}
    listed = manifest.epochs.prices if manifest.epochs else {}
    cards, prices = {}, {}
    for view in views:
        name, card = view.machine_name, reported_gpu(view.machine.gpu)
        cards[name] = card.name if card else view.machine.gpu or name
        for device in ("cpu", "cuda", "mps"):
            of_card = listed.get(cards[name]) if device == "cuda" else None
            known = (own.get(name), manifest.study.get("price_per_hour"), of_card)
            if (price := next((each for each in known if each is not None), None)) is not None:
                prices[name, device] = price
    return cards, prices


def _answer(
    dataset: str, choices: list[Choice], evidence: Evidence, profiles: list[Row], manifest: Manifest
) -> Answer:
    if not choices:
        unmet = False if manifest.study.get("requirements") and evidence["inference"] else None
        said = [claims.nothing_to_serve(row["machine"]) for row in evidence["inference"][:1]]
        return Answer(dataset=dataset, meets_requirements=unmet, claims=said)
    chosen = choices[0]
    training, serving = chosen.training, chosen.serving
    answer = Answer(
        **{key: chosen.row[key] for key in SUBJECT},
        training=training and {key: training[key] for key in AXES},
        serving=serving and {key: serving[key] for key in SETTING},
        values=chosen.values,
    )
    if asked := applicable(manifest.study.get("requirements") or {}, bool(training)):
        answer.meets_requirements = not chosen.misses
        answer.claims.append(claims.on_requirements(choices, asked, manifest))
    if training:
        answer.claims.append(claims.on_training(chosen, evidence, manifest))
    elif evidence["finetune_summary"]:  # it was tried, and nothing came of it
        answer.meets_requirements = False if manifest.study.get("requirements") else None
        text = "No configuration has a score, so nothing is known of accuracy."
        answer.claims.append(Claim(topic="Train", text=text, evidence="finetune", source=None))
    answer.claims.append(claims.on_serving(chosen, evidence, manifest))
    if training and serving:
        answer.claims.append(claims.on_its_score(chosen))
    answer.claims += claims.on_the_bottleneck(chosen, profiles)
    return answer


def _row(choice: Choice, rank: int, evidence: Evidence) -> Row:
    return (
        {key: choice.row[key] for key in SUBJECT}
        | choice.values
        | {
            "rank": rank,
            "training": choice.training and claims.training_words(choice.training),
            "serving": choice.serving
            and claims.serving_words(choice.serving, evidence["inference"]),
            "misses": ", ".join(choice.misses) or None,
        }
    )
