import functools
import gc
import multiprocessing.util
import os
import sys
import tempfile
from pathlib import Path

import pytest
from hypothesis import settings

from nvml import install
from tiny import FAMILIES, save_model
from transformerbench.measure.gpu import visible_gpu

# `make test` puts Triton here, for a build of torch that brings none.
sys.path.append(str(Path(sys.prefix, "triton")))
if not visible_gpu():  # its kernels then run on the CPU. It reads this once, when it is imported.
    os.environ.setdefault("TRITON_INTERPRET", "1")

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=60, database=None)
settings.load_profile("seeded")


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu"):
        import torch

        if not torch.cuda.is_available():
            pytest.skip("needs an NVIDIA GPU")


@pytest.fixture(scope="session", autouse=True)
def private_device_lock(tmp_path_factory):
    """Device locks lie in the temporary folder. Tests should wait for no other run."""
    # These two outlive this fixture, so they are settled before the folder changes.
    tmp_path_factory.getbasetemp()
    multiprocessing.util.get_temp_dir()
    # Not under pytest's own folder, whose path is too long for the fork server's socket.
    with tempfile.TemporaryDirectory() as folder, pytest.MonkeyPatch.context() as patch:
        patch.setenv("TMPDIR", folder)
        patch.setattr(tempfile, "tempdir", folder)
        yield


@pytest.fixture(autouse=True)
def fork_server_with_torch(request):
    """The first worker settles what the fork server imports. The rest would import torch anew."""
    if request.node.get_closest_marker("slow") and not visible_gpu():
        from jobs import start_fork_server

        start_fork_server("transformerbench.api", "transformerbench.measure.ranks")


@pytest.fixture(scope="session")
def models(tmp_path_factory):
    """The folder of one tiny model for each family."""
    return {family: save_model(tmp_path_factory.mktemp(family), family) for family in FAMILIES}


@pytest.fixture(scope="session")
def built(tmp_path_factory):
    """The record beside which the C kernels lie."""
    from jobs import build_kernels, building

    if not building.compiler():
        pytest.skip("needs a C compiler")
    return build_kernels(tmp_path_factory.mktemp("kernels"))


@pytest.fixture
def nvml(monkeypatch):
    """Call it with the cards that NVML shall list."""
    return functools.partial(install, monkeypatch)


@pytest.fixture
def fake_graphs(monkeypatch, request):
    """The CPU captures graphs as a GPU does. A test's case for CUDA keeps the real ones."""
    from fake_graphs import FakeGraphs

    return None if request.node.get_closest_marker("gpu") else FakeGraphs(monkeypatch)


@pytest.fixture
def here(tmp_path, monkeypatch):
    """An empty working directory."""
    monkeypatch.chdir(tmp_path)
    return tmp_path


@pytest.fixture
def run(here):
    """Records that a test makes up."""
    from made_up import Run

    return Run()


@pytest.fixture
def in_this_process(monkeypatch):
    """Workers run in the test's process, which is quick and lets a test put a fault into one."""
    from jobs import Workers, call_here

    monkeypatch.setattr(Workers, "call", call_here)


@pytest.hookimpl(wrapper=True)
def pytest_collection():
    """Collecting garbage is slow if it must go through all of torch's objects, or is done often."""
    gc.disable()
    try:
        return (yield)
    finally:
        gc.freeze()
        gc.set_threshold(50_000)
        gc.enable()


def pytest_collection_modifyitems(items):
    """Whole runs take minutes each. If they came last, one core would wait for the other."""
    items.sort(key=lambda item: item.path.parent.name != "workflow")


@pytest.fixture(autouse=True)
def same_threads():
    """A job in this process sets torch's threads, which would fight with the other tests'."""
    yield
    if torch := sys.modules.get("torch"):
        torch.set_num_threads(1)
