"""The engines that train a classifier."""
