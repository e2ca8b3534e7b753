"""How the chosen classifier or setting stands to the study's requirements."""

from collections.abc import Callable, Mapping
from functools import partial

from transformerbench.classify.cautions import clauses
from transformerbench.pipeline.summary import Claim
from transformerbench.recommend.choices import QUALITY_LIMITS, SCORE_LIMITS, Choice, limited_by
from transformerbench.recommend.evidence import Requirements
from transformerbench.recommend.selection import is_steady
from transformerbench.reporting.answer.cautions import on_minimums
from transformerbench.reporting.answer.evidence import Situation
from transformerbench.wording import counted, duration, figure, listing, money, percent

# What each key limits, and how its values are shown.
LIMITS: dict[str, tuple[str, Callable[[float], str]]] = {
    "min_accuracy": ("accuracy", percent),
    "min_f1": ("F1", figure),
    "min_precision": ("precision", percent),
    "min_recall": ("recall", percent),
    "min_spearman": ("Spearman", figure),
    "max_rmse": ("RMSE", figure),
    "max_latency_ms": ("latency", lambda ms: duration(ms / 1e3)),
    "max_memory_mib": ("memory", "{:,.0f} MiB".format),
    "max_training_memory_mib": ("training memory", "{:,.0f} MiB".format),
    "max_seconds": ("time", duration),
    "max_cost": ("cost", money),
}
WHY_UNKNOWN = {
    "max_cost": ": its device has no price",
    "max_latency_ms": ": raise `inference.requests`",
}


def against_limit(
    chosen: Choice, values: Mapping[str, float | None], required: Requirements, key: str
) -> str:
    name, shown = LIMITS[key]
    if (value := values[limited_by(key)]) is None:
        return f"{name} (unknown{WHY_UNKNOWN.get(key, '') if chosen.serving else ''})"
    bound = "minimum" if key.startswith("min") else "maximum"
    return f"{name} {shown(value)} ({bound} {shown(required[key])})"


def on_requirements(situation: Situation, required: Requirements) -> Claim:
    """`required` are those that apply to the dataset."""
    choices, chosen = situation.choices, situation.choices[0]
    against = partial(against_limit, chosen, chosen.values, required)
    if chosen.training and not chosen.training.learned:
        text = "No choice meets them, because nothing was learned."
        return Claim(topic="Requirements", text=text, evidence="choices")
    if not (meeting := [choice for choice in choices if not choice.misses]):
        text = (
            "No choice meets them. The closest is described here, and misses on "
            f"{listing(map(against, chosen.misses))}.{_on_other_file(situation)}"
        )
        return Claim(topic="Requirements", text=text, evidence="choices")
    kind = "cheapest" if chosen.values["cost"] is not None else "quickest"
    if chosen.training and not required.keys() & SCORE_LIMITS:
        metric = chosen.training.task.score_name(chosen.training.metric)
        best = "most accurate" if metric == "accuracy" else f"best by {metric}"
        if is_steady(chosen):  # a model that was trained further may be ahead, and quicker too
            kind = "untuned model"
        is_best = chosen.merit == max(choice.merit for choice in meeting)
        kind = best if is_best else f"{kind} within a point of the {best}"
    text = (
        f"Met by {len(meeting):,} of {counted(len(choices), 'choice')}, of which this is the "
        f"{kind}: {listing(map(against, required))}.{_on_other_file(situation)}"
    )
    warnings = clauses(on_minimums(situation))
    limits_memory = required.keys() & {"max_memory_mib", "max_training_memory_mib"}
    if limits_memory and chosen.row.device == "cuda" and not situation.manifest.whole_gpu_peaks:
        warnings.append(
            "an earlier release measured only the live tensors, so more GPU memory is needed; "
            "run the study again"
        )
    return Claim(topic="Requirements", text=text, evidence="choices", warnings=warnings)


def _on_other_file(situation: Situation) -> str:
    """Choices are compared on the held-out rows, but the verdict goes by the saved model's file."""
    if not ((basis := situation.basis) and basis.files):
        return ""
    keys = (key for key in basis.required if key in QUALITY_LIMITS)
    found = [against_limit(basis.chosen, basis.values, basis.required, key) for key in keys]
    return f" On {basis.scored_texts} it has {listing(found)}." if found else ""
