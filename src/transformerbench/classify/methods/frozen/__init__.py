"""A frozen encoder with a linear head."""
