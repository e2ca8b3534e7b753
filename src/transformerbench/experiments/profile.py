"""Profiling: a trace of one pass in the steady state. It is never used as a timing."""

from transformerbench.experiments.bench import claimed_bench
from transformerbench.measure.worker import Workers
from transformerbench.results.files import TRACE
from transformerbench.results.profile import Profile
from transformerbench.results.progress import Progress
from transformerbench.study.sections.profile import ProfileJob
from transformerbench.study.spec import Spec

WORKER = "transformerbench.experiments.profile_worker"


def record_profile(spec: Spec, progress: Progress) -> Profile:
    settings = ProfileJob.model_validate(spec.settings)
    with claimed_bench(spec, progress) as bench:
        trace = spec.record.with_suffix(TRACE)
        profile: Profile = Workers(WORKER, bench.target.device).call(
            "record_trace", bench, settings, trace, progress
        )
    return profile
