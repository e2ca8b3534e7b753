"""The sentences about a choice, each with the cautions that bear on it."""

from collections.abc import Iterator
from operator import itemgetter

from transformerbench.measure.statistics import Estimate, paired_speedup, verdict
from transformerbench.pipeline.manifest import Manifest, grid_words
from transformerbench.pipeline.summary import Claim
from transformerbench.recommend import speed
from transformerbench.recommend.accuracy import AXES, MEANINGS, TIE, against_the_best
from transformerbench.recommend.choices import (
    LIMITS,
    Choice,
    Evidence,
    serving_seconds,
    training_seconds,
)
from transformerbench.recommend.speed import NOISY_INTERVAL, agreeing, setting
from transformerbench.reporting.tables import SUBJECT, Row, busy
from transformerbench.reporting.wording import counted, duration, figure, interval, listing, percent

TOO_EASY = 0.99  # an accuracy that hints at a label inside the text
SPEED_WORDS = {
    "faster": "",
    "slower": "",
    "tie": ", a tie",
    "not enough evidence": ", not enough evidence",
}
UNKNOWN = {
    "max_cost": ": its device has no price",
    "max_latency_ms": ": raise `inference.requests`",
}
WHERE = itemgetter(*SUBJECT)


def place(row: Row, manifest: Manifest) -> str:
    return f"{row['machine']} ({row['device']})" if manifest.named else str(row["device"])


def training_words(row: Row) -> str:
    return ", ".join(grid_words(row | {"device": None}))


def serving_words(row: Row, others: list[Row]) -> str:
    exact = ", fp32" * (row["dtype"] == "fp32")
    return f"{setting(row, others)}{exact}, batch {row['batch_size']}"


def _times(gain: Estimate, baseline: str) -> str:
    return f"{figure(gain.value)} times{interval(*gain[1:])} {baseline}{SPEED_WORDS[verdict(gain)]}"


def _on_the_data(choice: Choice, evidence: Evidence, manifest: Manifest) -> Iterator[str]:
    row = choice.row
    if row["dataset"] in manifest.synthetic_datasets:
        yield "synthetic data"
    for tokens in evidence["tokens"]:
        if tokens["model"] == row["model"] and tokens.get("truncated_rows"):
            yield f"{percent(tokens['truncated_share'])} of the rows are cut at the model's limit"


def _lacking(rows: list[Row], noun: str) -> list[str]:
    count = sum(row["status"] != "ok" for row in rows)
    return [f"no result for {counted(count, noun)}"] * bool(count)


def on_requirements(choices: list[Choice], asked: Row, manifest: Manifest) -> Claim:
    chosen, able = choices[0], [choice for choice in choices if not choice.misses]

    def against(key: str) -> str:
        (quantity, name, shown), bound = LIMITS[key], "floor" if key.startswith("min") else "cap"
        if (value := chosen.values[quantity]) is None:
            return f"{name} (unknown{UNKNOWN.get(key, '') if chosen.serving else ''})"
        return f"{name} {shown(value)} ({bound} {shown(asked[key])})"

    if not able:
        text = (
            f"No choice meets them. The closest is below, and misses on "
            f"{listing(map(against, chosen.misses))}."
        )
        return Claim(topic="Requirements", text=text, evidence="choices")
    kind = "cheapest" if chosen.values["cost"] is not None else "quickest"
    if chosen.training and not asked.keys() & {"min_accuracy", "min_f1"}:
        most = max(choice.values["accuracy"] for choice in able)
        kind = (
            "most accurate"
            if chosen.values["accuracy"] == most
            else f"{kind} within a point of the most accurate"
        )
    text = (
        f"Met by {len(able):,} of {counted(len(choices), 'choice')}, of which this is the {kind}: "
    )
    text += f"{listing(map(against, asked))}."
    lowest = chosen.row.get("accuracy_low", 1) - chosen.loss
    cautions = ["the accuracy's interval reaches under the floor"] * (
        lowest < asked.get("min_accuracy", 0)
    )
    limits_memory = asked.keys() & {"max_memory_mib", "max_training_memory_mib"}
    if limits_memory and chosen.row["device"] == "cuda" and not manifest.whole_gpu_peaks:
        cautions.append(
            "an earlier release measured only the live tensors, so more GPU memory is needed; "
            "run the study again"
        )
    return Claim(topic="Requirements", text=text, evidence="choices", warnings=cautions)


def on_training(chosen: Choice, evidence: Evidence, manifest: Manifest) -> Claim:
    row, every = chosen.row, evidence["finetune_summary"]
    text = (
        f"{row['model']} on {place(row, manifest)} ({training_words(row)}): "
        f"{percent(row['accuracy'])} "
        f"accuracy ({percent(row['accuracy_low'])} to {percent(row['accuracy_high'])}), macro F1 "
        f"{figure(row['f1'])}, from {counted(row['train_rows'], 'row')} a fold. All "
        f"{row['labelled_rows']:,} would train in an estimated {duration(training_seconds(row))}."
    )
    alike = itemgetter(*SUBJECT, *AXES[2:])
    for plain in (
        r for r in every if (r["engine"], r["dtype"], r["status"]) == ("padded", "fp32", "ok")
    ):
        if plain is not row and alike(plain) == alike(row):
            ours, theirs = ([fold["train_seconds"] for fold in r["by_fold"]] for r in (row, plain))
            text += f" It trains at {_times(paired_speedup(ours, theirs), 'the stock Trainer')}."
    # The same family of tests as in the evidence, so that the two agree.
    here = (r for r in (*every, *evidence["floors"]) if r["status"] == "ok" and r is not row)
    family = {
        r.get("floor") or id(r): r for r in here if "floor" in r or r["machine"] == row["machine"]
    }
    tests = zip(family.values(), against_the_best(row, list(family.values())), strict=True)
    recipe = itemgetter("model", *AXES)
    rivals = [(r, test) for r, test in tests if "floor" not in r and recipe(r) != recipe(row)]
    if rivals:
        rival, test = max(rivals, key=lambda pair: pair[0]["accuracy"])
        meaning = MEANINGS[test["verdict"]]
        text += (
            f" It {meaning} {rival['model']} ({training_words(rival)}), at "
            f"{percent(rival['accuracy'])}."
        )
    cautions = [*_on_the_data(chosen, evidence, manifest), *_lacking(every, "configuration")]
    if any(model.random_weights and model.name == row["model"] for model in manifest.models):
        cautions.append("random weights")
    if cut := sum(fold.get("cut_rows") or 0 for fold in row["by_fold"]):
        share = cut / sum(fold["train_rows"] for fold in row["by_fold"])
        cautions.append(f"its length cuts {percent(share)} of the rows")
    cautions += [f"a fold {flag}" for flag in ("collapsed", "diverged") if row[flag]]
    if rivals:
        cautions.append("chosen on the folds that score it, so a little optimistic")
    floors = [floor for floor in evidence["floors"] if floor["status"] == "ok"]
    if floor := max(floors, key=itemgetter("accuracy"), default=None):
        if floor["accuracy"] >= row["accuracy"]:
            cautions.append(
                f"the {floor['floor']} floor reaches {percent(floor['accuracy'])} with no "
                f"transformer"
            )
        if max(floor["accuracy"], row["accuracy"]) >= TOO_EASY:
            cautions.append(
                "so high a score may be leakage: check that the text does not hold the label"
            )
    if any(map(busy, row["by_fold"])):
        cautions.append("other programs ran meanwhile")
    return Claim(
        topic="Train", text=text, evidence="finetune", machine=row["machine"], warnings=cautions
    )


def nothing_to_serve(machine: str) -> Claim:
    text = "No setting can be recommended: each failed, or changed the outputs too much."
    return Claim(topic="Serve", text=text, evidence="inference", machine=machine, source=None)


def on_serving(chosen: Choice, evidence: Evidence, manifest: Manifest) -> Claim:
    row, every = chosen.serving, evidence["inference"]
    if not row and any(WHERE(other) == WHERE(chosen.row) for other in every):
        return nothing_to_serve(chosen.row["machine"])
    if not row:
        text = f"Not timed for {chosen.row['model']}. Let `inference` cover it and this dataset."
        return Claim(topic="Serve", text=text, evidence="choices", source=None)
    timed = [other for other in every if other["status"] == "ok"]
    own = [other for other in timed if WHERE(other) == WHERE(row)]
    ends = [row[end] and row["rows"] / row[end] for end in ("seconds_high", "seconds_low")]
    text = "" if chosen.training else f"{row['model']} on {place(row, manifest)} with "
    text += f"{serving_words(row, own)}: {figure(row['rows_per_s'])} rows/s{interval(*ends)}"
    plain = [r for r in own if (r["engine"], r["dtype"]) == (speed.PLAIN_ENGINE, "fp32")]
    uncut = [r for r in plain if not r["max_length"]] or plain
    if baseline := min(uncut, key=itemgetter("seconds"), default=None):
        gain = paired_speedup(row["medians"], baseline["medians"])
        text += (
            ", which is the plain way"
            if baseline is row
            else f", or {_times(gain, 'the plain padded loop')}"
        )
    text += f", at {agreeing(row)}." if row["agreement"] is not None else "."
    text += (
        f" All {counted(row['file_rows'], 'row')} take an estimated "
        f"{duration(serving_seconds(row))}."
    )
    second = speed.close_second(row, [other for other in own if other["eligible"]])
    if second and second is not baseline:
        said = verdict(paired_speedup(row["medians"], second["medians"]))
        meaning = {"tie": "ties with", "slower": "is slower in a pass than"}.get(
            said, "is not shown to beat"
        )
        text += f" It {meaning} {serving_words(second, own)}."
    others = [r for r in timed if r["eligible"] and (r["machine"], r["device"]) == WHERE(row)[:2]]
    rivals = [other for other in others if other["model"] != row["model"] and not chosen.training]
    if rival := min(rivals, key=itemgetter("seconds"), default=None):
        lead = speed.across_jobs(row, rival, "lead", "rows")
        gain = Estimate(*(lead[f"speedup{end}"] for end in ("", "_low", "_high")))
        text += f" It runs at {_times(gain, 'the speed of ' + rival['model'])}."
    cautions = [] if chosen.training else list(_on_the_data(chosen, evidence, manifest))
    cautions += ["chosen by speed alone"] * bool(rivals) + _lacking(every, "setting")
    if not row["seconds_low"]:
        cautions.append("one process, so no interval")
    elif row["seconds_high"] / row["seconds_low"] > NOISY_INTERVAL:
        cautions.append("noisy times")
    if (row["pays_after_rows"] or 0) > row["file_rows"]:
        cautions.append(f"setting it up pays only after {counted(row['pays_after_rows'], 'row')}")
    cautions += ["other programs ran meanwhile"] * busy(row)
    return Claim(
        topic="Serve", text=text, evidence="inference", machine=row["machine"], warnings=cautions
    )


def on_its_score(chosen: Choice) -> Claim:
    if not (row := chosen.scored):
        text = "No fine-tuned fold has been scored with this setting."
        return Claim(topic="Check", text=text, evidence="choices", source=None)
    text = (
        f"Served so, a fine-tuned fold scores {percent(row['accuracy'])} on its "
        f"{counted(row['held_out_rows'], 'held-out row')}, against "
        f"{percent(row['fold_accuracy'])} as "
        f"it was trained, with {percent(row['same_labels'])} of the labels the same."
    )
    other = row["trained"] != training_words(chosen.row)
    cautions = [f"that fold is of another configuration ({row['trained']})"] * other
    cautions += [f"serving it so loses {figure(100 * chosen.loss)} points"] * (chosen.loss > TIE)
    return Claim(
        topic="Check", text=text, evidence="served", machine=row["machine"], warnings=cautions
    )


def on_the_bottleneck(chosen: Choice, profiles: list[Row]) -> list[Claim]:
    """From the profile that is most like the choice, if its model has any."""
    row, mode = (chosen.serving, "inference") if chosen.serving else (chosen.row, "training")
    own = [p for p in profiles if WHERE(p)[:3] == WHERE(row)[:3] and p["status"] == "ok"]
    keys = ("mode", "dataset", "engine", "dtype")
    wanted = row | {"mode": mode}
    if not (near := max(own, key=lambda p: [p[key] == wanted[key] for key in keys], default=None)):
        return []
    what = "Inference" if near["mode"] == "inference" else "A training step"
    text = what + near["verdict"].removeprefix("It")
    unlike = [str(near[key]) for key in keys[1:] if near[key] != wanted[key]]
    cautions = [f"profiled with {listing(unlike)} instead"] * bool(unlike)
    return [
        Claim(
            topic="Bottleneck",
            text=text,
            evidence="profile",
            machine=row["machine"],
            warnings=cautions,
        )
    ]
