"""What all measuring jobs have in common."""

import sys

import pytest
import torch

from jobs import TRAINING, job, take_few_samples, train_here
from nvml import Clock
from tiny import labelled_rows
from transformerbench.classify.methods.fine_tuned import trainer
from transformerbench.classify.methods.fine_tuned.records import TrainedFold
from transformerbench.engines.packed import Packed
from transformerbench.engines.padded import Padded
from transformerbench.experiments.finetune.run import finetune_fold
from transformerbench.experiments.inference.run import measure_inference
from transformerbench.measure.gpu import visible_gpu
from transformerbench.measure.host import Rapl, describe_machine
from transformerbench.pipeline.job import main, run_job
from transformerbench.reporting.telemetry import energy_of
from transformerbench.storage.progress import Progress
from transformerbench.storage.records import read_failure, read_record
from transformerbench.training.padded import TrainingEngine


def test_lack_of_memory_is_a_result_except_in_the_lightest_job(
    here, models, in_this_process, monkeypatch
):
    monkeypatch.setattr(trainer, "load_classifier", lambda *_: torch.empty(2**50))
    spec = job(models["bert"], labelled_rows(8), TRAINING)
    spec.target.machine = describe_machine(visible_gpu()).name
    lightest = spec.model_copy(update={"must_work": True})
    monkeypatch.setattr("transformerbench.pipeline.job.check_unchanged", lambda *_: None)
    monkeypatch.setattr(sys, "argv", ["script", lightest.model_dump_json()])
    with pytest.raises(SystemExit, match="allocate"):
        main(finetune_fold)
    assert (read_failure(spec.record).status, spec.record.exists()) == ("out_of_memory", False)
    run_job(finetune_fold, spec, Progress())
    assert read_record(spec.record, TrainedFold).result.status == "out_of_memory"


def test_energy_is_metered_for_each_engine_and_for_training_alone(
    here, models, in_this_process, monkeypatch
):
    """The counter gains a joule for each row that an engine takes or that a step trains on."""
    take_few_samples(monkeypatch)
    joules = Clock()
    monkeypatch.setattr(Rapl, "joules", lambda _: joules.now)
    monkeypatch.setattr("transformerbench.measure.telemetry.SHORTEST_GPU_WINDOW", 0.05)
    for engine, each in ((Padded, 3), (Packed, 1)):

        def spending(self, rows, real=engine.__call__, each=each):
            joules.spend(each * len(rows))
            return real(self, rows)

        monkeypatch.setattr(engine, "__call__", spending)
    spec = job(models["bert"], labelled_rows(8), {"repeats": 2})
    candidates = measure_inference(spec, Progress()).candidates
    assert [energy_of(c.metered).per(8 * c.metered_passes).cpu_energy_j for c in candidates] == [
        3,
        1,
    ]
    real = TrainingEngine.forward
    monkeypatch.setattr(
        TrainingEngine,
        "forward",
        lambda self, batch: (joules.spend(len(batch.rows)), real(self, batch))[1],
    )
    fold = train_here(job(models["bert"], labelled_rows(40), TRAINING), epochs=2)
    assert [energy_of(epoch).cpu_energy_j for epoch in fold.course.metered] == [20, 20]
