"""TF-IDF with a linear model."""
