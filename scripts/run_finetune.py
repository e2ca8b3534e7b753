"""Train and score one fold."""

from transformerbench.experiments.finetune.run import finetune_fold
from transformerbench.pipeline.job import main

if __name__ == "__main__":
    main(finetune_fold)
