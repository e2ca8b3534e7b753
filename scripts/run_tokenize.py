"""Tokenize a dataset for one model."""

import sys

from transformerbench.experiments.job import main
from transformerbench.results.progress import Progress
from transformerbench.results.tokenized import Tokenized
from transformerbench.study.spec import Spec


def work(spec: Spec, progress: Progress) -> Tokenized:
    if spec.model and not spec.model.remote_code:
        # Its own tokenizers need no torch, and Transformers starts in half the time without it.
        sys.modules["torch"] = None  # type: ignore[assignment]
    from transformerbench.experiments.tokenize import tokenize  # only once the GPUs are hidden

    return tokenize(spec, progress)


if __name__ == "__main__":
    main(work)
