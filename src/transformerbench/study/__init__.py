"""The study file: its schema, loading it, and its lock."""
