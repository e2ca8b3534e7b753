"""Count a dataset's words and detect its languages."""

from transformerbench.experiments.describe import describe
from transformerbench.experiments.job import main

if __name__ == "__main__":
    main(describe)
