"""A model of the dataset's `features`, which ignores the text."""
