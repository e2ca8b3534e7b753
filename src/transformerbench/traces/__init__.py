"""Profiler traces, their top-down breakdown, and rooflines."""
