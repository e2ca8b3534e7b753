"""The predicted frontier and step times of one model and workload, on every card of the study."""

from transformerbench.experiments.frontier.config import PredictJob
from transformerbench.experiments.frontier.records import Curve, Edge, Forecast, Predicted
from transformerbench.measure.benchmark import recording_status
from transformerbench.models.config import load_config
from transformerbench.pipeline.progress import Progress
from transformerbench.pipeline.spec import Spec
from transformerbench.simulator.catalogue import GpuSpec
from transformerbench.simulator.memory import memory_on
from transformerbench.simulator.predictor import Predictor, changes

# From one timed length to the next. Between them, a straight line is within 1% of a parabola.
FINE, COARSE = 2**0.25, 2
LAST_BATCH = 2  # rows; an epoch's last batch lies between this and a whole one


def predict(spec: Spec, progress: Progress) -> Predicted:
    assert spec.model
    job, result = PredictJob.model_validate(spec.settings), Predicted()
    code = spec.model.remote_code
    config = load_config(spec.model.fetch(weights=False), code, any_kind=True)
    with recording_status(result):
        progress.report(0, "tracing the step")
        predictor = Predictor(config, job.workload, job.max_length, code)
        result.attention, result.notes = predictor.attention, predictor.notes()
        result.longest_searched = predictor.longest
        able = [card for card in job.cards if not card.lacks(job.workload.dtype)]
        scales = all(predictor.tapes(card).holds(LAST_BATCH) for card in able)
        result.lengths = _lengths(predictor.longest, FINE if scales else COARSE)
        for done, card in enumerate(job.cards):
            progress.report((done + 1) / (len(job.cards) + 1), f"predicting for the {card.name}")
            result.forecasts.append(_forecast(predictor, card, job.batch_sizes, result.lengths))
    return result


def _lengths(longest: int, ratio: float) -> list[int]:
    lengths, length = {longest}, float(longest)
    while length > 2:
        length /= ratio
        lengths.add(round(length))
    return sorted(lengths)


def _forecast(
    predictor: Predictor, card: GpuSpec, sizes: list[int], lengths: list[int]
) -> Forecast:
    if lack := card.lacks(predictor.workload.dtype):
        return Forecast(card=card, status="skipped", reason=lack)
    forecast, at = (
        Forecast(card=card, efficiency=predictor.efficiency(card)),
        predictor.tapes(card).at,
    )
    for rows in sizes:
        found = predictor.frontier(card, rows)
        too_long = found.longest_fit < predictor.longest
        helps = (
            changes(predictor, card, rows, predictor.longest, cut=False) if too_long else iter(())
        )
        memory = memory_on(at(rows, found.longest_fit or 1), card)
        forecast.edges.append(Edge(**found.model_dump(), memory=memory, change=next(helps, None)))
    for rows in sorted({LAST_BATCH, *sizes}):
        tapes = [at(rows, length) for length in lengths]
        flops = [tape.flops.sum() for tape in tapes]
        seconds = [predictor.seconds(card, tape) for tape in tapes]
        forecast.curves.append(Curve(batch_size=rows, flops=flops, seconds=seconds))
    return forecast
