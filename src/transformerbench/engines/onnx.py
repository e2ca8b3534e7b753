"""Sorted batches through ONNX Runtime, which is an optional extra."""

import importlib.util
import tempfile
from collections.abc import Sequence
from contextlib import ExitStack
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from transformerbench.checkpoints.lengths import restoring
from transformerbench.data.tokens import Row
from transformerbench.engines.forward import padded_inputs
from transformerbench.engines.padded import Sorted
from transformerbench.engines.variants import Variant, shared_variant
from transformerbench.errors import Message, UnsupportedModelError, first_line, is_out_of_memory

NEEDED = ("onnx", "onnxruntime", "onnxscript")
PROVIDERS = {"cpu": "CPUExecutionProvider", "cuda": "CUDAExecutionProvider"}
GRAPH = "model.onnx"
# Both install the module `onnxruntime`, so one overwrites the other's files.
PACKAGES = {"cpu": "onnxruntime", "cuda": "onnxruntime-gpu"}
VNNI = ("avx512_vnni", "avx_vnni", "amx_int8")


class OnnxEngine(Sorted):
    @cached_property
    def session(self) -> Any:
        device, options = self.device.type, self.options
        install: Message = f"`pip install onnx onnxscript {PACKAGES[device]}`"
        if not all(map(importlib.util.find_spec, NEEDED)):
            raise UnsupportedModelError(f"it needs {install}")
        import onnxruntime

        onnxruntime.disable_telemetry_events()
        if PROVIDERS[device] not in onnxruntime.get_available_providers():
            raise UnsupportedModelError(
                f"this build of ONNX Runtime does not run on {device}; replace it with "
                f"`pip uninstall {' '.join(PACKAGES.values())}` and then {install}"
            )
        settings = onnxruntime.SessionOptions()
        settings.intra_op_num_threads = options.threads or torch.get_num_threads()
        # Its idle threads would spin on into the next engine's turn.
        settings.add_session_config_entry("session.force_spinning_stop", "1")
        tf32 = {"use_tf32": int(options.dtype == "tf32")} if device == "cuda" else {}
        with ExitStack() as stack:
            cache = options.cache or Path(stack.enter_context(tempfile.TemporaryDirectory()))
            folder = cache / f"onnx-{options.dtype}-{options.attention}"
            if not folder.exists():
                with tempfile.TemporaryDirectory(dir=cache) as scratch:
                    self._export(Path(scratch, "whole")).rename(folder)
            session = onnxruntime.InferenceSession(
                folder / GRAPH, settings, [(PROVIDERS[device], tf32)]
            )
        if PROVIDERS[device] not in session.get_providers():  # it falls back without an error
            raise UnsupportedModelError(f"ONNX Runtime could not start on {device}")
        session.disable_fallback()  # or an error on the GPU would move the work to the CPU
        return session

    def _export(self, folder: Path) -> Path:
        dtype = self.options.dtype
        variant = Variant("fp32" if dtype == "int8" else dtype, self.options.attention)
        model = shared_variant(self.model, variant)
        rows = [np.arange(5, 5 + length, dtype=np.int32) for length in (7, 5, 4)]
        example = padded_inputs(model, rows, self.device, fixed=True)
        anything = dict.fromkeys((0, 1), torch.export.Dim.DYNAMIC)
        folder.mkdir()
        graph = folder.parent / GRAPH if dtype == "int8" else folder / GRAPH
        try:
            with torch.inference_mode(False), torch.no_grad(), restoring(model):
                torch.onnx.export(
                    self.pooled(model),
                    f=graph,
                    kwargs=example,
                    dynamic_shapes=dict.fromkeys(example, anything),
                    verbose=False,
                )
        except torch.onnx.OnnxExporterError as error:
            if is_out_of_memory(cause := error.__cause__ or error):
                raise cause from None
            raise UnsupportedModelError(
                f"the model cannot be exported to ONNX ({first_line(cause)})"
            ) from error
        if dtype == "int8":
            quantize(graph, folder / GRAPH)
        return folder

    def prepare(self, rows: Sequence[Row]) -> None:
        _ = self.session

    def run_batch(self, rows: list[Row]) -> Tensor:
        padded = padded_inputs(self.model, rows, "cpu", fixed=True)
        inputs = {given.name: padded[given.name].numpy() for given in self.session.get_inputs()}
        return torch.from_numpy(self.session.run(None, inputs)[0])

    def plainly(self, rows: Sequence[Row]) -> Tensor:
        return super().plainly(rows).cpu()  # where the session's outputs are


def int8_sums_overflow() -> bool:
    """On x86 without VNNI, pairs of terms are summed in 16 bits, so weights must keep to 7 bits."""
    cpu = torch.cpu.get_capabilities()
    return cpu["architecture"] == "x86_64" and not any(map(cpu.get, VNNI))


def quantize(source: Path, target: Path) -> None:
    import onnx
    from onnxruntime.quantization import quantize_dynamic

    graph = onnx.load(source)
    # The quantizer transposes weights, and then fails on their recorded shapes.
    del graph.graph.value_info[:]
    quantize_dynamic(
        graph,
        target,
        op_types_to_quantize=["MatMul"],
        per_channel=True,
        reduce_range=int8_sums_overflow(),
        use_external_data_format=True,
    )
