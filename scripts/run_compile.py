"""Build the C kernels for this machine."""

from transformerbench.experiments.kernels.compile import compile_kernels
from transformerbench.pipeline.job import main

if __name__ == "__main__":
    main(compile_kernels)
