"""The screen's table and findings."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

from transformerbench.classify.finalists import Screened, ScreenedModel
from transformerbench.classify.metrics import ScoreColumns, main_scores
from transformerbench.experiments.screen.evidence import gather
from transformerbench.jobs.manifest import Manifest
from transformerbench.jobs.rows import JobRow, job_results
from transformerbench.recommend.classifiers import ScoredClassifier
from transformerbench.reporting.answer.score_words import one_score, score_words
from transformerbench.reporting.tables import ReportSection, SectionResult, table_of, unfinished
from transformerbench.wording import duration, figure, listing, percent

NOT_DOWNLOADED = "it could not be downloaded"


@dataclass(kw_only=True)
class ScreenRow(ScoreColumns, JobRow):
    """A row of screen.csv."""

    rows: int | None = None
    embed_seconds: float | None = None
    engine: str | None = None
    dtype: str | None = None
    agreement: float | None = None
    rows_per_s: float | None = None
    latency_ms: float | None = None
    peak_mib: float | None = None
    truncated_share: float | None = None
    long_share: float | None = None
    kernel_score: float | None = None
    needed_seconds: float | None = None
    status: str = "ok"  # type: ignore[assignment]  # it may also be `dropped`


def analyse(manifest: Manifest) -> SectionResult:
    scored = gather(manifest)
    result, rows = SectionResult(rows=scored), []
    for _, shared, job in job_results(manifest, "screen", Screened):
        if not job:
            rows.append(ScreenRow(**vars(shared)))
            result.warnings += unfinished("Screening", [shared])
            continue
        broken = []
        for model in job.models:
            own = replace(shared.ended(model), model=model.name)
            rows.append(_screen_row(own, model))
            kernels = (r for r in scored if r.evaluation == model.kernel)
            rows[-1].kernel_score = next((row.score for row in kernels), None)
            if not model.needed_seconds:
                broken.append(own)
        absent = replace(shared, status="skipped", reason=NOT_DOWNLOADED)
        rows += (ScreenRow(**vars(replace(absent, model=name))) for name in manifest.unavailable)
        own_rows = [row for row in scored if row.dataset == shared.dataset]
        if best := max(own_rows, key=lambda row: row.merit, default=None):
            tried = sum(model.rows > 0 for model in job.models)
            among = (
                f"the best of {tried} frozen encoders" if tried > 1 else "the only frozen encoder"
            )
            name = best.method.in_verdict.format(best.model)
            text = f"On {best.dataset}, {name} was {among} that ran, at {score_words(best)}."
            result.findings.append(text)
            result.describing[text] = best
            result.findings += _on_pieces(job.models[0], own_rows[0])
        if late := [model for model in job.models if model.needed_seconds]:
            names = listing(f"{m.name} (about {duration(m.needed_seconds)} more)" for m in late)
            result.findings.append(f"With more time in screen.minutes, it would go on to {names}.")
        result.warnings += unfinished("Screening", broken)
    if manifest.unavailable:
        result.warnings.append(
            f"{listing(manifest.unavailable.values())} could not be downloaded, so the screen "
            "went on without. Run again to try once more."
        )
    result.tables["screen"] = table_of(ScreenRow, rows)
    return result


def _on_pieces(model: ScreenedModel, row: ScoredClassifier) -> Iterator[str]:
    if not (pieces := model.pieces):
        return
    text = (
        f"{percent(pieces.share)} of the texts of {row.dataset} are longer than the "
        f"{pieces.limit:,} tokens that {model.name} takes, and are read in pieces. That is "
        f"{figure(pieces.work)} times the work of truncating them"
    )
    if truncated := pieces.truncated_scores:
        whole, cut = (one_score(row.task, row.metric, s) for s in (row, main_scores(truncated)))
        text += f", and gives {whole} in place of about {cut}"
    yield f"{text}."


def _screen_row(job: JobRow, model: ScreenedModel) -> ScreenRow:
    row = ScreenRow(
        **vars(job),
        **main_scores(model.scores).scores,
        rows=model.rows or None,
        embed_seconds=model.embed_seconds,
        truncated_share=model.truncated_share,
        long_share=model.pieces.share if model.pieces else None,
        agreement=model.agreement,
        needed_seconds=model.needed_seconds,
    )
    if speed := model.speed:
        row.engine, row.dtype, row.rows_per_s = speed.engine, speed.dtype, speed.rows_per_s
        row.latency_ms, row.peak_mib = speed.latency_ms, speed.peak_mib
    if model.status == "ok" and not model.evaluation:
        behind = "on a sample, it added too little to the others"
        why = "the time was up" if model.needed_seconds else behind
        row.status, row.reason = "dropped", why
    return row


SECTIONS = (
    ReportSection(
        name="screen",
        steps=("screen",),
        analyse=analyse,
        tables={"screen": ScreenRow},
        title="Which encoder",
        templates=("screen",),
        judges_outputs=True,
    ),
)
