"""Tokenize a dataset for one model."""

import sys

from transformerbench.data.records import Tokenized
from transformerbench.jobs.spec import Spec
from transformerbench.pipeline.job import main
from transformerbench.storage.progress import Progress


def work(spec: Spec, progress: Progress) -> Tokenized:
    if spec.model and not spec.model.remote_code:
        # Its own tokenizers need no torch, and Transformers starts in half the time without it.
        sys.modules["torch"] = None  # type: ignore[assignment]
    from transformerbench.pipeline.data_jobs.tokenizing import tokenize

    return tokenize(spec, progress)


if __name__ == "__main__":
    main(work)
