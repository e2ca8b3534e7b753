"""Attention over packed rows, for inference: no padding, and no mask over the whole batch."""

import warnings
from dataclasses import dataclass
from functools import partial
from itertools import product
from typing import Any, Literal

import torch
from torch import Tensor, nn
from transformers import AttentionInterface
from transformers.integrations.sdpa_attention import sdpa_attention_forward

from transformerbench.engines.layouts import Runs, check_attention, split_runs
from transformerbench.engines.private_ops import OperatorError, operator_fault, random_values

ATTENTION = "transformerbench_packed"
FIRST_EFFICIENT, FIRST_FLASH = (5, 0), (8, 0)  # compute capabilities
WIDEST_FLASH_HEAD = 256
ALIGNMENT = 8  # of a head's width, for either kernel
MASK_ALIGNMENT = 16  # of a mask's keys, or torch's attention would pad it in every layer

Route = Literal["flash", "efficient", "runs"]
NEXT_BEST: dict[Route, Route] = {"flash": "efficient", "efficient": "runs"}


@dataclass(frozen=True)
class Bounds:
    runs: Runs  # from the longest
    starts: Tensor  # of each row, and the end of the last, as int32 on the device
    route: Route


def best_route(capability: tuple[int, int] | None, dtype: torch.dtype) -> Route:
    """One call serves a whole batch on a GPU. Flash attention needs Ampere, so a T4 lacks it."""
    if capability is None or capability < FIRST_EFFICIENT:
        return "runs"
    if capability >= FIRST_FLASH:
        return "efficient" if dtype == torch.float32 else "flash"
    return "runs" if dtype == torch.bfloat16 else "efficient"


def route_on(device: torch.device, dtype: torch.dtype) -> Route:
    nvidia = device.type == "cuda" and not torch.version.hip
    capability = torch.cuda.get_device_capability(device) if nvidia else None
    return working_route(best_route(capability, dtype), device, dtype)


def working_route(route: Route, device: torch.device, dtype: torch.dtype) -> Route:
    """`route`, or the next best whose operator works. "runs" uses no private operator."""
    while route != "runs" and (fault := _route_fault(route, device, dtype)):
        message = (
            f"The {route} attention of torch {torch.__version__} does not work here ({fault}), so "
            "a slower one with the same output is used."
        )
        warnings.warn(message, stacklevel=2)
        route = NEXT_BEST[route]
    return route


def _route_fault(route: Route, device: torch.device, dtype: torch.dtype) -> OperatorError | None:
    """Rows of 12, 5 and no tokens, against plain attention on the CPU."""
    values = random_values(3, 1, 17, 2, 64).to(dtype).transpose(2, 3)

    def attend(given: Tensor, route: Route, **options: Any) -> Tensor:
        starts = torch.tensor([0, 12, 17, 17], dtype=torch.int32, device=given.device)
        bounds, (q, k, v) = Bounds([(1, 12), (1, 5)], starts, route), given
        return packed_attention(nn.Module(), q, k, v, None, bounds, scaling=0.2, **options)[0]

    for causal, window in product((False, True), (None, 3)):
        case = partial(attend, is_causal=causal, sliding_window=window)
        call = partial(case, values.to(device), route)
        if fault := operator_fault(call, case(values.float(), "runs"), 2e-2):
            return fault
    return None


def packed_attention(
    module: nn.Module,
    query: Tensor,  # (1, heads, tokens, head size), as are key and value
    key: Tensor,
    value: Tensor,
    attention_mask: Tensor | None,
    packed_bounds: Bounds | None = None,
    **options: Any,
) -> tuple[Tensor, None]:
    check_attention(packed_bounds, attention_mask, options)
    assert packed_bounds
    bounds, width, longest = packed_bounds, query.shape[-1], packed_bounds.runs[0][1]
    causal = options.get("is_causal")
    causal = getattr(module, "is_causal", True) if causal is None else causal
    window = options.get("sliding_window")
    window = window if window and longest > window else None
    q, k, v = (tensor[0].transpose(0, 1) for tensor in (query, key, value))  # (tokens, heads, size)
    fits = width == v.shape[-1] and fits_one_call(width)
    if fits and (bounds.route == "flash" or (bounds.route == "efficient" and not window)):
        given = (bounds.starts, longest, options.get("scaling"), causal, window)
        output = attend_in_one_call(bounds.route, q, k, v, *given)
    else:
        output = _by_runs(module, (q, k, v), bounds.runs, causal, window, options)
    return output[None], None  # (1, tokens, heads, head size)


def fits_one_call(head_size: int) -> bool:
    return head_size <= WIDEST_FLASH_HEAD and not head_size % ALIGNMENT


def attend_in_one_call(
    route: Route,
    q: Tensor,  # (tokens, heads, head size), as are k, v and the output
    k: Tensor,
    v: Tensor,
    starts: Tensor,
    longest: int,
    scale: float | None = None,
    causal: bool = False,
    window: int | None = None,
) -> Tensor:
    """No row may exceed `longest`. The output of tokens after the last row is never written."""
    ends = (starts, starts, longest, longest)
    if route == "flash":
        reach = {}
        if window:
            ahead = 0 if causal else window - 1
            reach = {"window_size_left": window - 1, "window_size_right": ahead}
        flash = torch.ops.aten._flash_attention_forward
        return torch.as_tensor(flash(q, k, v, *ends, 0.0, causal, False, scale=scale, **reach)[0])
    if (groups := q.shape[1] // k.shape[1]) > 1:
        k, v = k.repeat_interleave(groups, 1), v.repeat_interleave(groups, 1)
    efficient = torch.ops.aten._efficient_attention_forward
    output = efficient(q[None], k[None], v[None], None, *ends, 0.0, int(causal), scale=scale)[0]
    return torch.as_tensor(output[0])


def _by_runs(
    module: nn.Module,
    tensors: tuple[Tensor, ...],
    runs: Runs,
    causal: bool,
    window: int | None,
    options: dict[str, Any],
) -> Tensor:
    outputs = []
    for (_, length), *run in zip(runs, *(split_runs(t, runs) for t in tensors), strict=True):
        mask = None
        if window and length > window:  # less than a window back and, in an encoder, ahead
            mask = torch.ones(1, 1, length, length, dtype=torch.bool, device=run[0].device)
            mask = mask.tril(0 if causal else window - 1).triu(1 - window)
        q, k, v = (tensor.transpose(1, 2) for tensor in run)
        outputs.append(sdpa_attention_forward(module, q, k, v, mask, **options)[0].flatten(0, 1))
    return torch.cat(outputs) if outputs[1:] else outputs[0]


AttentionInterface.register(ATTENTION, packed_attention)
