"""Record a profiler trace for one model, dataset and engine."""

from transformerbench.experiments.job import main
from transformerbench.experiments.profile import record_profile

if __name__ == "__main__":
    main(record_profile)
