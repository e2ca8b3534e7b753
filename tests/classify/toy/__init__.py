"""A method for the tests."""
