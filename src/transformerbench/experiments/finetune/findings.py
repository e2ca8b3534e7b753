"""Fine-tuning's findings and warnings."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from operator import itemgetter

from transformerbench.pipeline.manifest import grid_words
from transformerbench.recommend.accuracy import MEANINGS
from transformerbench.reporting.tables import Row, cell, disturbed, grouped, subject, unfinished
from transformerbench.reporting.wording import counted, duration, figure, listing, percent

WORTH_SAYING = 0.8  # of the best's time; drift alone can give a smaller saving


def named(row: Row) -> str:
    return f"{row['model']} ({', '.join(grid_words(row))})"


def findings(
    scored: Sequence[Row], floors: Sequence[Row], tests: Sequence[Row], published: Sequence[Row]
) -> Iterator[str]:
    """Of one dataset."""
    best = max(scored, key=itemgetter("accuracy"))
    text = (
        f"Fine-tuned on {best['dataset']}, {named(best)} reached {percent(best['accuracy'])} "
        f"accuracy ({percent(best['accuracy_low'])} to {percent(best['accuracy_high'])}) and a "
        "macro "
        f"F1 of {figure(best['f1'])}. Each of {best['folds']} folds trained on about "
        f"{counted(best['train_rows'], 'row')}, in {duration(best['train_seconds'])}."
    )
    if best["held_out_rows"] < best["labelled_rows"]:
        text += (
            f" The folds share a seeded sample of {best['held_out_rows']:,} of the "
            f"{best['labelled_rows']:,} labelled rows."
        )
    verdicts = {test["against_floor"]: test["verdict"] for test in tests}
    for same in grouped(floors, lambda floor: verdicts[floor["floor"]]):
        names = listing(f"the {f['floor']} floor ({percent(f['accuracy'])})" for f in same)
        text += f" On the same folds it {MEANINGS[verdicts[same[0]['floor']]]} {names}."
    if higher := [floor["floor"] for floor in floors if floor["accuracy"] > best["accuracy"]]:
        text += f" It scored below the {listing(higher)} floor, which costs next to nothing."
    if best["folds"] == 2:
        text += " A test over two folds can show almost nothing; use five."
    yield text
    if rivals := [test for test in tests if test["against_configuration"]]:
        yield _among_rivals(best, scored, rivals)
    if published:
        others = listing(
            f"{row['name']} {percent(row['accuracy'])}"
            + (f" from {counted(row['train_rows'], 'row')}" if row.get("train_rows") else "")
            for row in published
        )
        yield f"Published for {best['dataset']}, on other splits and training rows: {others}."


def _among_rivals(best: Row, scored: Sequence[Row], tests: Sequence[Row]) -> str:
    beaten = {test["against_configuration"] for test in tests if test["verdict"] == "better"}
    text = (
        f"That is the highest score of {len(scored)} configurations, which makes it an optimistic "
        f"estimate. It is shown to beat {len(beaten) or 'none'} of the others."
    )
    sound = [
        row
        for row in scored
        if row["efficient"]
        and row["configuration"] not in beaten
        and row["accuracy_low"] > row["majority_share"]
    ]
    quickest = min(sound, key=itemgetter("train_seconds"), default=best)
    if quickest["train_seconds"] <= WORTH_SAYING * best["train_seconds"]:
        text += (
            f" The quickest that is not shown to be worse is {named(quickest)}, with "
            f"{percent(quickest['accuracy'])} from {counted(quickest['train_rows'], 'row')} in "
            f"{duration(quickest['train_seconds'])}."
        )
    return text


def warnings(folds: Sequence[Row]) -> Iterator[str]:
    yield from unfinished("Fine-tuning", folds) + disturbed("finetune", folds)
    limited = [row for row in folds if row["max_length"] and row["status"] == "ok"]
    effects = defaultdict(list)
    for same in grouped(limited, itemgetter("model", "dataset", "max_length")):
        share = sum(row["cut_rows"] for row in same) / sum(row["train_rows"] for row in same)
        effect = (
            f"cuts {percent(share)} of the training rows"
            if share
            else "has no effect: the rows, or the model's own limit, are shorter"
        )
        effects[f"a length of {same[0]['max_length']:,} {effect}"].append(subject(same[0]))
    yield from (f"For {listing(names)}, {effect}." for effect, names in effects.items())
    if unseen := [
        f"{label!r} of {row['dataset']}" for row in folds for label in row.get("unseen", [])
    ]:
        yield (
            "A fold was scored on a class that it never saw, since all its rows lie in that "
            f"fold: {listing(unseen)}. The scores are lower than those of a model trained on all "
            "rows."
        )
    said: dict[str, tuple[Callable[[Row], str], str]] = {
        "collapsed": (
            cell,
            "A fold of {} predicted one class for every row. Try more rows or epochs, or another "
            "learning rate.",
        ),
        "diverged": (
            cell,
            "A fold of {} diverged: its training loss ended far above its start. Lower the "
            "learning rate.",
        ),
        "short_window": (
            cell,
            "A fold of {} trained too briefly for the energy sensor, so its energy is rough or "
            "missing.",
        ),
        "emulated": (
            itemgetter("emulated"),
            "The study insists on a dtype although {}. Those times say nothing of hardware that "
            "has it, and such tf32 is plain fp32.",
        ),
        "padding_matters": (
            itemgetter("model"),
            "Padding changes the output of {}, so the scores hold only for batches like those "
            "measured.",
        ),
    }
    for flag, (name, text) in said.items():
        if flagged := [name(row) for row in folds if row.get(flag) and row["status"] == "ok"]:
            yield text.format(listing(flagged))
