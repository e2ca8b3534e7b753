"""Choose the training engine for one model, dataset and batch."""

from transformerbench.experiments.finetune.run import choose_engine
from transformerbench.pipeline.job import main

if __name__ == "__main__":
    main(choose_engine)
