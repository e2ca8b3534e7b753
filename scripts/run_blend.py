"""Score blends of one dataset's classifiers."""

from transformerbench.experiments.classify.blend import blend
from transformerbench.pipeline.job import main

if __name__ == "__main__":
    main(blend)
