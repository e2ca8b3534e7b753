"""Jobs on tiny models, without Snakemake."""

import importlib
import os
import sys
from multiprocessing import forkserver
from pathlib import Path

import pytest

from transformerbench.checkpoints.source import ModelPin, folder_revision
from transformerbench.checkpoints.tokenizer import Tokenizer
from transformerbench.data.examples import Examples
from transformerbench.experiments.finetune.run import finetune_fold
from transformerbench.experiments.kernels.compile import compile_kernels
from transformerbench.jobs.spec import Spec, Target
from transformerbench.kernels import building
from transformerbench.measure import timer
from transformerbench.measure.device import CALIBRATION_SIZE
from transformerbench.measure.worker import Workers
from transformerbench.pipeline.job import main, run_job
from transformerbench.storage.progress import Progress

PLAIN = {"engine": "padded", "dtype": "fp32", "batch_size": 16, "max_rows": None}
PROFILE = PLAIN | {"mode": "inference"}
TRAINING = PLAIN | {"learning_rate": 3e-3, "epochs": 6, "fold": 1, "folds": 2}


def job(folder, rows, settings, device="cpu"):
    """Store the rows here as earlier steps would, and describe a job on them."""
    texts, labels = map(list, zip(*rows, strict=True))
    inputs = {"examples": Path("examples.jsonl").resolve(), "tokens": Path("tokens.bin").resolve()}
    Examples(texts, labels).save(inputs["examples"])
    Tokenizer(folder).encode(texts).save(inputs["tokens"])
    revision = folder_revision(folder)
    return Spec(
        step="test",
        area=Path.cwd(),
        code="",
        libraries={},
        settings=settings,
        inputs=inputs,
        model=ModelPin(repository=None, folder=folder, revision=revision, random_weights=False),
        target=Target(machine="here", device=device, threads=1, seed=0),
    )


def kernel_job(folder, settings, device="cpu", inputs=()):
    target = Target(machine="here", device=device, threads=2, seed=0, named=True)
    given = {"settings": settings, "inputs": dict(inputs), "target": target}
    return Spec(step="test", area=folder, code="", libraries={}, **given)


def build_kernels(folder):
    """The record of the `compile` job."""
    spec = kernel_job(
        folder, {"sources": building.sources_digest(), "compiler": building.toolchain()}
    )
    run_job(compile_kernels, spec, Progress())
    return spec.record


def train_here(spec, **changes):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Workers, "call", call_here)
        return finetune_fold(
            spec.model_copy(update={"settings": spec.settings | changes}), Progress()
        )


def call_here(self, function, *arguments, most_mib=None):
    return getattr(importlib.import_module(self.module), function)(*arguments)


def take_few_samples(monkeypatch):
    """For workers in this process, whose times no test reads."""
    monkeypatch.setitem(CALIBRATION_SIZE, "cpu", 16)
    monkeypatch.setattr(timer, "MOST_ROUNDS", 2)
    monkeypatch.setattr("transformerbench.experiments.inference.worker.MOST_REQUESTS", 4)


def run_as_script(work, spec, monkeypatch):
    """Through `main`, as a rule's script does."""
    spec.target.named = True
    monkeypatch.setattr("transformerbench.pipeline.job.check_unchanged", lambda *_: None)
    monkeypatch.setattr(sys, "argv", ["script", spec.model_dump_json()])
    main(work)


def start_fork_server(*modules):
    """It cannot preload a test's own module, so each worker would import torch anew."""
    os.environ["PYTORCH_NVML_BASED_CUDA_CHECK"] = "1"  # as `Workers` does
    forkserver.set_forkserver_preload(list(modules))
    forkserver.ensure_running()


def hits(fold):
    return sum(t == p for t, p in zip(fold.truth, fold.predicted, strict=True))
