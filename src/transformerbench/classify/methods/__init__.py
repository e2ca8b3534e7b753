"""One package for each way to build a classifier. `registry.py` lists them."""
