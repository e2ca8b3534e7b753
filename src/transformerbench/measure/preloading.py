"""Only a fork server imports this, which makes it import the modules that its workers need."""

import gc
import importlib
import os

from transformerbench.measure.worker import PRELOADED

# Collecting garbage takes a fifth of these imports' time, and would copy their pages in a worker.
gc.disable()
try:
    for name in os.environ[PRELOADED].split():
        importlib.import_module(name)
finally:
    gc.freeze()
    gc.enable()
