"""Score the two baselines on one dataset's folds."""

from transformerbench.experiments.screen.baselines import score_baselines
from transformerbench.pipeline.job import main

if __name__ == "__main__":
    main(score_baselines)
