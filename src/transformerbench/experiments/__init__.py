"""One package for each experiment. `registry` lists them."""
