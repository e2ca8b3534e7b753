"""An experiment for the tests: how long it takes to count to a number."""
