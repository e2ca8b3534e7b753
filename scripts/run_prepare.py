"""Read a table into examples."""

from transformerbench.experiments.job import main
from transformerbench.experiments.prepare import prepare

if __name__ == "__main__":
    main(prepare)
