"""A weighted sum of other methods' outputs."""
