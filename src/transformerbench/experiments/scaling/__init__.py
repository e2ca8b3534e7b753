"""Training on several processes or GPUs."""
