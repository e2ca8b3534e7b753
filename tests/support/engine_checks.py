"""Running an inference engine against the plain model, and watching the operators that it calls."""

import functools

import torch
from torch.nn.functional import scaled_dot_product_attention
from torch.utils._python_dispatch import TorchDispatchMode

from tiny import labelled_rows
from transformerbench.checkpoints.tokenizer import Tokenizer
from transformerbench.engines.base import Options
from transformerbench.engines.checks.agreement import relative_error
from transformerbench.engines.registry import ENGINES

TEXTS = [text for text, _ in labelled_rows(23)]


def rows_of(folder):
    return Tokenizer(folder).encode(TEXTS).rows(range(len(TEXTS)))


@torch.inference_mode()
def plain_outputs(model, rows):
    """One row at a time: no padding, mask or packing that could be wrong."""
    outputs = []
    for row in rows:
        output = model(input_ids=torch.tensor(row, dtype=torch.long, device=model.device)[None])
        outputs.append(output.logits if "logits" in output else output.last_hidden_state.mean(1))
    return torch.cat(outputs).cpu()


def error_of(model, rows, name, size=7, route=None, **options):
    expected = plain_outputs(model, rows).numpy()
    engine = ENGINES[name](model, size, Options(**options))
    if route:
        engine.route = route
    return relative_error(engine(rows).numpy(), expected)


class Calls(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.names = []

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        self.names.append(func.overloadpacket.__name__)
        return self.stand_in(self.names[-1], func)(*args, **kwargs or {})

    def stand_in(self, name, func):
        return func


class GpuKernels(Calls):
    """The two kernels for rows of any length, by their documented arguments, one row at a time."""

    def stand_in(self, name, func):
        return functools.partial(self.attend, func) if name.endswith("_attention_forward") else func

    def attend(self, func, *args, **kwargs):
        given = dict(zip((a.name for a in func._schema.arguments), args, strict=False)) | kwargs
        flash = "cum_seq_q" in given
        q, k, v = (given[name] if flash else given[name][0] for name in ("query", "key", "value"))
        starts = given["cum_seq_q" if flash else "cu_seqlens_q"]
        assert starts.dtype == torch.int32
        assert starts.diff().max() <= given["max_q" if flash else "max_seqlen_q"]
        assert flash or q.shape == k.shape
        causal = given["is_causal" if flash else "custom_mask_type"]
        outputs = []
        rows = (t[: starts[-1]].split(starts.diff().tolist()) for t in (q, k, v))
        for parts in (each for each in zip(*rows, strict=True) if len(each[0])):
            mask = torch.ones(len(parts[0]), len(parts[0]), dtype=torch.bool).tril(
                0 if causal else 999
            )
            mask = mask.tril(given.get("window_size_right", 999)).triu(
                -given.get("window_size_left", 999)
            )
            heads = (part.transpose(0, 1) for part in parts)
            output = scaled_dot_product_attention(
                *heads, mask, scale=given.get("scale"), enable_gqa=True
            )
            outputs.append(output.transpose(0, 1))
        # The kernels never write the output of tokens after the last row.
        whole = torch.cat([*outputs, torch.full_like(q[starts[-1] :], torch.nan)])
        rest = [whole] * 4 if flash else [whole, whole, whole, 0, 0]
        return whole if flash else whole[None], *rest
