"""A frozen encoder with a kernel head, which also reads its middle layers."""
