"""Benchmark hand-written SAXPY and networks against PyTorch."""

from transformerbench.experiments.kernels.run import measure_feedforward
from transformerbench.pipeline.job import main

if __name__ == "__main__":
    main(measure_feedforward)
