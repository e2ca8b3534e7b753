"""Measure transformer models on your own text data. Every module here is internal."""
