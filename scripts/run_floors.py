"""Evaluate one quick method on one dataset's folds."""

from transformerbench.experiments.classify.evaluate import evaluate
from transformerbench.pipeline.job import main

if __name__ == "__main__":
    main(evaluate)
