"""Train a dataset's best configuration on all rows, and save it."""

from transformerbench.experiments.finetune.save import save_best
from transformerbench.pipeline.job import main

if __name__ == "__main__":
    main(save_best)
