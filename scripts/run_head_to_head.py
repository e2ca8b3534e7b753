"""Time the models of one dataset and device in turns."""

from transformerbench.experiments.inference.head_to_head import measure_head_to_head
from transformerbench.pipeline.job import main

if __name__ == "__main__":
    main(measure_head_to_head)
