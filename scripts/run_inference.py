"""Check and time the engines for one model, dataset and device."""

from transformerbench.experiments.inference import measure_inference
from transformerbench.experiments.job import main

if __name__ == "__main__":
    main(measure_inference)
