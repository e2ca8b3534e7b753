"""Recording a trace in a fresh process."""

import gzip
import tempfile
from pathlib import Path

from torch.profiler import ProfilerActivity, profile

from transformerbench.experiments.bench import Bench
from transformerbench.experiments.outcome import recording_status
from transformerbench.measure.device import Device
from transformerbench.measure.load import OtherLoad
from transformerbench.models.agreement import disagreement
from transformerbench.models.engines import ENGINES, plain_representations
from transformerbench.models.loading import load_encoder
from transformerbench.results.files import replacing
from transformerbench.results.profile import Profile
from transformerbench.results.progress import Progress
from transformerbench.study.sections.profile import ProfileJob


def record_trace(bench: Bench, settings: ProfileJob, trace: Path, progress: Progress) -> Profile:
    rows, target = bench.sample(settings.max_rows), bench.target
    result = Profile(
        rows=len(rows), tokens=sum(map(len, rows)), other_gpu_processes=bench.other_gpu_processes
    )
    activities = [ProfilerActivity.CPU]
    if target.device == "cuda":
        activities.append(ProfilerActivity.CUDA)
    with recording_status(result):
        load = OtherLoad()
        device = Device(target.device, target.threads)
        model = load_encoder(
            bench.folder, bench.random_weights, target.seed, target.device, bench.remote_code
        )
        engine = ENGINES[settings.engine](model, settings.batch_size)
        progress.report(0.01, "computing the reference")
        reference = plain_representations(model, rows).numpy()
        engine.check_rows_stay_apart(rows)
        progress.report(1 / 3, "warming up")
        if wrong := disagreement(engine(rows).numpy(), reference):
            result.status, result.reason = "failed", wrong
            return result
        progress.report(2 / 3, "recording")
        with profile(activities=activities) as profiler:
            engine(rows)
            device.timer.synchronise()
        result.other_cores = load.cores()
        with tempfile.TemporaryDirectory() as folder, replacing(trace) as scratch:
            plain = Path(folder, "trace.json")
            profiler.export_chrome_trace(str(plain))
            scratch.write_bytes(gzip.compress(plain.read_bytes(), compresslevel=6))
    return result
