"""Typed records: the only place where the measuring and the reading side meet."""
