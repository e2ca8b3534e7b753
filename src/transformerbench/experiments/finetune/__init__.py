"""Fine-tuning on folds: how accurate each configuration is, and what it costs."""
