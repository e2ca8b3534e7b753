"""The ways to build a classifier, and all that they share."""
