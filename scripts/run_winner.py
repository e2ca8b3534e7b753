"""Choose a dataset's classifier, as page one of the report will."""

from transformerbench.experiments.classify.winner import choose_winner
from transformerbench.pipeline.job import main

if __name__ == "__main__":
    main(choose_winner)
