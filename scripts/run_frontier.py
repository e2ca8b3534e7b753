"""Measure one model's frontier on a device."""

from transformerbench.experiments.frontier.run import measure_frontier
from transformerbench.pipeline.job import main

if __name__ == "__main__":
    main(measure_frontier)
