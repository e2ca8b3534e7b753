"""Fine-tuning's findings and warnings."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

from transformerbench.experiments.finetune.rows import (
    AccuracyTest,
    FoldRow,
    PublishedRow,
    ScoredConfiguration,
    ScoredFold,
    TrainingRow,
)
from transformerbench.jobs.manifest import grid_words
from transformerbench.jobs.rows import grouped, only
from transformerbench.measure.statistics import UNSEEN_DRIFT
from transformerbench.recommend.classifiers import ScoredBaseline
from transformerbench.reporting.answer.score_words import all_scores, score_words
from transformerbench.reporting.tables import cell, disturbed, subject, unfinished
from transformerbench.wording import counted, duration, listing, percent


def named(row: TrainingRow) -> str:
    return f"{row.model} ({', '.join(grid_words(row.on_device))})"


def findings(
    scored: Sequence[ScoredConfiguration],
    baselines: Sequence[ScoredBaseline],
    tests: Sequence[AccuracyTest],
    published: Sequence[PublishedRow],
) -> Iterator[str]:
    """The findings on one dataset. `tests` compare its best configuration, by the metric."""
    best = next(row for row in scored if row.best)
    folds = f"Each of {best.folds} folds" if best.folds != 1 else "One hold-out split"
    text = (
        f"Fine-tuned on {best.dataset}, {named(best)} reached "
        f"{all_scores(best.task, best)}. {folds} trained on about "
        f"{counted(best.train_rows, 'row')}, in {duration(best.train_seconds)}."
    )
    if best.used_rows < best.labelled_rows:
        text += (
            f" The folds share a seeded sample of {best.used_rows:,} of the "
            f"{best.labelled_rows:,} labelled rows."
        )
    verdicts = {test.against_floor: test.verdict for test in tests}
    for baseline in baselines:
        text += f" It scored {_standing(best, baseline, verdicts[baseline.floor])}."
    if best.folds == 2:
        text += " Two folds can prove almost nothing, so use five."
    yield text
    if rivals := [test for test in tests if test.against_configuration]:
        yield _among_rivals(best, scored, rivals)
    yield from _on_lora(scored)
    if published:
        others = listing(map(_published_score, published))
        yield f"Published for {best.dataset}, on other splits and training rows: {others}."


def _standing(best: ScoredConfiguration, baseline: ScoredBaseline, verdict: str) -> str:
    """Which is higher and how sure that is, in one statement."""
    name = f"the {baseline.floor} baseline ({score_words(baseline)})"
    if verdict == "tie" or best.merit.score == baseline.merit.score:
        return f"about the same as {name}"
    side = "above" if best.merit.score > baseline.merit.score else "below"
    if verdict == "not enough evidence":
        return f"{side} {name}, though these folds are too few to prove it"
    return f"clearly {side} {name}"


def _on_lora(scored: Sequence[ScoredConfiguration]) -> Iterator[str]:
    """Each model's best LoRA configuration, beside full fine-tuning with the same batches."""
    for own in grouped(scored, lambda row: (row.model, row.device)):
        pairs = [
            (lora, full)
            for lora in own
            for full in own
            if lora.lora_rank and not full.lora_rank and _work(lora) == _work(full)
        ]
        if not pairs:
            continue
        lora, full = max(pairs, key=lambda pair: (pair[0].merit, pair[1].merit))
        sides = [f"{duration(lora.train_seconds)} a fold, against {duration(full.train_seconds)}"]
        if lora.peak_mib and full.peak_mib:
            sides.append(f"a peak of {lora.peak_mib:,.0f} MiB, against {full.peak_mib:,.0f}")
        yield (
            f"With LoRA of rank {lora.lora_rank}, {lora.model} on {lora.dataset} reached "
            f"{score_words(lora)}, against {score_words(full)} for full fine-tuning. It took "
            f"{', and '.join(sides)}."
        )


def _work(row: TrainingRow) -> dict[str, object]:
    """The settings that decide its cost, apart from LoRA."""
    return row.settings | {"lora_rank": None, "learning_rate": None}


def _published_score(row: PublishedRow) -> str:
    text = f"{row.name} {percent(row.accuracy)}"
    return f"{text} from {counted(row.train_rows, 'row')}" if row.train_rows else text


def _among_rivals(
    best: ScoredConfiguration, scored: Sequence[ScoredConfiguration], tests: Sequence[AccuracyTest]
) -> str:
    beaten = {test.against_configuration for test in tests if test.verdict == "better"}
    text = (
        f"That is the highest score of {len(scored)} configurations, which makes it an optimistic "
        f"estimate. It is shown to beat {len(beaten) or 'none'} of the others."
    )
    sound = [
        row
        for row in scored
        if row.efficient and row.configuration not in beaten and _beats_constant(row)
    ]
    quickest = min(sound, key=lambda row: row.train_seconds, default=best)
    if UNSEEN_DRIFT * quickest.train_seconds <= best.train_seconds:
        text += (
            f" The quickest that is not shown to be worse is {named(quickest)}, with "
            f"{score_words(quickest)} from {counted(quickest.train_rows, 'row')} in "
            f"{duration(quickest.train_seconds)}."
        )
    return text


def _beats_constant(row: ScoredConfiguration) -> bool:
    return row.score_low is not None and row.score_low > row.constant_scores.score_by(row.metric)


def warnings(folds: Sequence[FoldRow]) -> Iterator[str]:
    yield from unfinished("Fine-tuning", folds) + disturbed("finetune", folds)
    scored = only(ScoredFold, folds)
    yield from _length_limits(scored)
    if unseen := [
        f"{label!r} of {fold.dataset}" for fold in scored for label in fold.trained.unseen
    ]:
        yield (
            "A fold was scored on a class that it never saw, since all its rows lie in that "
            f"fold: {listing(unseen)}. The scores are lower than those of a model trained on all "
            "rows. Add rows of that class, from other groups."
        )
    if names := listing(cell(fold) for fold in scored if fold.collapsed):
        yield (
            f"A fold of {names} gave every row the same answer. Try more rows or epochs, or "
            "another learning rate."
        )
    if names := listing(cell(fold) for fold in scored if fold.diverged):
        yield (
            f"A fold of {names} diverged: its training loss ended far above its start. Lower the "
            "learning rate."
        )
    if names := listing(cell(fold) for fold in scored if fold.short_window):
        yield (
            f"A fold of {names} trained too briefly for the energy sensor, so its energy is rough "
            "or missing. Train on more rows or epochs to measure it."
        )
    if reasons := listing(filter(None, (fold.trained.emulated for fold in scored))):
        yield (
            f"The study forces a dtype although {reasons}. Those times say nothing about hardware "
            "that supports it, and tf32 without support is plain fp32. Time it on such hardware."
        )
    if names := listing(str(fold.model) for fold in scored if fold.trained.padding_matters):
        yield (
            f"Padding changes the output of {names}, so the scores hold only for batches like "
            "those measured. Serve it with the same engine and batch size."
        )


def _length_limits(folds: Sequence[ScoredFold]) -> Iterator[str]:
    """One warning for each effect that a `max_length` had."""
    limited = (fold for fold in folds if fold.max_length)
    effects = defaultdict(list)
    for same in grouped(limited, lambda fold: (fold.model, fold.dataset, fold.max_length)):
        share = sum(fold.cut_rows or 0 for fold in same) / sum(fold.train_rows for fold in same)
        if share:
            effect = (
                f"truncates {percent(share)} of the training rows. Raise it if their ends matter"
            )
        else:
            effect = "has no effect: the rows, or the model's own limit, are shorter. Leave it out"
        effects[f"a length of {same[0].max_length:,} {effect}"].append(subject(same[0]))
    yield from (f"For {listing(names)}, {effect}." for effect, names in effects.items())
