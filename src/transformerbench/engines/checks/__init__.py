"""Whether an engine's outputs are right."""
