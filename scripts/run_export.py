"""Save a dataset's winning classifier, and score it on the test file."""

from transformerbench.experiments.classify.export import export
from transformerbench.pipeline.job import main

if __name__ == "__main__":
    main(export)
