"""Which way of running a model is quickest, and whether its outputs are still right."""
