"""Whole files, records and a job's progress."""
