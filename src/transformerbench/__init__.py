"""Measure transformer models on your own text data. Every module here is internal."""

import os

# An idle OpenMP thread would spin for 5 to 15 ms, which wastes a container's quota and halves the
# speed on a shared core. This is a tenth of that. It is read once, when torch is imported.
if "OMP_WAIT_POLICY" not in os.environ:
    os.environ.setdefault("GOMP_SPINCOUNT", "30000")
