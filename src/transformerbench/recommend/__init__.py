"""From evaluations, timings and requirements to a choice, with no prose."""
