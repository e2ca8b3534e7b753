"""The prose of page one, and of the claims behind it."""
