"""Finding the best classifier that needs no fine-tuning, and handing over whichever wins."""
