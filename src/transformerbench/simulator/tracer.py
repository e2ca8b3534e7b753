"""Recording a model's step. A deep model whose layers are alike is traced with only a few."""

import copy
from contextlib import suppress
from functools import cached_property
from typing import Any

import numpy as np
import torch

from transformerbench.checkpoints.loading import layer_stack
from transformerbench.errors import UnsupportedModelError
from transformerbench.simulator.fake_model import FakeModel, as_unsupported
from transformerbench.simulator.fake_tensors import Kernels
from transformerbench.simulator.operators import bytes_of
from transformerbench.simulator.recorded_step import Recording
from transformerbench.simulator.records import Workload
from transformerbench.simulator.segments import MIDDLE, SHALLOW, TracedStep, deepened
from transformerbench.simulator.workload_step import stock_model

LEAST_DEEP = 13  # layers; with fewer, a shallow model and its check save nothing
TOLERANCE = 0.005  # by which a deepened trace may differ from the real one


class Tracer:
    def __init__(self, config: Any, workload: Workload, remote_code: bool = False) -> None:
        self.config, self.workload, self.remote_code = config, workload, remote_code
        self._period = self._layer_period()
        self._depth = 0  # in periods
        self._shallow: FakeModel | None = None
        if self._period:
            self._depth = config.num_hidden_layers // self._period
            with suppress(UnsupportedModelError):  # if so, the whole model will say why
                self._shallow = self._with_layers(SHALLOW)
        # For what does not depend on its depth.
        fake = self._shallow or self._whole
        self.model, self.lora_modules = fake.model, fake.lora_modules
        self.checked = False  # against a real trace of one more layer

    def trace(self, kernels: Kernels, rows: int, length: int) -> Recording:
        if self._shallow:
            with suppress(KeyError, UnsupportedModelError):
                step = self._shallow.trace(kernels, rows, length)
                if not self.checked:
                    real = self._with_layers(SHALLOW + 1).trace(kernels, rows, length)
                    guessed = self._deepened(step, SHALLOW + 1)
                    self.checked = np.allclose(
                        _totals(guessed), _totals(real.recording()), TOLERANCE
                    )
                if self.checked:
                    return self._deepened(step, self._depth)
            self._shallow = None
        return self._whole.trace(kernels, rows, length).recording()

    def weight_bytes(self) -> tuple[float, float]:
        """Of all weights, and of those that training updates. It needs no trace."""
        return self._bytes(self._depth, trained=False), self._bytes(self._depth, trained=True)

    @cached_property
    def _whole(self) -> FakeModel:
        return FakeModel(self.config, self.workload, self.remote_code)

    def _bytes(self, layers: int, trained: bool) -> float:
        middles = layers - SHALLOW + 1 if self._shallow else 1
        return sum(
            bytes_of(weight) * (middles if layer == MIDDLE else 1)
            for weight, layer in (self._shallow or self._whole).weights
            if weight.requires_grad or not trained
        )

    def _deepened(self, step: TracedStep, layers: int) -> Recording:
        ratio = self._bytes(layers, trained=True) / (self._bytes(SHALLOW, trained=True) or 1)
        return deepened(step, layers, ratio).recording()

    def _with_layers(self, count: int) -> FakeModel:
        config = copy.deepcopy(self.config)
        for name, values in _by_layer(config).items():
            setattr(config, name, values[: count * self._period])
        config.num_hidden_layers = count * self._period
        return FakeModel(config, self.workload, self.remote_code, self._period)

    def _layer_period(self) -> int:
        """After how many layers their settings and shapes repeat, or 0 if not often enough."""
        count = getattr(self.config, "num_hidden_layers", None)
        if not isinstance(count, int) or count < LEAST_DEEP or self.config.is_encoder_decoder:
            return 0
        with as_unsupported(self.config), torch.device("meta"):
            layers = layer_stack(stock_model(self.config, self.workload, self.remote_code))
        if not layers:
            return 0
        shapes = [[weight.shape for weight in layer.parameters()] for layer in layers]
        lists = [shapes, *_by_layer(self.config).values()]
        for period in range(1, count // LEAST_DEEP + 1):
            if all(each == each[:period] * (count // period) for each in lists):
                return period
        return 0


def _by_layer(config: Any) -> dict[str, Any]:
    """The settings that have a value for each layer."""
    lists = ((name, v) for name, v in vars(config).items() if isinstance(v, list | tuple))
    return {name: values for name, values in lists if len(values) == config.num_hidden_layers}


def _totals(step: Recording) -> list[float]:
    return [step.peak_bytes(), step.flops.sum(), step.traffic.sum(), len(step.kinds)]
