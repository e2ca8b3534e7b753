"""Train and score one fold."""

from transformerbench.experiments.finetune import finetune_fold
from transformerbench.experiments.job import main

if __name__ == "__main__":
    main(finetune_fold)
