"""Clean a dataset's texts."""

from transformerbench.data.cleaning import clean
from transformerbench.pipeline.job import main

if __name__ == "__main__":
    main(clean)
