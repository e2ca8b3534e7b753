"""The engines that run a model for inference and generation."""
