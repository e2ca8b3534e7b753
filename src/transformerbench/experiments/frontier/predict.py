"""The predicted frontier and step times of one model and workload, on every GPU of the study."""

from transformerbench.checkpoints.config import load_config
from transformerbench.experiments.frontier.records import (
    Edge,
    FrontierForecast,
    PredictedFrontier,
    PredictJob,
)
from transformerbench.jobs.spec import Spec
from transformerbench.measure.benchmark import recording_status
from transformerbench.simulator.catalogue import GpuSpec
from transformerbench.simulator.changes import changes
from transformerbench.simulator.memory import memory_on
from transformerbench.simulator.predictor import Predictor
from transformerbench.storage.progress import Progress

LAST_BATCH = 2  # rows; an epoch's last batch lies between this and a whole one


def predict(spec: Spec, progress: Progress) -> PredictedFrontier:
    assert spec.model
    job, result = PredictJob.model_validate(spec.settings), PredictedFrontier()
    remote_code = spec.model.remote_code
    config = load_config(spec.model.fetch(weights=False), remote_code)
    with recording_status(result):
        progress.report(0, "tracing the step")
        predictor = Predictor(config, job.workload, job.max_length, remote_code)
        result.attention, result.notes = predictor.attention, list(predictor.notes())
        result.longest_searched, result.packs = predictor.longest, predictor.packs
        result.lora_modules = list(predictor.as_run().lora_modules)
        supported = [gpu for gpu in job.cards if not gpu.lacks(job.workload.dtype)]
        result.lengths = predictor.curve_lengths(supported)
        for done, gpu in enumerate(job.cards):
            progress.report((done + 1) / (len(job.cards) + 1), f"predicting for the {gpu.name}")
            result.forecasts.append(_forecast(predictor, gpu, job.batch_sizes, result.lengths))
    return result


def _forecast(
    predictor: Predictor, gpu: GpuSpec, sizes: list[int], lengths: list[int]
) -> FrontierForecast:
    if lack := gpu.lacks(predictor.workload.dtype):
        return FrontierForecast(card=gpu, status="skipped", reason=lack)
    forecast = FrontierForecast(card=gpu, efficiency=predictor.efficiency(gpu))
    at = predictor.recordings(gpu).at
    for rows in sizes:
        found = predictor.frontier(gpu, rows)
        change = None
        if found.longest_fit < predictor.longest:
            fitting = changes(predictor, gpu, rows, predictor.longest, may_truncate=False)
            change = next(fitting, None)
        memory = memory_on(at(rows, found.longest_fit or 1), gpu)
        forecast.edges.append(Edge(**vars(found), memory=memory, change=change))
    forecast.curves = [predictor.curve(gpu, n, lengths) for n in sorted({LAST_BATCH, *sizes})]
    return forecast
