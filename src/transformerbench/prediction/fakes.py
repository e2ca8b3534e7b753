"""Running operators on tensors that hold no memory.

Weights, and all that comes of them, are fake. Ids, masks and positions are real while they are
small, because a model branches on them: Transformers would take its path for compilers otherwise.
"""

from typing import Any
from weakref import WeakSet

import torch
from torch._subclasses.fake_tensor import (
    DataDependentOutputException,
    DynamicOutputShapeException,
    FakeTensor,
    FakeTensorMode,
)
from torch.utils._pytree import tree_map_only

from transformerbench.errors import UnsupportedModelError

aten = torch.ops.aten
LARGEST_REAL = 2**22  # elements
LARGEST_NEW_FLOATS = 64  # a draw for layer drop, or a table of rates, but no weight
NEEDS_VALUES = (DataDependentOutputException, DynamicOutputShapeException)
# Of fake values, a model asks only whether all are finite or any is not.
ALL_IS_WELL = {aten.all.default: True, aten.any.default: False}


def tensors_in(values: Any) -> list[torch.Tensor]:
    if isinstance(values, torch.Tensor):
        return [values]
    if isinstance(values, list | tuple):
        return [tensor for value in values for tensor in tensors_in(value)]
    return []


class Fakes:
    def __init__(self) -> None:
        self.mode = FakeTensorMode()
        self._spoilt: WeakSet[torch.UntypedStorage] = WeakSet()  # real, but written from fakes

    def like(self, tensor: torch.Tensor, dtype: torch.dtype | None = None) -> torch.Tensor:
        if isinstance(tensor, FakeTensor) and dtype is None:
            return tensor
        with self.mode:
            return torch.empty_strided(tensor.shape, tensor.stride(), dtype=dtype or tensor.dtype)

    def run(self, operator: Any, args: Any, kwargs: Any, inputs: list[torch.Tensor]) -> Any:
        real = [tensor for tensor in inputs if not isinstance(tensor, FakeTensor)]
        if len(real) == len(inputs) and not any(t.untyped_storage() in self._spoilt for t in real):
            return self._of_known(operator, args, kwargs, bool(inputs))
        if operator in ALL_IS_WELL:
            return torch.tensor(ALL_IS_WELL[operator])
        first_is_real = bool(real) and real[0] is args[0]
        if first_is_real and operator.is_view:
            return operator(*args, **kwargs)
        if first_is_real and operator._schema.is_mutable:
            self._spoilt.add(args[0].untyped_storage())
            return args[0]
        if operator.name() == "aten::_grouped_mm":  # faked only in bf16, but runs in any dtype
            factors = [self.like(factor, torch.bfloat16) for factor in args[:2]]
            return self.like(self._faked(operator, (*factors, *args[2:]), kwargs), args[0].dtype)
        if operator is aten.index.Tensor:
            args = (args[0], [places for index in args[1] for places in _as_places(index)])
        try:
            return self._faked(operator, args, kwargs) if real else operator(*args, **kwargs)
        except NEEDS_VALUES as error:
            raise UnsupportedModelError(
                f"the model's step depends on the values of its weights (in {operator})"
            ) from error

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
        args, kwargs = tree_map_only(torch.Tensor, self.like, (args, kwargs))
        with self.mode:
            return operator(*args, **kwargs)


def _as_places(index: torch.Tensor | None) -> list[torch.Tensor | None]:
    """A known mask picks a known number of elements."""
    if index is None or index.dtype != torch.bool or isinstance(index, FakeTensor):
        return [index]
    return list(index.nonzero(as_tuple=True))
