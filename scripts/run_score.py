"""Score each inference setting on one fold of a classifier. Its method knows how."""

from importlib import import_module

from transformerbench.pipeline.job import main

if __name__ == "__main__":
    main(lambda spec, progress: import_module(*spec.modules).score(spec, progress))
