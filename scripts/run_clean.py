"""Clean a dataset's texts."""

from transformerbench.experiments.clean import clean
from transformerbench.experiments.job import main

if __name__ == "__main__":
    main(clean)
