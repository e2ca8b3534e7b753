"""The only list of methods. No method's job may import it, or its key would cover them all."""

from importlib import import_module

from transformerbench.classify.method import Method, QuickMethod

MODULES = (
    "transformerbench.classify.methods.tfidf.method",
    "transformerbench.classify.methods.frozen.method",
    "transformerbench.classify.methods.fine_tuned.method",
)

METHODS: dict[str, Method] = {m.name: m for m in (import_module(name).METHOD for name in MODULES)}
QUICK_METHODS = [method for method in METHODS.values() if isinstance(method, QuickMethod)]
