"""Which part of a transformer a module, an operator or a kernel belongs to, by its name."""

import re
from functools import lru_cache

from transformerbench.measure.records import MODULE

ATTENTION = "attention"
FEED_FORWARD = "feed-forward"
NORMALISATION = "normalisation"
EMBEDDING = "embedding"
OPTIMIZER = "optimizer"
COMMUNICATION = "communication"
TRANSFERS = "transfers"
MATMUL = "other matrix products"
OTHER = "other"
GROUPS = [
    *(ATTENTION, FEED_FORWARD, NORMALISATION, EMBEDDING, OPTIMIZER),
    *(MATMUL, TRANSFERS, COMMUNICATION, OTHER),
]
GRAPH = "(graph replay)"  # stands for the operators that a replayed graph hides

WHOLE_MODEL = re.compile(r"Model$|For[A-Z]|Classifier$|Encoder$|Decoder$")
MODULES = {
    NORMALISATION: re.compile(r"Norm(\dd|alization|alisation)?$|(Layer|RMS|Batch|Group)Norm"),
    ATTENTION: re.compile(r"Attention|Attn|MHA$"),
    FEED_FORWARD: re.compile(r"MLP|Mlp|FFN|Feed[Ff]orward|LayerFF|Intermediate$|Mo[Ee]|Expert"),
    EMBEDDING: re.compile(r"^(?!.*Rotary).*Embed"),
}
# BERT ends its feed-forward part in a `BertOutput`, and OPT leaves it loose in the layer.
LOOSE_IN_A_LAYER = re.compile(r"(Linear|Conv1D|Activation|[GRS][eEi]LU)$")
OPERATORS = {
    COMMUNICATION: re.compile(
        r"^(c10d|_c10d_functional|symm_mem)::|^(nccl|gloo):|^record_param_comms"
    ),
    ATTENTION: re.compile(r"attention|flash_attn", re.IGNORECASE),
    NORMALISATION: re.compile(r"(layer|batch|group|rms|instance)_?norm", re.IGNORECASE),
    EMBEDDING: re.compile(r"^aten::_?embedding|EmbeddingBackward"),
    OPTIMIZER: re.compile(r"^aten::_fused_(adam|sgd|adagrad)"),
}
COMMUNICATING = re.compile(
    r"[nr]ccl|all_?reduce|all_?gather|reduce_?scatter|cross_device_reduce", re.IGNORECASE
)
TRANSFERRING = re.compile(r"Memcpy (HtoD|DtoH)|Copy(HostToDevice|DeviceToHost)")


@lru_cache(maxsize=2**14)
def scope_group(name: str, enclosing: str, group: str | None) -> str | None:
    """The group inside a scope, given the scope that encloses it and the group there."""
    if name.startswith("Optimizer."):
        return OPTIMIZER
    if not name.startswith(MODULE) or WHOLE_MODEL.search(kind := _module(name)):
        return group
    if named := next((g for g, pattern in MODULES.items() if pattern.search(kind)), None):
        # A table of relative positions is part of the attention that holds it.
        return group if (named, group) == (EMBEDDING, ATTENTION) else named
    if group is None and "Rotary" in kind:
        return EMBEDDING
    loose = LOOSE_IN_A_LAYER.search(kind) and _module(enclosing).endswith(("Layer", "Block"))
    return FEED_FORWARD if (loose or kind.endswith("Output")) and group is None else group


@lru_cache(maxsize=2**14)
def operator_group(name: str) -> str | None:
    """A compiled kernel is named for all that it fuses, so its name places nothing."""
    if name.startswith("triton_"):
        return None
    return next((group for group, pattern in OPERATORS.items() if pattern.search(name)), None)


@lru_cache(maxsize=2**14)
def kernel_group(name: str) -> str | None:
    if TRANSFERRING.match(name):
        return TRANSFERS
    return COMMUNICATION if COMMUNICATING.search(name) and not name.startswith("triton_") else None


def _module(scope: str) -> str:
    return re.sub(r"_\d+$", "", scope.removeprefix(MODULE))
