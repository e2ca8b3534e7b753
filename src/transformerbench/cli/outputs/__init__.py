"""The files that `predict` writes: one writer for each format, and where they may go."""
