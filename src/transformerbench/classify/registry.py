"""The only list of methods. No method's job may import it, or its key would cover them all."""

from importlib import import_module

from transformerbench.classify.evaluation import Blend
from transformerbench.classify.method import Method, QuickMethod

MODULES = (
    "transformerbench.classify.methods.tfidf.method",
    "transformerbench.classify.methods.opening.method",
    "transformerbench.classify.methods.columns.method",
    "transformerbench.classify.methods.frozen.method",
    "transformerbench.classify.methods.kernel.method",
    "transformerbench.classify.methods.fine_tuned.method",
    "transformerbench.classify.methods.blend.method",
)

METHODS: dict[str, Method] = {m.name: m for m in (import_module(name).METHOD for name in MODULES)}
for each in METHODS.values():
    each.peers = METHODS
QUICK_METHODS = [method for method in METHODS.values() if isinstance(method, QuickMethod)]


def takes_cells(method: str, blend: Blend | None) -> bool:
    """Whether a classifier, or any of its members, needs the dataset's `features`."""
    names = [member.method for member in blend.members] if blend else [method]
    return any(METHODS[name].takes_cells for name in names)
