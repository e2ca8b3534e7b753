"""One optimizer step on a global batch under each parallel strategy."""

import re
from collections import defaultdict
from typing import Any

import torch
from torch import Tensor, distributed, nn
from torch.distributed.device_mesh import DeviceMesh, init_device_mesh
from torch.distributed.optim import ZeroRedundancyOptimizer
from torch.distributed.pipelining import PipelineStage, ScheduleGPipe
from torch.distributed.tensor import DTensor
from torch.distributed.tensor.parallel import (
    ColwiseParallel,
    ParallelStyle,
    RowwiseParallel,
    parallelize_module,
)
from torch.nn.functional import cross_entropy
from torch.nn.parallel import DistributedDataParallel
from torch.nn.utils import clip_grads_with_norm_, get_total_norm
from transformers import PreTrainedModel
from transformers.pytorch_utils import Conv1D

from transformerbench.checkpoints.loading import HALVES
from transformerbench.errors import UnsupportedModelError
from transformerbench.training.padded import CLIP_NORM, LEARNING_RATE
from transformerbench.training.sharding import layers_of, shard

MICROBATCHES_PER_STAGE = 4

BY_OUTPUTS = re.compile(
    r"(^|\.)(query|key|value|[qkv]_(lin|proj)|c_attn|intermediate\.dense|lin1|c_fc|(gate|up)_proj)$"
)
BY_INPUTS = re.compile(r"(^|\.)(output\.dense|out_lin|lin2|(c|o|down)_proj)$")

TENSOR_PARTS = 2  # under `data_tensor`
FP16_SCALE = 256  # of the loss. It is fixed, so that no strategy skips a step.


class _LeaveError(Exception):
    """Carries the hidden states out of the model's loop over its layers."""


def microbatches(rows: int, stages: int) -> int:
    """Of equal size, so that each row weighs the same."""
    counts = [n for n in range(stages, MICROBATCHES_PER_STAGE * stages + 1) if not rows % n]
    if not counts:
        raise UnsupportedModelError(
            f"a batch of {rows} has no equal parts to keep {stages} stages busy"
        )
    return counts[-1]


class ModelPart(nn.Module):
    """Takes ids if it is the first, and gives logits if it is the last. No row may be padded."""

    def __init__(
        self, model: PreTrainedModel, index: int, stages: int, mixed: torch.dtype | None
    ) -> None:
        super().__init__()
        layers = layers_of(model)
        if len(layers) < stages:
            raise UnsupportedModelError(f"{len(layers)} layers cannot fill {stages} stages")
        own = range(index * len(layers) // stages, (index + 1) * len(layers) // stages)
        self.model, self.mixed, self.first = model, mixed, index == 0
        self.received: Tensor | None = None
        self.width = model.get_input_embeddings().embedding_dim
        for number, layer in enumerate(layers):
            if number not in own:
                layer._modules.clear()
                layer.forward = lambda hidden_states, *_, **__: hidden_states
        if not self.first:
            model.set_input_embeddings(nn.Identity())
            layers[own[0]].register_forward_pre_hook(lambda _, given: (self.received, *given[1:]))
        if index < stages - 1:
            layers[own[-1]].register_forward_hook(_leave)

    def forward(self, given: Tensor) -> Tensor:
        inputs = {"input_ids": given}
        if not self.first:  # the model still works out its positions and mask
            self.received = given
            inputs = {"inputs_embeds": given.new_zeros(*given.shape[:2], self.width)}  # type: ignore[call-overload]
        try:
            with torch.autocast(given.device.type, self.mixed, enabled=self.mixed is not None):
                return torch.as_tensor(self.model(**inputs).logits).float()
        except _LeaveError as left:
            return torch.as_tensor(left.args[0])


def _leave(_: nn.Module, __: object, output: Any) -> None:
    # Not inside the exception's arguments, which a job's key leaves out.
    hidden_states = output[0] if isinstance(output, tuple) else output
    raise _LeaveError(hidden_states)


def split_layers(model: PreTrainedModel, mesh: DeviceMesh) -> None:
    config, parts = model.config, mesh.size()
    heads = getattr(config, "num_key_value_heads", None) or config.num_attention_heads
    if heads % parts:
        raise UnsupportedModelError(f"{heads} heads cannot be split among {parts} processes")
    for layer in layers_of(model):
        plan: dict[str, ParallelStyle] = {}
        for name, module in list(layer.named_modules()):
            if isinstance(module, Conv1D):
                layer.set_submodule(name, module := _as_linear(module))
            if not isinstance(module, nn.Linear):
                continue
            if name.endswith(".c_attn"):
                _interleave_heads(layer.get_submodule(name.rpartition(".")[0]), module, parts)
            if not (BY_OUTPUTS.search(name) or BY_INPUTS.search(name)):
                raise UnsupportedModelError(
                    f"there is no tensor parallel plan for {name} of {config.model_type} models"
                )
            plan[name] = ColwiseParallel() if BY_OUTPUTS.search(name) else RowwiseParallel()
        parallelize_module(layer, mesh, plan)


def _as_linear(layer: Conv1D) -> nn.Linear:
    linear = nn.Linear(layer.nx, layer.nf, device="meta")
    linear.weight = nn.Parameter(layer.weight.detach().T.contiguous())
    linear.bias = layer.bias
    return linear


def _interleave_heads(attention: nn.Module, joint: nn.Linear, parts: int) -> None:
    """GPT-2 has queries, keys and values in one matrix, and every slice needs its own of each."""
    for weight in joint.parameters():
        weight.data = weight.data.unflatten(0, (3, parts, -1)).transpose(0, 1).flatten(0, 2)
    vars(attention)["split_size"] = joint.out_features // 3 // parts


class ParallelStep:
    def __init__(self, model: PreTrainedModel, strategy: str, dtype: str, rows: int) -> None:
        self.rank, self.size = distributed.get_rank(), distributed.get_world_size()
        self.device, self.mixed = model.device, HALVES.get(dtype)
        self.scale = FP16_SCALE if dtype == "fp16" else 1
        self.module: nn.Module = model
        self.schedule: ScheduleGPipe | None = None
        # So many processes in a row work on the same rows.
        together = {"tensor": self.size, "pipeline": self.size, "data_tensor": TENSOR_PARTS}
        self.together = together.get(strategy, 1)
        self.shares = self.size // self.together
        if strategy == "data_tensor" and (self.shares < 2 or self.size % TENSOR_PARTS):
            raise UnsupportedModelError("data_tensor needs an even number of processes, from 4")
        if rows < self.shares:
            raise UnsupportedModelError(f"a batch of {rows} leaves some processes without a row")
        self._distribute(model, strategy, rows)
        # Fused AdamW and clipping take one kind of tensor at a time.
        kinds = defaultdict(list)
        for weight in (weight for weight in model.parameters() if weight.requires_grad):
            kinds[getattr(weight, "device_mesh", None)].append(weight)
        self.groups = list(kinds.values())
        groups = [{"params": group} for group in self.groups]
        options: dict[str, Any] = {"lr": LEARNING_RATE, "weight_decay": 0, "fused": True}
        self.optimizer: torch.optim.Optimizer = (
            ZeroRedundancyOptimizer(groups, torch.optim.AdamW, **options)
            if strategy == "zero"
            else torch.optim.AdamW(groups, **options)
        )

    def _distribute(self, model: PreTrainedModel, strategy: str, rows: int) -> None:
        if strategy in ("ddp", "zero"):
            self.module = DistributedDataParallel(model, gradient_as_bucket_view=True)
        elif strategy == "pipeline":
            stage = ModelPart(model, self.rank, self.size, self.mixed)
            self.schedule = ScheduleGPipe(
                PipelineStage(stage, self.rank, self.size, self.device),
                microbatches(rows, self.size),
                lambda logits, labels: self.scale * cross_entropy(logits, labels),
            )
        elif strategy != "single":
            shape, names = (self.shares, self.together), ("data", "tensor")
            mesh = init_device_mesh(self.device.type, shape, mesh_dim_names=names)
            if strategy != "fsdp":
                split_layers(model, mesh["tensor"])
            if strategy != "tensor":
                shard(model, model, mesh["data"])

    def __call__(self, ids: Tensor, labels: Tensor) -> Tensor:
        """This process's term of the loss, which all terms sum to, and the gradients' norm."""
        loss = self._piped(ids, labels) if self.schedule else self._shared(ids, labels)
        norm = self._clip()
        self.optimizer.step()
        self.optimizer.zero_grad()
        return torch.stack([loss, norm]) / self.scale

    def _shared(self, ids: Tensor, labels: Tensor) -> Tensor:
        own = slice(self.rank // self.together, None, self.shares)
        with torch.autocast(self.device.type, self.mixed, enabled=self.mixed is not None):
            logits = self.module(input_ids=ids[own]).logits.float()
        loss = cross_entropy(logits, labels[own], reduction="sum") * (self.scale / len(ids))
        (loss * self.shares).backward()  # the processes' gradients are averaged, not summed
        return loss.detach() / self.together

    def _piped(self, ids: Tensor, labels: Tensor) -> Tensor:
        assert self.schedule
        losses: list[Tensor] = []
        inputs = [ids] if self.rank == 0 else []
        self.schedule.step(*inputs, target=labels, losses=losses)
        return torch.stack(losses).detach().mean() if losses else torch.zeros((), device=ids.device)

    def _clip(self) -> Tensor:
        squares = torch.zeros((), device=self.device)
        for group in self.groups:
            norm = get_total_norm([weight.grad for weight in group if weight.grad is not None])
            squares += (norm.full_tensor() if isinstance(norm, DTensor) else norm) ** 2
        if self.schedule:
            distributed.all_reduce(squares)
        for group in self.groups:
            clip_grads_with_norm_(group, CLIP_NORM * self.scale, squares.sqrt())
        return squares.sqrt()
