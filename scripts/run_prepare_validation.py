"""Read a dataset's validation file into examples."""

from transformerbench.pipeline.data_jobs.preparing import prepare
from transformerbench.pipeline.job import main

if __name__ == "__main__":
    main(prepare)
