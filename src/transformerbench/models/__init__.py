"""A loaded model that takes texts, as `Runner` and `Batcher` use it."""
