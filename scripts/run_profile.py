"""Record a profiler trace for one model, dataset and engine."""

from transformerbench.experiments.profile.run import record_profile
from transformerbench.pipeline.job import main

if __name__ == "__main__":
    main(record_profile)
