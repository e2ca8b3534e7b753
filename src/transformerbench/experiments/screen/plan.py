"""The screen, which comes first, and the scores of its encoders under each inference setting."""

from transformerbench.checkpoints.sizes import size_of
from transformerbench.classify.methods.frozen.method import METHOD, MOST_TOKENS
from transformerbench.classify.scoring import ScoringJob
from transformerbench.experiments.screen.config import ScreenJob, ScreenSection
from transformerbench.pipeline.plan import Experiment, Plan
from transformerbench.pipeline.steps import (
    FITTERS,
    MODEL_LIBRARIES,
    Cost,
    Job,
    Step,
    model_cost,
    token_seconds,
)

LIBRARIES = (*MODEL_LIBRARIES, *FITTERS, "babel", "pandas", "sentencepiece", "tokenizers")
LOSSY_SHARE = 0.2  # of fp32's time: lower precisions are quicker, and the hardware lacks some
FINISHING_SHARE = 0.5  # of the candidates' rows, since some are dropped on a sample


def _screening_cost(job: Job) -> Cost:
    settings = ScreenJob.model_validate(job.spec.settings)
    sizes = list(map(size_of, settings.models.values()))
    tokens = FINISHING_SHARE * job.tokens(settings.max_rows, settings.max_length)
    seconds = sum(tokens * token_seconds(job, size) for size in sizes)
    cost = model_cost(job, 3 * len(sizes), seconds * (0.5 if settings.precision == "auto" else 1))
    vector_bytes = (
        4
        * (3 if settings.blend else 1)
        * min(job.rows, settings.max_rows or job.rows)
        * sum(s.width for s in sizes)
    )
    limit = 60 * (settings.minutes or cost.seconds)
    return Cost(
        min(cost.seconds, limit),
        cost.memory_mb + 3 * vector_bytes / 1e6,
        FINISHING_SHARE * vector_bytes,
        clocked_seconds=limit if limit < cost.seconds else 0,
    )


def _refit_seconds(job: Job) -> float:
    """Should the largest encoder win, it embeds what the screen left out."""
    settings = ScreenJob.model_validate(job.spec.settings)
    rows = 0 if settings.minutes else max(0, job.rows - (settings.max_rows or job.rows))
    return rows * job.row_tokens(settings.max_length) * token_seconds(job)


def _scoring_cost(job: Job) -> Cost:
    servings = ScoringJob.model_validate(job.spec.settings).servings
    tokens = len(servings) * min(job.tokens() / 5, MOST_TOKENS)
    return model_cost(job, 1, LOSSY_SHARE * tokens * token_seconds(job))


SCREEN = Step(
    "screen",
    LIBRARIES,
    _screening_cost,
    tables=("screen",),
    decides=True,
    refit_seconds=_refit_seconds,
)
SCORE = Step(
    "score",
    LIBRARIES,
    _scoring_cost,
    tables=("served",),
    decides=True,
    modules=("transformerbench.classify.methods.frozen.scoring",),
)


def add_jobs(plan: Plan) -> None:
    if not (section := plan.study.section(ScreenSection)):
        return
    names = _candidates(plan, section)
    for each in plan.study.datasets_of(section):
        dataset = each.name
        settings = ScreenJob(
            **vars(section.splitting()),
            metric=plan.manifest.metrics[dataset],
            minutes=section.minutes,
            other_rows=section.other_rows,
            sizes_rows=section.max_rows == "auto",
            may_hold_out=len(plan.study.classifier_sections(each)) == 1,
            max_length=section.max_length,
            precision=section.dtype,
            blend=section.blend,
            models={name: plan.pins[name] for name in names},
            order=names,
        )
        inputs = {"examples": plan.examples[dataset]}
        plan.screens[dataset] = plan.add(
            SCREEN, settings=settings, dataset=dataset, target=plan.best_target, inputs=inputs
        )
        if not section.max_length:
            plan.manifest.read_in_pieces.append(dataset)


def _candidates(plan: Plan, section: ScreenSection) -> list[str]:
    """The study's own models come first, and the quickest first among them."""
    listed = [model.name for model in plan.study.models_of(section)]
    listed.sort(key=lambda name: size_of(plan.pins[name]).layers)
    curated = section.suggested_models(bool(plan.study.models))
    return list(dict.fromkeys([*listed, *(name for name in curated if name in plan.pins)]))


def add_scoring(plan: Plan) -> None:
    """Where inference is timed too, each lower precision is scored on a fold."""
    for (dataset, model, target, _), timed in plan.timed:
        screen, pin = plan.screens.get(dataset), plan.pins[model]
        paired = plan.manifest.is_paired(dataset)
        lossy = [
            s
            for s in timed.servings
            if s.dtype != "fp32" and METHOD.can_serve(s.max_length, paired)
        ]
        if screen and lossy and (pin.finalist or model in screen.spec.candidates):
            own = {"method": METHOD.name, "model": model, "servings": lossy}
            plan.add(
                SCORE,
                settings=timed.model_copy(update=own),
                dataset=dataset,
                model=model,
                pin=pin.for_output("embeddings"),
                target=target,
                inputs={"examples": plan.examples[dataset], "screen": screen.record},
            )


EXPERIMENT = Experiment(
    name="screen",
    section=ScreenSection,
    steps=(SCREEN, SCORE),
    plan=add_jobs,
    analyses=("transformerbench.experiments.screen.analysis",),
    evidence="transformerbench.experiments.screen.evidence",
    finish=add_scoring,
)
