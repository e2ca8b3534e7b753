"""Only a fork server imports this, which makes it import the modules that its workers need."""

import os

from transformerbench.measure.shared_imports import import_for_forking
from transformerbench.measure.worker import PRELOADED

import_for_forking(os.environ[PRELOADED].split())
