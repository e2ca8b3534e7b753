"""Profiling: a trace of one pass or training step in the steady state. It is never a timing."""

from transformerbench.data.examples import texts_at
from transformerbench.data.tokens import Tokens, sampled
from transformerbench.experiments.profile.config import ProfileSettings
from transformerbench.experiments.profile.records import Profile
from transformerbench.jobs.spec import Spec
from transformerbench.measure.benchmark import recording_status
from transformerbench.measure.context import worker_context
from transformerbench.measure.worker import Workers
from transformerbench.storage.files import TRACE
from transformerbench.storage.progress import Progress

WORKER = "transformerbench.experiments.profile.worker"


def record_profile(spec: Spec, progress: Progress) -> Profile:
    assert spec.target
    settings = ProfileSettings.model_validate(spec.settings)
    lengths = Tokens.load(spec.inputs["tokens"]).lengths
    chosen = sampled(len(lengths), settings.max_rows, spec.target.seed)
    texts = texts_at(spec.inputs["examples"], chosen)
    result = Profile(rows=len(chosen), tokens=int(lengths[chosen].sum()))
    trace = spec.record.with_suffix(TRACE)
    with worker_context(spec, progress) as context:
        result.other_gpu_processes = context.other_gpu_processes
        workers = Workers(WORKER, context.target.device)
        with recording_status(result):  # the kernel may kill the worker for memory
            given = (context, settings, texts, result, trace, progress)
            result = Profile.model_validate(workers.call("record_trace", *given))
    return result
