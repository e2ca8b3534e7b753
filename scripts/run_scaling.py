"""Train one model on more and more processes."""

from transformerbench.experiments.scaling.run import measure_scaling
from transformerbench.pipeline.job import main

if __name__ == "__main__":
    main(measure_scaling)
