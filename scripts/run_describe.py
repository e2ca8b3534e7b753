"""Count a dataset's words and detect its languages."""

from transformerbench.pipeline.data_jobs.describing import describe_job
from transformerbench.pipeline.job import main

if __name__ == "__main__":
    main(describe_job)
