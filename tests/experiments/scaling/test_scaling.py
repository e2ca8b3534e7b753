"""Training on several processes, against one process and against known times."""

import os

import pytest
import torch

from jobs import TRAINING, job, start_fork_server, train_here
from made_up import Run
from on_ranks import BATCHES, LABELS, classifier
from tiny import labelled_rows, save_model
from transformerbench.errors import UnsupportedModelError, UserError
from transformerbench.experiments.finetune.config import FinetuneSection
from transformerbench.experiments.finetune.run import finetune_fold
from transformerbench.experiments.scaling import run as scaling
from transformerbench.experiments.scaling.config import ScalingSection
from transformerbench.experiments.scaling.records import ParallelConfig, RankResult, Scaling
from transformerbench.measure.ranks import _rank, call_ranks
from transformerbench.measure.worker import KilledForMemoryError, Workers
from transformerbench.storage.progress import Progress

HERE = Workers("on_ranks", "cpu")
FAMILIES = ["bert", "distilbert", "gpt2", "llama"]  # RoBERTa is split as BERT is
ON_TWO = ["ddp", "zero", "fsdp", "tensor", "pipeline"]


def plain_loop(folder):
    model, history = classifier(folder), []
    optimizer = torch.optim.AdamW(model.parameters(), 5e-5, weight_decay=0)
    for ids in BATCHES:
        (loss := model(input_ids=ids, labels=LABELS).loss).backward()
        history.append([loss.item(), torch.nn.utils.clip_grad_norm_(model.parameters(), 1).item()])
        optimizer.step()
        optimizer.zero_grad()
    return torch.tensor(history)


@pytest.fixture(scope="module")
def folders(models, tmp_path_factory):
    llama = save_model(tmp_path_factory.mktemp("llama"), "llama")
    return {family: models.get(family, llama) for family in FAMILIES}


@pytest.fixture(scope="module")
def fork_server():
    start_fork_server(scaling.WORKER, "transformerbench.measure.ranks")


@pytest.fixture(scope="module")
def ranks(folders, fork_server):
    return {
        2: call_ranks(HERE, 2, "histories", folders, ON_TWO),
        4: call_ranks(HERE, 4, "histories", folders, ["data_tensor"]),
    }


@pytest.mark.slow
@pytest.mark.parametrize("family", FAMILIES)
@pytest.mark.parametrize("strategy", [*ON_TWO, "data_tensor"])
def test_each_strategy_follows_one_process(strategy, family, ranks, folders):
    own, held = zip(
        *(r[family, strategy] for r in ranks[2 if strategy in ON_TWO else 4]), strict=True
    )
    losses, norms = plain_loop(folders[family]).T
    assert torch.tensor(own)[:, :, 0].sum(0).tolist() == pytest.approx(losses.tolist(), abs=1e-4)
    for history in own:
        assert [norm for _, norm in history] == pytest.approx(norms.tolist(), rel=1e-4)
    whole = sum(weight.numel() for weight in classifier(folders[family]).parameters())
    assert (max(held) < 0.8 * whole) == (strategy not in ("ddp", "zero"))


@pytest.mark.parametrize(("given", "kept"), [({}, "0"), ({"NCCL_CUMEM_HOST_ENABLE": "1"}, "1")])
def test_a_rank_on_a_gpu_gets_nccls_workaround_unless_the_user_set_it(monkeypatch, given, kept):
    monkeypatch.setenv("RANK", "1")
    monkeypatch.setenv("WORLD_SIZE", "2")
    seen = {}
    monkeypatch.setattr("transformerbench.measure.ranks.set_up", lambda _, own: seen.update(own))
    monkeypatch.setattr("transformerbench.measure.ranks.work", lambda *_: None)
    environment = {"CUDA_VISIBLE_DEVICES": "GPU-a,GPU-b"} | given
    _rank(Workers("on_ranks", "cuda"), environment, None, None)
    assert (seen["CUDA_VISIBLE_DEVICES"], seen["NCCL_CUMEM_HOST_ENABLE"]) == ("GPU-b", kept)


@pytest.mark.gpu
def test_every_strategy_runs_over_nccl_on_cuda(models, monkeypatch):
    count = min(2, torch.cuda.device_count())
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", os.environ.get("CUDA_VISIBLE_DEVICES", "0,1"))
    given = ({"bert": models["bert"]}, ON_TWO, "cuda")
    found = call_ranks(Workers("on_ranks", "cuda"), count, "histories", *given)
    for strategy in ON_TWO:
        losses = torch.tensor([rank["bert", strategy][0] for rank in found])[:, :, 0].sum(0)
        assert losses.tolist() == pytest.approx(plain_loop(models["bert"])[:, 0].tolist(), abs=1e-4)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("how", "kind", "message"),
    [
        ("killed", UserError, "One of the 2 training processes crashed or was killed"),
        ("terminated", UserError, r"crashed or was killed \(SIGTERM\)"),
        ("raising", UnsupportedModelError, "its own reason"),
    ],
)
def test_a_process_that_dies_ends_them_all_with_the_cause(how, kind, message, fork_server):
    with pytest.raises(kind, match=message):
        call_ranks(HERE, 2, "go_wrong", how)


@pytest.mark.slow
def test_the_share_spent_communicating_holds_the_wait_for_a_late_process(fork_server):
    assert call_ranks(HERE, 2, "one_is_late") == pytest.approx([0.75, 0], abs=0.15)


@pytest.mark.slow
def test_a_job_times_what_trains_rightly_and_says_why_not_the_rest(
    here, models, monkeypatch, fork_server
):
    monkeypatch.setattr(scaling, "WORKER", "on_ranks")
    section = ScalingSection(strategies=["ddp", "zero", "data_tensor"], repeats=2)
    spec = job(models["roberta"], labelled_rows(2), section.jobs()[0].model_dump())
    result = scaling.measure_scaling(spec, Progress())
    single, ddp, zero, combined = result.teams
    assert result.length == 32  # the model's limit
    assert [len(launch) for launch in ddp.step_seconds] == [3, 3]
    assert ddp.losses == pytest.approx(single.losses, abs=1e-4)
    assert 0 < ddp.communication_share < 1 < ddp.peak_mib
    assert (zero.status, combined.status) == ("failed", "skipped")
    assert "gradients 100.00%" in zero.reason
    assert "from 4" in combined.reason


def scripted_job(models, monkeypatch, faults):
    """The job on made-up ranks. `faults` gives a strategy's error, or its wrong first loss."""
    launches = []

    def launch(_workers, processes, _function, _context, _job, config, unused):
        launches.append((config.strategy, bool(config.step_seconds), unused))
        fault = faults.get(config.strategy, 2)
        if isinstance(fault, Exception):
            raise fault
        same = {"length": 9, "gradient_norms": [1, 1], "peak_mib": 5, "unused": ["pooler"]}
        same |= {"losses": [fault / processes, 1 / processes], "other_cores": 1 / len(launches)}
        return [RankResult(seconds=[1 + rank], **same) for rank in range(processes)]

    monkeypatch.setattr(scaling, "call_ranks", launch)
    section = ScalingSection(strategies=["ddp", "zero", "fsdp"], repeats=2)
    spec = job(models["bert"], labelled_rows(2), section.jobs()[0].model_dump())
    return scaling.measure_scaling(spec, Progress()), launches


def test_the_first_launch_is_both_checked_and_timed(here, models, monkeypatch):
    faults = {"zero": 3, "fsdp": KilledForMemoryError("killed")}
    result, launches = scripted_job(models, monkeypatch, faults)
    single, ddp, zero, fsdp = result.teams
    assert (single.step_seconds, ddp.step_seconds) == ([[1], [1]], [[2], [2]])
    assert (ddp.loss_error, zero.status, fsdp.status) == (0, "failed", "out_of_memory")
    assert (result.length, result.other_cores) == (9, 1)
    assert launches == [
        ("single", False, []),
        *((name, False, ["pooler"]) for name in ("ddp", "zero", "fsdp")),
        *((name, True, ["pooler"]) for name in ("single", "ddp")),
    ]


def test_the_single_process_may_lack_memory_but_not_fail(here, models, monkeypatch):
    result, _ = scripted_job(models, monkeypatch, {"single": MemoryError()})
    assert [config.status for config in result.teams] == ["out_of_memory", "ok", "ok", "ok"]
    with pytest.raises(UserError, match="wrong shape"):
        scripted_job(models, monkeypatch, {"single": RuntimeError("wrong shape")})


def test_efficiency_is_the_speedup_over_the_processes(here):
    def team(strategy, processes, seconds):
        launches = [[seconds * each] * 3 for each in (0.99, 1, 1 / 0.99)]
        known = {"losses": [2, 1], "loss_error": 0, "peak_mib": 800 / processes}
        return ParallelConfig(
            strategy=strategy, processes=processes, step_seconds=launches, **known
        )

    found = [team("single", 1, 6), team("fsdp", 2, 4), team("fsdp", 4, 3)]
    settings = ScalingSection(strategies=["fsdp"], processes=[1, 2, 4]).jobs()[0].model_dump()
    run = Run()
    run.add("scaling", Scaling(teams=found, length=9, threads=1, cores=2), dataset=None, **settings)
    rows = run.finish()["scaling"]
    assert [(row["strategy"], row["loss"], row["length"]) for row in rows] == [("fsdp", 1, 9)] * 3
    assert [row["step_seconds"] for row in rows] == pytest.approx([6, 4, 3])
    assert [row["efficiency"] for row in rows] == pytest.approx([1, 0.75, 0.5])
    assert "took 3.00 s with fsdp on 4 processes, 2.00 times the speed of one" in run.findings
    assert "Scaling to 4 processes had too few cores" in run.warnings
    assert "75.0%" in run.html


@pytest.mark.slow
@pytest.mark.parametrize(
    ("strategy", "engine", "family"),
    [("ddp", "packed", "bert"), ("fsdp", "packed", "gpt2"), ("fsdp", "padded", "bert")],
)
def test_a_fold_on_two_processes_is_the_fold_on_one(strategy, engine, family, here):
    dropouts = {"bert": ["hidden_dropout_prob", "attention_probs_dropout_prob"]}
    still = dict.fromkeys(dropouts.get(family, ["resid_pdrop", "embd_pdrop", "attn_pdrop"]), 0)
    # The last batch of each epoch has one row, so one process has none.
    settings = TRAINING | {"engine": engine, "epochs": 2, "batch_size": 8, "learning_rate": 1e-3}
    spec = job(save_model(here / "model", family, **still), labelled_rows(34), settings)
    alone = train_here(spec)
    shared = spec.model_copy(update={"settings": settings | {"strategy": strategy, "processes": 2}})
    fold = finetune_fold(shared, Progress())
    assert (fold.status, fold.train_rows) == ("ok", 17)
    assert fold.course.step_losses == pytest.approx(alone.course.step_losses, abs=1e-4)
    assert fold.loss == pytest.approx(alone.loss, abs=1e-4)
    assert fold.predicted == alone.predicted


def test_one_process_is_one_cell_whatever_the_strategy():
    section = FinetuneSection(strategies=["ddp", "fsdp"], processes=[1, 2], folds=2)
    cells = [(each.strategy, each.processes) for each in section.planned_folds() if each.fold == 1]
    assert cells == [("single", 1), ("ddp", 2), ("fsdp", 2)]
    assert section.cells() == 6
    with pytest.raises(ValueError, match="need `strategies"):
        FinetuneSection(processes=[2])
