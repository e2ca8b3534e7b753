"""The study file, its lock, and the jobs that it asks for."""
