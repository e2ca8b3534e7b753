"""Memory and time on a GPU that is not here."""
