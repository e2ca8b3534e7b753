"""The spans of a trace and their inputs, alike for every release of the format.

Times are whole nanoseconds.
"""

import math
import re
import sys
from dataclasses import dataclass, field
from decimal import Decimal
from itertools import zip_longest
from pathlib import Path
from typing import Any, NamedTuple

from transformerbench.errors import UserError
from transformerbench.measure.records import MODULE, TRACE_NOTES
from transformerbench.traces.parsing import Event, TraceFile

# The profiler's name for each type, with ours and its size in bytes.
DTYPES = {
    "double": ("fp64", 8),
    "float": ("fp32", 4),
    "c10::Half": ("fp16", 2),
    "c10::BFloat16": ("bf16", 2),
    **dict.fromkeys(["c10::Float8_e4m3fn", "c10::Float8_e4m3fnuz", "c10::Float8_e5m2"], ("fp8", 1)),
    **dict.fromkeys(["long int", "long", "long long", "__int64"], ("int64", 8)),
    "int": ("int32", 4),
    **dict.fromkeys(["short int", "short"], ("int16", 2)),
    **dict.fromkeys(["signed char", "unsigned char", "c10::qint8", "c10::quint8"], ("int8", 1)),
    "bool": ("bool", 1),
}
SHOWN_TENSORS = 3

Dims = tuple[int, ...]

SCOPE, OPERATOR, CALL, WORK = range(4)  # from the outermost; a call is one into the GPU's runtime
KINDS = {
    **dict.fromkeys(["cpu_op", "operator"], OPERATOR),
    **dict.fromkeys(["user_annotation", "python_function"], SCOPE),
    **dict.fromkeys(
        ["kernel", "gpu_memcpy", "gpu_memset", "memcpy", "memset", "mtia_ccp_events"], WORK
    ),
}
# Before 2022, the profiler listed these as operators.
SCOPE_NAMES = re.compile(rf"ProfilerStep#|Optimizer\.|enumerate\(DataLoader|## |{MODULE}")
LONGEST_NS = 2**62


class Tensor(NamedTuple):
    dims: Dims
    dtype: str
    width: int  # bytes of an element
    stored: int  # elements in memory, which are fewer than it shows if it was expanded

    @property
    def count(self) -> int:  # type: ignore[override]
        return math.prod(self.dims)

    @property
    def bytes(self) -> int:
        return self.stored * self.width


@dataclass(frozen=True, eq=False)
class Inputs:
    """Each list has one entry for each argument."""

    arguments: list[Tensor | None]
    lists: list[list[Dims]]  # the shapes in a list of tensors, whose types are not recorded
    values: list[str]  # of numbers and flags, since torch 2.1

    @property
    def tensors(self) -> list[Tensor]:
        return [tensor for tensor in self.arguments if tensor]

    @property
    def shape(self) -> str:
        """Such as `[768] [128, 768] [768, 768] fp32`."""
        shown = [tensor for tensor in self.tensors if tensor.dims][:SHOWN_TENSORS]
        dtypes = dict.fromkeys(tensor.dtype for tensor in shown)
        return " ".join([*(str(list(tensor.dims)) for tensor in shown), *dtypes])


def read_inputs(args: dict[str, Any], known: dict[str, Inputs]) -> Inputs | None:
    """Equal inputs become one object, which `known` keeps."""
    dims = args.get("Input Dims", args.get("Input dims"))
    recorded: list[Any] = [
        dims,
        *(args.get(k) or [] for k in ("Input type", "Input Strides", "Concrete Inputs")),
    ]
    if not all(isinstance(part, list) for part in recorded):
        return None
    if (key := repr(recorded)) not in known:
        rows = list(zip_longest(*recorded))
        known[key] = Inputs(
            [_tensor(shape, str(kind), strides) for shape, kind, strides, _ in rows],
            [
                [tuple(s) for s in shape if _is_dims(s)] if isinstance(shape, list) else []
                for shape, *_ in rows
            ],
            [str(value or "") for *_, value in rows],
        )
    return known[key]


def _is_dims(shape: Any) -> bool:
    return isinstance(shape, list) and all(isinstance(size, int) and size >= 0 for size in shape)


def _tensor(shape: Any, kind: str, strides: Any) -> Tensor | None:
    if kind not in DTYPES or not _is_dims(shape):
        return None
    strides = strides if _is_dims(strides) and len(strides) == len(shape) else [1] * len(shape)
    stored = math.prod(
        size for size, stride in zip(shape, strides, strict=True) if stride or not size
    )
    return Tensor(tuple(shape), *DTYPES[kind], stored)


@dataclass(slots=True, eq=False)
class Span:
    kind: int
    name: str
    thread: tuple[str, str]
    start: int
    end: int
    correlation: int | None  # ties work on the GPU to the call that launched it
    external: int | None  # ties a call to its operator
    sequence: int | None  # ties an operator to its backward pass
    backward: bool
    inputs: Inputs | None
    copied_bytes: int | None
    parent: "Span | None" = None  # the innermost operator around it
    group: str | None = None


@dataclass
class Spans:
    host: list[Span] = field(default_factory=list)
    work: list[Span] = field(default_factory=list)
    gpus: list[str] = field(default_factory=list)  # the name of each one that worked
    parameters: int | None = None  # what the optimizer updates; only our own traces say
    mended: int = 0
    timed_by_events: bool = False  # the profiler of 2020 and before, which saw no kernels


def read_spans(path: Path, name: str) -> Spans:
    file, spans, devices = TraceFile(path, name), Spans(), set()
    threads: dict[tuple[str, str], tuple[str, str]] = {}
    known_inputs: dict[str, Inputs] = {}
    for event in file.events():
        spans.timed_by_events |= event.get("pid") == "CUDA functions"
        if event.get("ph") != "X" or (kind := _kind(event)) is None:
            continue
        try:
            args = event.get("args") or {}
            start, length = _nanoseconds(event["ts"]), _nanoseconds(event["dur"])
            thread = (str(event.get("pid")), str(event.get("tid")))
            span = Span(
                kind,
                sys.intern(str(event["name"])),
                threads.setdefault(thread, thread),
                start,
                start + max(0, length),
                _number(args.get("correlation")),
                _number(args.get("External id", args.get("external id"))),
                _number(args.get("Sequence number")),
                bool(_number(args.get("Fwd thread id"))),
                read_inputs(args, known_inputs) if kind == OPERATOR else None,
                _number(args.get("bytes")),
            )
        except (KeyError, AttributeError, TypeError, ValueError, ArithmeticError):
            raise UserError(
                f"{name} has an event without a usable name, `ts` or `dur`: {str(event)[:120]}"
            ) from None
        if kind == WORK:
            devices.add(str(args.get("device", event.get("pid"))))
        (spans.work if kind == WORK else spans.host).append(span)
    listed, notes = file.metadata("deviceProperties"), file.metadata(TRACE_NOTES)
    listed = listed if isinstance(listed, list) else []
    names = {str(d.get("id")): str(d.get("name") or "") for d in listed if isinstance(d, dict)}
    # AMD's tracer numbers its devices otherwise than the list does.
    only = next(iter(names.values())) if len(set(names.values())) == 1 else ""
    spans.gpus = [names.get(device, only) for device in sorted(devices)]
    spans.parameters = _number(notes.get("parameters")) if isinstance(notes, dict) else None
    spans.mended = file.mended
    return spans


def _kind(event: Event) -> int | None:
    category, name = str(event.get("cat")).lower(), str(event.get("name"))
    if category.endswith(("runtime", "_driver")):
        return CALL
    kind = OPERATOR if event.get("pid") == "CPU functions" else KINDS.get(category)
    if kind in (OPERATOR, SCOPE) and SCOPE_NAMES.match(name):
        return SCOPE
    return None if kind == SCOPE else kind


def _nanoseconds(microseconds: Any) -> int:
    nanoseconds = round(Decimal(microseconds) * 1000)
    if abs(nanoseconds) > LONGEST_NS:
        raise ValueError
    return nanoseconds


def _number(value: Any) -> int | None:
    if isinstance(value, int):
        return value
    return int(value) if isinstance(value, str) and value.isdecimal() else None
