"""The jobs that take a table to its examples and tokens."""
