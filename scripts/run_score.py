"""Score each way of serving a model with a fine-tuned fold."""

from transformerbench.experiments.finetune.score import score_servings
from transformerbench.pipeline.job import main

if __name__ == "__main__":
    main(score_servings)
