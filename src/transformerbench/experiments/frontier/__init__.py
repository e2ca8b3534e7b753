"""What fits on which GPU, and how long an epoch takes there."""
