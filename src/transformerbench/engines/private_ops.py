"""Testing a private torch operator before an engine relies on it.

Any release of torch may remove such an operator, or change its arguments or their meaning.
"""

from collections.abc import Callable

import torch
from torch import Tensor

from transformerbench.engines.checks.agreement import relative_error
from transformerbench.errors import first_line, is_out_of_memory


class OperatorError(Exception):
    """A private operator failed its test. If it raised an exception, that is the cause."""


def operator_fault(
    call: Callable[[], Tensor], expected: Tensor, tolerance: float
) -> OperatorError | None:
    """Why `call` does not give `expected`, an fp32 tensor on the CPU, or `None` if it does."""
    try:
        output = call().float().cpu()
    except Exception as error:
        if is_out_of_memory(error):
            raise
        fault = OperatorError(first_line(error))
        fault.__cause__ = error
        return fault
    if (
        output.shape == expected.shape
        and relative_error(output.numpy(), expected.numpy()) <= tolerance
    ):
        return None
    return OperatorError("it gives a wrong result")


def random_values(*shape: int) -> Tensor:
    """The same on every call. The caller's random state is left alone."""
    return torch.randn(shape, generator=torch.Generator().manual_seed(0))
