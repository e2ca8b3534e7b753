"""The FLOPs and least memory traffic of each call in a trace, from its shapes."""

import json
import math
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Container, Mapping
from functools import cache, partial
from typing import NamedTuple

import numpy as np

from transformerbench.traces.spans import Inputs, Span, Tensor

NOT_AS_EXPECTED = (ValueError, IndexError, TypeError, ZeroDivisionError)


class Work(NamedTuple):
    flops: int
    bytes: int
    matrix_dtype: str | None = None

    def plus(self, other: "Work") -> "Work":
        dtype = self.matrix_dtype or other.matrix_dtype
        return Work(self.flops + other.flops, self.bytes + other.bytes, dtype)


NO_WORK = Work(0, 0)


def _matmul(inputs: Inputs, first: int, width: int | None = None) -> Work:
    """The tensors before `first` are added to the result. `width` is that of its elements."""
    tensors = inputs.tensors[: first + 2]
    left, right = tensors[first:]
    columns = right.dims[-1] if len(right.dims) > 1 else 1
    written = left.count // left.dims[-1] * columns * (width or left.width)
    return Work(2 * left.count * columns, sum(t.bytes for t in tensors) + written, left.dtype)


def _linear(inputs: Inputs) -> Work:
    rows, weight = inputs.tensors[:2]
    outputs = weight.count // rows.dims[-1]
    written = rows.count // rows.dims[-1] * outputs * rows.width
    return Work(2 * rows.count * outputs, rows.bytes + weight.bytes + written, rows.dtype)


def _attention(name: str, inputs: Inputs) -> Work:
    backward, causal = name.endswith("backward"), CAUSAL_FLAGS[name]
    length = -2 if name.startswith(SDPA) else -3  # the axis of the tokens
    query, key, value = inputs.tensors[backward : backward + 3]
    if len(query.dims) != 4:
        raise ValueError("rows lie end to end, and their lengths are not recorded")
    queries, keys = query.dims[length], key.dims[length]
    pairs = queries * keys
    if inputs.values[causal : causal + 1] == ["True"]:
        # Torch lines the mask up with the first key, and FlashAttention with the last.
        square = min(queries, keys)
        beyond = queries - square if length == -2 else keys - square
        pairs = square * (square + 1) // 2 + square * beyond
    heads = query.count // (queries * query.dims[-1])  # of all rows together
    scoring, mixing = (2 * heads * pairs * tensor.dims[-1] for tensor in (query, value))
    moved = query.bytes + key.bytes + value.bytes + heads * queries * value.dims[-1] * query.width
    if backward:  # a fused backward pass computes the scores again
        return Work(3 * scoring + 2 * mixing, 2 * moved, query.dtype)
    return Work(scoring + mixing, moved, query.dtype)


def _convolution(inputs: Inputs) -> Work:
    image, weight = inputs.tensors[:2]
    strides, pads, dilations = (json.loads(value) for value in inputs.values[3:6])
    if inputs.values[6] != "False":
        raise ValueError("transposed")
    places = math.prod(
        (size + 2 * pads[i % len(pads)] - dilations[i % len(dilations)] * (window - 1) - 1)
        // strides[i % len(strides)]
        + 1
        for i, (size, window) in enumerate(zip(image.dims[2:], weight.dims[2:], strict=True))
    )
    return _convolved(image, weight, image.dims[0] * weight.dims[0] * places, 1)


def _convolution_backward(inputs: Inputs) -> Work:
    gradient, image, weight = inputs.tensors[:3]
    if inputs.values[7] != "False":
        raise ValueError("transposed")
    wanted = json.loads(inputs.values[10].lower())[:2]  # the image's and the weight's gradient
    return _convolved(image, weight, gradient.count, sum(wanted))


def _convolved(image: Tensor, weight: Tensor, outputs: int, times: int) -> Work:
    moved = image.bytes + weight.bytes + outputs * image.width
    return Work(times * 2 * outputs * math.prod(weight.dims[1:]), times * moved, image.dtype)


SDPA = "aten::_scaled_dot_product_"
# Each fused attention, with the place of its `is_causal` among the arguments.
CAUSAL_FLAGS = {
    f"{SDPA}flash_attention_for_cpu": 4,
    f"{SDPA}flash_attention": 4,
    f"{SDPA}efficient_attention": 6,
    f"{SDPA}cudnn_attention": 6,
    f"{SDPA}flash_attention_for_cpu_backward": 7,
    f"{SDPA}flash_attention_backward": 11,
    f"{SDPA}efficient_attention_backward": 11,
    f"{SDPA}cudnn_attention_backward": 14,
    "aten::_flash_attention_forward": 8,
    "aten::_flash_attention_backward": 11,
    "flash_attn::_flash_attn_forward": 5,
    "flash_attn::_flash_attn_backward": 11,
}
ADDING = ("addmm", "addmm_", "baddbmm", "baddbmm_", "addmv", "addmv_", "_addmm_activation")
# The operators that multiply matrices, each with the formula for its work.
MATMULS: dict[str, Callable[[Inputs], Work]] = {
    **{f"aten::{name}": partial(_matmul, first=0) for name in ("mm", "bmm", "mv", "dot")},
    **{f"aten::{name}": partial(_matmul, first=1) for name in ADDING},
    "aten::_int_mm": partial(_matmul, first=0, width=4),
    "aten::_scaled_mm": partial(_matmul, first=0, width=2),
    **dict.fromkeys(["aten::mkldnn_linear", "mkldnn::_linear_pointwise"], _linear),
    **{name: partial(_attention, name) for name in CAUSAL_FLAGS},
    "aten::convolution": _convolution,
    "aten::convolution_backward": _convolution_backward,
}


def _names(text: str) -> set[str]:
    return set(text.split())


COMPARING = _names("eq ne lt le gt ge isnan isinf isneginf logical_not logical_and logical_or")
ELEMENTWISE = COMPARING | _names("""
    abs add addcdiv addcmul bitwise_and bitwise_not bitwise_or clamp clamp_max clamp_min cos cumsum
    div elu erf exp gelu gelu_backward hardtanh leaky_relu lerp log log1p masked_fill maximum
    minimum mul native_dropout native_dropout_backward neg pow reciprocal rsqrt sigmoid
    sigmoid_backward sign silu silu_backward sin softplus sqrt sub tanh tanh_backward
    threshold_backward tril triu where _softmax _log_softmax _softmax_backward_data
    _log_softmax_backward_data native_layer_norm native_layer_norm_backward _fused_rms_norm
    _fused_rms_norm_backward native_group_norm native_group_norm_backward native_batch_norm
    native_batch_norm_backward cudnn_batch_norm cudnn_batch_norm_backward miopen_batch_norm
    miopen_batch_norm_backward
""")
REDUCING = _names("sum mean all any amax amin argmax argmin var std linalg_vector_norm")
FILLING = _names("fill_ zero_ bernoulli_ uniform_ normal_")
# On the host, these only describe memory or hand on to other operators.
BOOKKEEPING = _names("""
    alias as_strided as_strided_ chunk clone contiguous detach dropout embedding empty empty_like
    empty_strided expand expand_as flatten item layer_norm linear matmul narrow permute reshape
    _reshape_alias resize_ resolve_conj result_type scaled_dot_product_attention select slice
    softmax split split_with_sizes squeeze t to _to_copy transpose unbind unsqueeze view view_as
    _unsafe_view zeros zeros_like _scaled_dot_product_attention_math
""")
FLOPS_EACH = {"norm": 8, "gelu": 8, "softmax": 5, "silu": 4, "adam": 12}
# How often an operator on lists of tensors reads or writes each element of one list.
LIST_PASSES = {"_fused_adam_": 7, "_fused_adamw_": 7, "_foreach_norm": 1, "_foreach_mul_": 2}
PARAMETER_BYTES = 4


def streaming_work(
    operator: str, inputs: Inputs, width: int, parameters: int | None, on_gpu: bool
) -> Work | None:
    """`width` is that of the trace's usual element, which a list of tensors is taken to have."""
    name, tensors = operator.removeprefix("aten::"), [t for t in inputs.tensors if t.count]
    each = next((n for word, n in FLOPS_EACH.items() if word in name), 1)
    if not on_gpu and (name in BOOKKEEPING or re.match(r"_foreach_|\w+Backward\d+$", name)):
        return NO_WORK
    if name in LIST_PASSES:
        # The profiler leaves out lists of over 30 tensors.
        if not (count := sum(map(math.prod, inputs.lists[0])) or parameters):
            return None
        second = name == "_foreach_mul_" and bool(inputs.lists[1])
        each = 2 if name == "_foreach_norm" else each
        return Work(each * count, (LIST_PASSES[name] + second) * count * PARAMETER_BYTES)
    if name == "cat" and inputs.lists[0]:
        return Work(0, 2 * width * sum(map(math.prod, inputs.lists[0])))
    if not tensors:
        return None
    first = tensors[0]
    if name.removesuffix("_") in ELEMENTWISE:
        return _elementwise(name, tensors, each)
    if name in REDUCING:
        return Work(first.count, first.bytes)
    if name in FILLING:
        return Work(0, first.bytes)
    if name == "copy_":
        return Work(0, sum(tensor.bytes for tensor in tensors[:2]))
    if name in ("index_select", "gather") and len(tensors) > 1:
        axis = int(inputs.values[1] or 0)
        row = first.count // first.dims[axis] if name == "index_select" else 1
        return Work(0, 2 * tensors[1].count * row * first.width + tensors[1].bytes)
    if name == "embedding_dense_backward":
        return Work(first.count, 3 * first.bytes)
    return None


def _elementwise(name: str, tensors: list[Tensor], each: int) -> Work:
    if "norm" in name:  # its weights and statistics do not broadcast by the usual rule
        count = tensors[0].count
    else:
        count = math.prod(np.broadcast_shapes(*(tensor.dims for tensor in tensors)))
    sized = [tensor for tensor in tensors if tensor.dims] or tensors
    width = 1 if name in COMPARING else max(tensor.width for tensor in sized)
    width = tensors[0].width if "norm" in name or name.endswith("_") else width
    return Work(each * count, sum(tensor.bytes for tensor in tensors) + count * width)


def count_work(
    times: Mapping[Span, float], parameters: int | None, on_gpu: bool
) -> dict[Span, Work | None]:
    """`times` has each operator's own time. `None` stands for work that cannot be known."""
    widths = Counter(
        tensor.width
        for inputs in {operator.inputs for operator in times if operator.name in MATMULS}
        if inputs
        for tensor in inputs.tensors[:1]
    )
    usual_width = widths.most_common(1)[0][0] if widths else 4

    @cache
    def work_of(name: str, inputs: Inputs | None) -> Work | None:
        try:
            if inputs is None:
                return NO_WORK if name.startswith("autograd::") and not on_gpu else None
            if name in MATMULS:
                return MATMULS[name](inputs)
            return streaming_work(name, inputs, usual_width, parameters, on_gpu)
        except NOT_AS_EXPECTED:
            return None

    # Autocast wraps a matmul in another of its name, which has the types before the cast.
    casting = {op.parent for op in times if op.parent and op.name == op.parent.name in MATMULS}
    own = {op: NO_WORK if op in casting else work_of(op.name, op.inputs) for op in times}
    found, within = dict(own), defaultdict(list)
    for operator, work in own.items():
        if matmul := outermost_matmul(operator, casting):
            within[matmul].append(operator)
        # On the host, an operator such as `mean` leaves its pass over memory to another.
        parent = operator.parent
        if not on_gpu and parent and parent.name not in MATMULS:
            whole = own[parent]
            if whole and work and 2 * work.bytes >= whole.bytes:
                found[parent] = NO_WORK
    # A matmul hands its arithmetic down to a backend, or to smaller matmuls. It is counted by
    # the outermost shapes, for the operator under it that took longest.
    for matmul, operators in within.items():
        if not (work := work_of(matmul.name, matmul.inputs)):
            continue
        able = [op for op in operators if op.name in MATMULS or found[op] is None] or operators
        spent: Counter[str] = Counter()
        for operator in able:
            spent[operator.name] += round(times[operator])
            found[operator] = NO_WORK
        longest = spent.most_common(1)[0][0]
        found[next(operator for operator in able if operator.name == longest)] = work
    return found


def outermost_matmul(operator: Span | None, besides: Container[Span | None] = ()) -> Span | None:
    matmul = None
    while operator:
        if operator.name in MATMULS and operator not in besides:
            matmul = operator
        operator = operator.parent
    return matmul
