"""Classifiers of every method: fitting the linear ones, and saving and loading any."""
