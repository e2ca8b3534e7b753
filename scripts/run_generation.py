"""Time one decoder's generation on a device."""

from transformerbench.experiments.generation.run import measure_generation
from transformerbench.pipeline.job import main

if __name__ == "__main__":
    main(measure_generation)
