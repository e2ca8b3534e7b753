"""Planning a study's jobs, dispatching them and showing their progress."""
