"""Find the highest rate of requests at which one model holds a limit on latency."""

from transformerbench.experiments.serving.run import measure_serving
from transformerbench.pipeline.job import main

if __name__ == "__main__":
    main(measure_serving)
