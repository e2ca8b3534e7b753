"""Score a linear head on the vectors of each candidate encoder, on one dataset."""

from transformerbench.experiments.screen.run import screen
from transformerbench.pipeline.job import main

if __name__ == "__main__":
    main(screen)
