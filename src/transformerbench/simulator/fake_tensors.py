"""Running operators on tensors that hold no memory, as torch would choose them on a GPU."""

from collections.abc import Callable
from typing import Any, Literal
from weakref import WeakSet

import torch
from torch import Tensor
from torch._subclasses.fake_tensor import (
    DataDependentOutputException,
    DynamicOutputShapeException,
    FakeTensor,
    FakeTensorMode,
    in_kernel_invocation_manager,
)
from torch.nn import functional
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_map_only

from transformerbench.engines.varlen import WIDEST_FLASH_HEAD
from transformerbench.errors import UnsupportedModelError

aten = torch.ops.aten
LARGEST_REAL = 2**22  # elements
LARGEST_NEW_FLOATS = 64  # a draw for layer drop, or a table of dropout probabilities, but no weight
NEEDS_VALUES = (DataDependentOutputException, DynamicOutputShapeException)
# Of fake values, a model asks only whether all are finite or any is not.
FINITENESS_ANSWERS = {aten.all.default: True, aten.any.default: False}
PLAIN_VIEWS = {
    *(aten.view.default, aten._unsafe_view.default, aten.t.default, aten.transpose.int),
    *(aten.slice.Tensor, aten.expand.default, aten.unsqueeze.default, aten.detach.default),
}
Layout = tuple[torch.Size, tuple[int, ...], torch.dtype]  # with the strides
# The best attention that a GPU has, or the CPU's own operators throughout.
Kernels = Literal["cpu", "math", "efficient", "flash"]
CPU = torch.device("cpu")
HALVES = (torch.float16, torch.bfloat16)
# What CUDA's autocast runs in fp32, and the CPU's leaves alone.
IN_FP32 = {
    *("layer_norm", "group_norm", "rms_norm", "norm", "normalize", "softplus", "logsumexp"),
    *("pow", "__pow__", "exp", "expm1", "log", "log1p", "log2", "log10", "rsqrt", "reciprocal"),
    *("sum", "cumsum", "prod", "cumprod"),
}


def tensors_in(values: Any) -> list[Tensor]:
    if isinstance(values, Tensor):
        return [values]
    if isinstance(values, list | tuple):
        return [tensor for value in values for tensor in tensors_in(value)]
    return []


class Fakes:
    """Runs an operator on real tensors where they are small and known, and else on fake ones."""

    def __init__(self) -> None:
        self.mode = FakeTensorMode()
        self._tainted: WeakSet[torch.UntypedStorage] = WeakSet()  # real, but written from fakes
        self._layouts: dict[object, Layout] = {}  # of each call's output

    def like(self, tensor: Tensor, dtype: torch.dtype | None = None) -> Tensor:
        if isinstance(tensor, FakeTensor) and dtype is None:
            return tensor
        with self.mode:
            return torch.empty_strided(tensor.shape, tensor.stride(), dtype=dtype or tensor.dtype)

    def run(self, operator: Any, args: Any, kwargs: Any, inputs: list[Tensor]) -> Any:
        real = [tensor for tensor in inputs if not isinstance(tensor, FakeTensor)]
        if len(real) == len(inputs) and not any(t.untyped_storage() in self._tainted for t in real):
            return self._of_known(operator, args, kwargs, bool(inputs))
        if operator in FINITENESS_ANSWERS:
            return torch.tensor(FINITENESS_ANSWERS[operator])
        first_is_real = bool(real) and real[0] is args[0]
        if first_is_real and operator.is_view:
            return operator(*args, **kwargs)
        if first_is_real and operator._schema.is_mutable:
            self._tainted.add(args[0].untyped_storage())
            return args[0]
        if operator.name() == "aten::_grouped_mm":  # faked only in bf16, but runs in any dtype
            factors = [self.like(factor, torch.bfloat16) for factor in args[:2]]
            return self.like(self._faked(operator, (*factors, *args[2:]), kwargs), args[0].dtype)
        if operator is aten.index.Tensor:
            args = (args[0], [places for index in args[1] for places in _as_places(index)])
        try:
            return (self._faked if real else self._quickly)(operator, args, kwargs)
        except NEEDS_VALUES as error:
            raise UnsupportedModelError(
                f"the model's step depends on the values of its weights (in {operator})"
            ) from error

    def _quickly(self, operator: Any, args: Any, kwargs: Any) -> Any:
        """On fake tensors alone. torch's own dispatch and cache would take most of the time."""
        if operator in PLAIN_VIEWS:
            with in_kernel_invocation_manager(self.mode):
                return FakeTensor(self.mode, operator(*args, **kwargs), CPU)
        call = operator, _described((args, *kwargs.items()))
        if layout := self._layouts.get(call):
            shape, strides, dtype = layout
            empty = torch.empty_strided(shape, strides, dtype=dtype, device="meta")
            return FakeTensor(self.mode, empty, CPU)
        output = operator(*args, **kwargs)
        if isinstance(output, FakeTensor) and _is_new(output, [*args, *kwargs.values()]):
            self._layouts[call] = _layout(output)
        return output

    def _of_known(self, operator: Any, args: Any, kwargs: Any, has_inputs: bool) -> Any:
        if not (operator.is_view or operator._schema.is_mutable):
            try:
                faked = self._faked(operator, args, kwargs)
            except NEEDS_VALUES:
                faked = None
            for tensor in tensors_in(faked):
                new_floats = tensor.is_floating_point() and not has_inputs
                if tensor.numel() > (LARGEST_NEW_FLOATS if new_floats else LARGEST_REAL):
                    return faked
        return operator(*args, **kwargs)

    def _faked(self, operator: Any, args: Any, kwargs: Any) -> Any:
        args, kwargs = tree_map_only(Tensor, self.like, (args, kwargs))
        with self.mode:
            return operator(*args, **kwargs)


def _layout(tensor: Tensor) -> Layout:
    return tensor.shape, tensor.stride(), tensor.dtype


def _described(value: Any) -> object:
    """All of an argument that can decide an output's layout. `1` and `1.0` differ in that."""
    if isinstance(value, Tensor):
        return _layout(value)
    if isinstance(value, list | tuple):
        return tuple(map(_described, value))
    return type(value), value


def _is_new(output: Tensor, args: Any) -> bool:
    """Whether it has a storage of its own, and fills that."""
    storage = output.untyped_storage()
    shared = any(tensor.untyped_storage() is storage for tensor in tensors_in(args))
    return not shared and storage.nbytes() == output.numel() * output.element_size()


def _as_places(index: Tensor | None) -> list[Tensor | None]:
    """A known mask picks a known number of elements."""
    if index is None or index.dtype != torch.bool or isinstance(index, FakeTensor):
        return [index]
    return list(index.nonzero(as_tuple=True))


class AsCuda(TorchFunctionMode):
    """Chooses the kernels and autocast dtypes that CUDA would, while running on the CPU."""

    def __init__(self, kernels: Kernels) -> None:
        super().__init__()
        self.kernels = kernels

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        name, kwargs = getattr(func, "__name__", ""), kwargs or {}
        if func is functional.dropout:
            func = _dropout
        elif func is functional.scaled_dot_product_attention:
            func = self._attention
        elif func is functional.cross_entropy and torch.is_autocast_enabled("cpu"):
            func = _cross_entropy
        elif name in ("softmax", "log_softmax"):
            return _softmax(name, *args, **kwargs)
        elif name in IN_FP32 and torch.is_autocast_enabled("cpu") and not kwargs.get("dtype"):
            args, kwargs = tree_map_only(Tensor, _widened, (args, kwargs))
        return func(*args, **kwargs)

    def _attention(
        self,
        query: Tensor,
        key: Tensor,
        value: Tensor,
        attn_mask: Tensor | None = None,
        dropout_p: float = 0.0,
        is_causal: bool = False,
        scale: float | None = None,
        enable_gqa: bool = False,
    ) -> Any:
        mixed = torch.is_autocast_enabled("cpu")
        dtype = torch.get_autocast_dtype("cpu") if mixed else query.dtype
        given = query, key, value = query.to(dtype), key.to(dtype), value.to(dtype)
        if attn_mask is not None and attn_mask.dtype == torch.bool:
            attn_mask = torch.where(attn_mask, query.new_empty(()), query.new_empty(()))
        mask = None if attn_mask is None else attn_mask.to(dtype)
        width, fused = query.shape[-1], self.kernels != "math" and query.dim() == 4
        with torch.autocast("cpu", enabled=False):
            flash = fused and self.kernels == "flash" and dtype in HALVES and mask is None
            if flash and width == value.shape[-1] <= WIDEST_FLASH_HEAD:
                return aten._scaled_dot_product_flash_attention(*given, dropout_p, is_causal)[0]
            # The memory-efficient kernel reads 16 bytes at a time, and shares no heads.
            if fused and key.shape[1] == query.shape[1] and width * dtype.itemsize % 16 == 0:
                bias = None if mask is None else mask.expand(*query.shape[:-1], key.shape[-2])
                needs_gradients = torch.is_grad_enabled() and any(t.requires_grad for t in given)
                return aten._scaled_dot_product_efficient_attention(
                    *given, bias, needs_gradients, dropout_p, is_causal
                )[0]
            return _unfused(query, key, value, mask, dropout_p)


def _unfused(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    mask: Tensor | None,
    dropout_p: float,
) -> Tensor:
    """The tensors that torch's fallback makes: all in fp32, with both factors scaled."""
    keys, values = _widened(key), _widened(value)
    if (groups := query.shape[-3] // key.shape[-3]) > 1:
        keys, values = keys.repeat_interleave(groups, -3), values.repeat_interleave(groups, -3)
    scores = (_widened(query) * 1.0) @ (keys.transpose(-2, -1) * 1.0)
    if mask is not None:
        scores += mask
    scores = aten._safe_softmax(scores, -1)
    return (_dropout(scores, dropout_p) @ values).to(query.dtype)


def _widened(tensor: Tensor) -> Tensor:
    return tensor.float() if tensor.dtype in HALVES else tensor


def _dropout(input: Tensor, p: float = 0.5, training: bool = True, inplace: bool = False) -> Tensor:
    """A GPU keeps a byte for each element where the CPU keeps a float."""
    if training and 0 < p < 1 and not inplace:
        return torch.native_dropout(input, p, True)[0]
    return functional.dropout(input, p, training, inplace)


def _cross_entropy(input: Tensor, target: Tensor, **options: Any) -> Tensor:
    """CUDA's autocast widens the logits only after their softmax, and the CPU's before."""
    shared = {key: options[key] for key in ("ignore_index", "reduction") if key in options}
    return functional.nll_loss(torch.log_softmax(input, 1).float(), target, **shared)


def _softmax(
    name: str, input: Tensor, dim: int = -1, dtype: torch.dtype | None = None, **_: Any
) -> Any:
    if dtype is None and torch.is_autocast_enabled("cpu"):
        dtype = torch.float32
    if (input.dtype, dtype) == (torch.float16, torch.float32):  # in one kernel, without a copy
        return getattr(torch, f"_{name}")(input, dim, True)
    return getattr(torch, name)(input, dim, dtype)
