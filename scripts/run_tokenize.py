"""Tokenize a dataset for one model."""

import sys

from transformerbench.experiments.job import main

if __name__ == "__main__":
    # Tokenizers need no torch, and Transformers starts in half the time when it finds none.
    sys.modules["torch"] = None  # type: ignore[assignment]
    from transformerbench.experiments.tokenize import tokenize

    main(tokenize)
