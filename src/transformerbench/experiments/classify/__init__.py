"""Evaluating the quick methods, choosing the winner among all methods, and saving it."""
