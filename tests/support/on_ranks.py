"""What the processes of a group run in the tests. Each imports this anew, so it stays light."""

import os
import signal
import time

import torch
from torch import distributed

from transformerbench.checkpoints.loading import load_classifier
from transformerbench.errors import UnsupportedModelError
from transformerbench.experiments.scaling import worker
from transformerbench.measure.device import Device
from transformerbench.training.parallel import ParallelStep

ROWS = 9  # which two processes cannot result evenly
BATCHES = torch.randint(4, 200, (5, ROWS, 12), generator=torch.Generator().manual_seed(0))
LABELS = torch.arange(ROWS) % 2


def classifier(folder, device="cpu"):
    return load_classifier(folder, False, 0, device, 2).eval()


def histories(folders, strategies, device="cpu"):
    torch.set_num_threads(1)
    found = {}
    for family, folder in folders.items():
        for strategy in strategies:
            model = classifier(folder, device)
            step = ParallelStep(model, strategy, "fp32", ROWS)
            history = [step(ids.to(device), LABELS.to(device)).tolist() for ids in BATCHES]
            held = sum(getattr(w, "_local_tensor", w).numel() for w in model.parameters())
            found[family, strategy] = history, held
    return found


def go_wrong(how):
    if distributed.get_rank() == 1:
        if how == "killed":
            os.kill(os.getpid(), signal.SIGKILL)
        if how == "terminated":
            os.kill(os.getpid(), signal.SIGTERM)
        raise UnsupportedModelError("its own reason")
    distributed.all_reduce(torch.zeros(1))


def one_is_late():
    def work():
        time.sleep(1.2 if distributed.get_rank() else 0.3)
        distributed.all_reduce(torch.zeros(1))

    return worker.communication_share(Device("cpu", 1), work)


def train(context, settings, config, unused):
    """The product's worker, with one strategy whose gradients are too large."""
    result = worker.train(context, settings, config, unused)
    if config.strategy == "zero":
        result.gradient_norms[0] *= 2
    return result
