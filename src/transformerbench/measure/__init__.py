"""Benchmarking: the timer, worker processes, device locks, telemetry and peaks."""
