"""Check and time the engines for one model, dataset and device."""

from transformerbench.experiments.inference.run import measure_inference
from transformerbench.pipeline.job import main

if __name__ == "__main__":
    main(measure_inference)
