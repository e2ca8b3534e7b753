"""CUDA graphs on the CPU, with the properties that make the real ones go wrong.

A capture notes each operator with its tensors and its Python values. A replay runs those operators
again on the same tensors, and none of the Python around them. A capture changes no tensor, leaves
its outputs as NaN, and fails if it reads a value back or copies one from the host.
"""

from contextlib import contextmanager, nullcontext

import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from transformerbench.engines import graphs

WAITS = {"_local_scalar_dense", "item", "is_nonzero", "nonzero", "equal", "lift_fresh"}


def _storage(tensor):
    return id(tensor) if tensor.is_mkldnn else tensor.untyped_storage().data_ptr()


def _tensors(*values):
    return [leaf for leaf in tree_leaves(values) if isinstance(leaf, torch.Tensor)]


class Graph(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.calls, self.replays, self._made, self._changed = [], 0, {}, {}

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        name, kwargs = func.overloadpacket.__name__, kwargs or {}
        by_mask = name.startswith("index") and any(t.dtype == torch.bool for t in _tensors(args[1]))
        if name in WAITS or by_mask:
            raise RuntimeError(f"called a synchronizing CUDA operation: {name}")
        for argument, given in zip(func._schema.arguments, args, strict=False):
            if argument.alias_info and argument.alias_info.is_write:
                self._will_change(given)
        output = func(*args, **kwargs)
        old = set(map(_storage, _tensors(args, kwargs)))
        self._made |= {_storage(t): t for t in _tensors(output) if _storage(t) not in old}
        self.calls.append((func, args, kwargs, output))
        return output

    def _will_change(self, given):
        for tensor in _tensors(given):
            if _storage(tensor) not in self._made.keys() | self._changed.keys():
                storage = tensor.untyped_storage()
                self._changed[_storage(tensor)] = storage, storage.clone()

    def undo(self):
        for storage, before in self._changed.values():
            storage.copy_(before)
        for tensor in self._made.values():
            if tensor.is_floating_point():
                tensor.untyped_storage().fill_(255)

    def replay(self):
        self.replays += 1
        with torch.inference_mode(), torch.autocast("cpu", enabled=False):
            for func, args, kwargs, output in self.calls:
                results = _tensors(func(*args, **kwargs))
                for old, new in zip(_tensors(output), results, strict=False):
                    if _storage(old) != _storage(new):
                        old.copy_(new)


class FakeGraphs:
    """Makes the CPU a device that has graphs. `made` lists them."""

    def __init__(self, monkeypatch):
        self.made, self.capturing, self.error = [], None, None
        monkeypatch.setattr(graphs, "has_graphs", lambda _: True)
        calls = {
            "CUDAGraph": Graph,
            "Stream": str,
            "stream": nullcontext,
            "graph": self._capture,
            "graph_pool_handle": object,
            "is_current_stream_capturing": lambda: bool(self.capturing),
            "mem_get_info": lambda: (2**34, 2**34),
            "get_sync_debug_mode": int,
            "set_sync_debug_mode": str,
        }
        for name, call in calls.items():
            monkeypatch.setattr(torch.cuda, name, call)

    @contextmanager
    def _capture(self, graph, pool, stream, mode):
        if self.error:
            raise self.error
        assert not torch.is_inference_mode_enabled()
        self.capturing = graph
        try:
            with torch.random.fork_rng([]), graph:
                yield
        finally:
            self.capturing = None
        graph.undo()
        self.made.append(graph)
