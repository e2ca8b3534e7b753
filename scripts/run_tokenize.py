"""Tokenize a dataset for one model."""

import sys

from transformerbench.experiments.job import main
from transformerbench.study.spec import Spec

if __name__ == "__main__":
    model = Spec.model_validate_json(sys.argv[1]).model
    if model and not model.remote_code:
        # Its own tokenizers need no torch, and Transformers starts in half the time without it.
        sys.modules["torch"] = None  # type: ignore[assignment]
    from transformerbench.experiments.tokenize import tokenize

    main(tokenize)
