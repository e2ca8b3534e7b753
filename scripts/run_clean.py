"""Clean a dataset's texts."""

from transformerbench.pipeline.data_jobs.cleaning import clean
from transformerbench.pipeline.job import main

if __name__ == "__main__":
    main(clean)
