"""What an operator costs besides its outputs: arithmetic, traffic, and memory that it borrows."""

import math
from typing import Any

from torch import Tensor
from torch.utils.flop_counter import flop_registry

from transformerbench.simulator.recorded_step import OperatorKind

MATMULS = {"mm", "bmm", "addmm", "baddbmm"}
FUSED_ATTENTION = "_scaled_dot_product_"
ALIGNMENT = 16  # bytes
# These launch nothing.
FREE = {
    *("empty", "empty_like", "empty_strided", "new_empty", "new_empty_strided"),
    *("_unsafe_view", "_local_scalar_dense", "lift_fresh", "scalar_tensor"),
}
# These touch only as much of their first argument as they put out, or none of it.
PICKING = {
    *("embedding", "index", "index_select", "gather", "nll_loss_forward"),
    *("zeros_like", "ones_like", "new_zeros"),
}
ROW_WISE = {"_softmax", "_softmax_backward_data", "_log_softmax", "_log_softmax_backward_data"}
SCALAR_BYTES = 4  # that an element counts for, in a kernel that does not vectorize
# These first copy an input that is not contiguous.
NEED_CONTIGUOUS = {
    *ROW_WISE,
    *("native_layer_norm", "native_layer_norm_backward", "embedding_dense_backward"),
}


def bytes_of(tensor: Tensor) -> int:
    return tensor.numel() * tensor.element_size()


def borrowed(name: str, args: Any, inputs: list[Tensor], cuda: bool) -> list[int]:
    """The bytes of each block that the operator makes and frees again."""
    if name in MATMULS and (cuda or "b" not in name):  # a CPU copies one matrix at a time
        return [bytes_of(factor) for factor in inputs[-2:] if not _suits_blas(factor)]
    blocks = []
    if name in NEED_CONTIGUOUS:
        blocks += [bytes_of(tensor) for tensor in inputs if not tensor.is_contiguous()]
    if cuda and name == "_softmax_backward_data":
        blocks.append(bytes_of(inputs[1]))  # the gradient times the output
    if cuda and name.startswith(FUSED_ATTENTION) and name.endswith("backward"):
        blocks.append(4 * inputs[1].numel())  # the queries' gradient, summed in fp32
    return blocks


def summed_columns(name: str, args: Any, output: Any) -> tuple[int, int] | None:
    """The rows and columns, if the operator sums down a matrix, as for a bias's gradient."""
    if name != "sum" or len(args) < 2 or not args[1] or not output.numel():
        return None
    leading = sorted(dim % args[0].dim() for dim in args[1]) == list(range(len(args[1])))
    down = leading and len(args[1]) < args[0].dim() and args[0].stride(-1) == 1
    return (args[0].numel() // output.numel(), output.numel()) if down else None


def _suits_blas(matrix: Tensor) -> bool:
    """An expanded one does not, such as the gradient of a sum."""
    (rows, columns), (down, across) = matrix.shape[-2:], matrix.stride()[-2:]
    by_rows = (across == 1 or columns == 1) and (down >= columns or rows == 1)
    return by_rows or ((down == 1 or rows == 1) and (across >= rows or columns == 1))


def arithmetic(
    operator: Any, name: str, args: Any, kwargs: Any, output: Any
) -> tuple[OperatorKind, float]:
    """A multiplication and an addition are two FLOPs."""
    if name.startswith(FUSED_ATTENTION):
        backward = name.endswith("backward")
        query, key, value = args[backward : backward + 3]
        names = [argument.name for argument in operator._schema.arguments]
        causal = (dict(zip(names, args, strict=False)) | kwargs).get("is_causal")
        pairs = math.prod(query.shape[:-1]) * key.shape[-2] / (2 if causal else 1)
        scoring, mixing = 2 * pairs * query.shape[-1], 2 * pairs * value.shape[-1]
        # The backward pass computes the scores again.
        kind = OperatorKind.FLASH if "flash" in name else OperatorKind.ATTENTION
        return kind, 3 * scoring + 2 * mixing if backward else scoring + mixing
    if name == "_grouped_mm":  # each row meets the matrix of its own expert
        return OperatorKind.MATMUL, 2 * math.prod(args[0].shape[-2:]) * args[1].shape[-1]
    if formula := flop_registry.get(operator.overloadpacket):
        matrices = (*args[-2:], output) if name in ("mm", "addmm") else ()
        aligned = all(_pitch(matrix) % ALIGNMENT == 0 for matrix in matrices)
        kind = OperatorKind.MATMUL if aligned else OperatorKind.UNALIGNED
        return kind, formula(*args, **kwargs, out_val=output)
    return OperatorKind.TRAFFIC, 0


def _pitch(matrix: Tensor) -> int:
    """The bytes from one row or column to the next, as cuBLAS gets it."""
    elements = max(matrix.stride()) if _suits_blas(matrix) else matrix.shape[1]
    return elements * matrix.element_size()


def traffic(name: str, inputs: list[Tensor], outputs: list[Tensor], multiplies: bool) -> int:
    """Every input is read once and every output is written once.

    A kernel that handles one element at a time gains nothing from half precision.
    """
    if name in PICKING:
        inputs = [*inputs[1:], *outputs]
    elif name == "_fused_adamw_":  # weights, gradients and two moments in; all but gradients out
        return sum(map(_touched, inputs)) * 7 // 4
    elif name.startswith("_foreach") and name.endswith("_"):
        outputs = inputs if name == "_foreach_mul_" else inputs[: len(inputs) // 2]
    tensors = [*inputs, *outputs]
    least = 1 if multiplies or _vectorizes(name, tensors) else SCALAR_BYTES
    return sum(_touched(tensor, least) for tensor in tensors)


def _vectorizes(name: str, tensors: list[Tensor]) -> bool:
    """An element-wise kernel loads several elements at once if all its tensors are laid alike."""
    if name.startswith("_foreach"):
        return True
    layouts = {(tensor.shape, _strides(tensor)) for tensor in tensors if tensor.dim()}
    return len(layouts) <= 1 and name not in ROW_WISE


def _strides(tensor: Tensor) -> tuple[int, ...]:
    return tuple(s for size, s in zip(tensor.shape, tensor.stride(), strict=True) if size > 1)


def _touched(tensor: Tensor, least_bytes: int = 1) -> int:
    """What is broadcast comes from the cache."""
    sizes = (size for size, stride in zip(tensor.shape, tensor.stride(), strict=True) if stride)
    size = tensor.element_size()
    return math.prod(sizes) * (max(size, least_bytes) if tensor.is_floating_point() else size)
