"""A task's loss on a set of rows, in the units that the model trains in."""

import numpy as np
import torch
from torch import Tensor

from transformerbench.tasks.task import Task, Values


class Objective:
    """A number is standardised, so that one learning rate suits prices and probabilities alike.

    After training, `restore_units` moves the scale into the last layer.
    """

    def __init__(self, task: Task, truth: Values, weighted: bool, last: torch.nn.Linear) -> None:
        self._task, self._last = task, last
        self.shift, self.scale = task.scaling(truth)
        if last.bias is None and self.shift:  # a decoder's head has none to take the shift
            self.shift, self.scale = 0, float(np.hypot(self.shift, self.scale))
        device, weights = last.weight.device, task.weights(truth) if weighted else None
        self._weights = None if weights is None else torch.tensor(weights, device=device)
        self._targets = self._standardised(truth).to(device)

    def training_loss(self, outputs: Tensor, rows: Tensor) -> Tensor:
        """The sum over these of the training rows."""
        return torch.as_tensor(self._task.loss(outputs, self._targets[rows], self._weights))

    def mean_loss(self, outputs: Tensor, truth: Values) -> float:
        return float(self._task.loss(outputs, self._standardised(truth))) / len(truth)

    def in_units(self, outputs: Tensor) -> Tensor:
        return outputs * self.scale + self.shift

    @torch.no_grad()
    def start_from(self, weight: np.ndarray, bias: np.ndarray) -> None:
        """A last layer that gives the target's own units."""
        self._last.weight.copy_(torch.from_numpy(weight / self.scale))
        self._last.bias.copy_(torch.from_numpy((bias - self.shift) / self.scale))

    @torch.no_grad()
    def restore_units(self) -> None:
        self._last.weight.mul_(self.scale)
        if self._last.bias is not None:
            self._last.bias.mul_(self.scale).add_(self.shift)

    def _standardised(self, truth: Values) -> Tensor:
        if (self.shift, self.scale) != (0, 1):
            truth = [(value - self.shift) / self.scale for value in truth]
        return torch.from_numpy(self._task.targets(truth))
