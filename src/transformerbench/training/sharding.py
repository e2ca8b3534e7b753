"""A training engine whose batches, and optionally layers, are shared among processes."""

import torch
from torch import distributed, nn
from torch.distributed.device_mesh import DeviceMesh, init_device_mesh
from torch.distributed.fsdp import fully_shard
from torch.nn.parallel import DistributedDataParallel
from transformers import PreTrainedModel

from transformerbench.checkpoints.loading import layer_stack
from transformerbench.errors import UnsupportedModelError
from transformerbench.training.padded import Batch, Trainable, TrainingEngine


def layers_of(model: PreTrainedModel) -> nn.ModuleList:
    if not (layers := layer_stack(model)):
        raise UnsupportedModelError(f"{model.config.model_type} models have no one stack of layers")
    return layers


def shard(root: nn.Module, model: PreTrainedModel, mesh: DeviceMesh) -> None:
    """`root` is what gets called: the model, or a module around it."""
    for module in (*layers_of(model), root):
        fully_shard(module, mesh=mesh)


class DistributedTrainingEngine(Trainable):
    """`engine` has had a backward pass, which shows the weights that no loss reaches."""

    def __init__(self, engine: TrainingEngine, strategy: str) -> None:
        super().__init__()
        self.rank, self.size = distributed.get_rank(), distributed.get_world_size()
        for weight in engine.parameters():
            weight.requires_grad_(weight.grad is not None)
        engine.zero_grad()
        self.own: nn.Module = engine
        if strategy == "ddp":
            self.own = DistributedDataParallel(engine, gradient_as_bucket_view=True)
        else:
            shard(engine, engine.model, init_device_mesh(engine.model.device.type, (self.size,)))

    def forward(self, batch: Batch) -> torch.Tensor:
        places = list(range(self.rank, len(batch.rows), self.size))
        # A process without a row still takes its turn, on one that counts for nothing.
        logits = self.own(Batch([batch.rows[i] for i in places or [0]]))[: len(places)]
        own = logits.new_zeros(len(batch.rows), logits.shape[1])
        own[self.rank :: self.size] = logits
        whole = own.detach().clone()
        distributed.all_reduce(whole)
        # The values of all rows, and the gradient of its own, which will be averaged.
        return torch.as_tensor(whole + (own - own.detach()) * self.size)
