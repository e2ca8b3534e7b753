"""The settings of each experiment. A job imports only its own section."""
