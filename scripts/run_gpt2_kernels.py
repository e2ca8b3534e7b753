"""Time each version of GPT-2 in C."""

from transformerbench.experiments.kernels.run import measure_gpt2_kernels
from transformerbench.pipeline.job import main

if __name__ == "__main__":
    main(measure_gpt2_kernels)
