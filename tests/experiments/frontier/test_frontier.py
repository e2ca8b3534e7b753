"""The measured frontier, epochs, and the frontier in a study."""

import json
import subprocess
import sys

import numpy as np
import pytest

from jobs import job
from nvml import card
from project import REPORT, Project
from tiny import labelled_rows, read_csv, save_model
from transformerbench.data.records import Tokenized
from transformerbench.errors import UserError
from transformerbench.experiments.frontier import figures, worker
from transformerbench.experiments.frontier.analysis import what_fits
from transformerbench.experiments.frontier.predict import predict
from transformerbench.experiments.frontier.records import (
    Edge,
    FrontierForecast,
    MeasuredFrontier,
    MemoryProbe,
)
from transformerbench.experiments.frontier.run import measure_frontier, spilled
from transformerbench.experiments.frontier.tables import (
    EpochRow,
    FrontierRow,
    epoch_rows,
    packed_lengths,
    padded_lengths,
    row_orders,
)
from transformerbench.jobs.manifest import EpochPlan
from transformerbench.measure.worker import OverBudgetError, Workers
from transformerbench.simulator.catalogue import find_gpu
from transformerbench.simulator.records import Bracket, Curve, Efficiency
from transformerbench.storage.progress import Progress
from transformerbench.training.packed import epoch_order

TRAIN_ALONE = """
import sys, torch, transformers
from transformerbench.measure.device import Device
device = Device("cpu", 1)
model = transformers.AutoModelForSequenceClassification.from_pretrained(sys.argv[1]).train()
optimizer = torch.optim.AdamW(model.parameters(), fused=True)
ids = torch.full((int(sys.argv[2]), int(sys.argv[3])), 5)
for _ in range(8):
    model(input_ids=ids, labels=ids[:, 0] * 0).loss.backward()
    optimizer.step()
    optimizer.zero_grad()
print(open("/proc/self/status").read().split("VmHWM:")[1].split()[0])
"""


@pytest.fixture(scope="module")
def long_model(tmp_path_factory):
    return save_model(tmp_path_factory.mktemp("long"), max_position_embeddings=2048)


def measured(folder, sizes, budget, device="cpu", **workload):
    settings = {"workload": workload, "batch_sizes": sizes, "max_length": None}
    settings |= {"budget_mib": budget, "resolution": 0.1}
    return measure_frontier(job(folder, labelled_rows(2), settings, device), Progress())


@pytest.mark.slow
def test_what_fits_the_cpus_budget_trains_within_it(here, long_model):
    tight = measured(long_model, [4], 100)
    assert tight.brackets == [Bracket(batch_size=4, longest_fit=0, shortest_failure=1)]
    result = measured(long_model, [16], 1000)
    (found,) = result.brackets
    assert 100 < found.longest_fit < found.shortest_failure <= found.longest_fit / 0.9
    command = [sys.executable, "-P", "-c", TRAIN_ALONE, long_model, "16", str(found.longest_fit)]
    assert 700 < int(subprocess.check_output(command)) / 1024 <= 1000


@pytest.mark.gpu
def test_a_budget_on_cuda_is_kept_and_the_prediction_meets_it(here, long_model):
    result = measured(long_model, [1, 256], 4000, "cuda", attention="eager")
    whole, limited = result.brackets
    assert (whole.longest_fit, whole.shortest_failure) == (2048, None)
    assert all(probe.used_mib <= 4000 * 1.02 for probe in result.probes if not probe.failure)
    assert (
        0.97 * limited.longest_fit
        <= result.predicted[1].longest_fit
        <= 1.03 * limited.shortest_failure
    )


def test_a_budget_that_the_host_cannot_spare_is_refused(here, long_model, in_this_process):
    with pytest.raises(UserError, match="Lower `cpu_budget_mib`"):
        measured(long_model, [1], 10**9)


def test_the_search_on_the_cpu_stops_short_of_the_budget(
    here, models, monkeypatch, in_this_process
):
    take_steps = worker.take_steps

    def with_scripted_memory(context, workload, probe, allowance):
        """This process's own peak holds whatever earlier tests took."""
        take_steps(context, workload, probe, allowance)
        return probe.model_copy(update={"used_mib": 100 + 10 * probe.length})

    monkeypatch.setattr(worker, "take_steps", with_scripted_memory)
    result = measured(models["bert"], [2], 200, mode="inference", optimizer="none")
    assert result.brackets == [Bracket(batch_size=2, longest_fit=9, shortest_failure=10)]
    failures = {probe.length: probe.failure for probe in result.probes}
    assert [failures[n] for n in (9, 10, max(failures))] == [
        None,
        "too near the budget",
        "over the budget",
    ]
    assert all(probe.step_seconds > 0 for probe in result.probes)


def test_the_prediction_covers_each_gpu_that_has_the_dtype(here, models):
    workload = {"mode": "inference", "optimizer": "none", "dtype": "bf16"}
    gpus = [find_gpu(name).model_dump() for name in ("T4", "L4")]
    settings = {"workload": workload, "batch_sizes": [8], "max_length": 32}
    settings |= {"cards": gpus, "catalogue": ""}
    result = predict(job(models["bert"], labelled_rows(2), settings), Progress())
    t4, l4 = result.forecasts
    assert (t4.status, t4.reason) == ("skipped", "the T4 has no advertised bf16 FLOP/s")
    assert [(edge.longest_fit, edge.change) for edge in l4.edges] == [(32, None)]
    assert [curve.batch_size for curve in l4.curves] == [2, 8]
    assert len(l4.curves[0].seconds) == len(result.lengths)


def swell(marker):
    held = [np.ones(2**23) for _ in range(32)]  # 2 GiB, bit by bit
    marker.write_text(str(len(held)))


@pytest.mark.slow
def test_a_worker_is_stopped_as_it_passes_its_budget(tmp_path):
    with pytest.raises(OverBudgetError):
        Workers(__name__, "cpu").call("swell", tmp_path / "reached", most_mib=1200)
    assert not (tmp_path / "reached").exists()


def on_gpu(length, reserved, seconds):
    peaks = {
        "reserved_mib": reserved,
        "used_mib": reserved + 500,
        "room_mib": 8000,
        "context_mib": 400,
    }
    return MemoryProbe(batch_size=8, length=length, step_seconds=seconds, **peaks)


@pytest.mark.parametrize(
    ("probe", "expected"),
    [
        (on_gpu(200, 7000, 0.4), False),  # twice the length may take four times as long
        (on_gpu(200, 7000, 1.3), True),
        (on_gpu(200, 3000, 1.3), False),  # slow, but with room to spare
        (on_gpu(200, 7700, 0.2), True),
    ],
)
def test_a_spill_shows_in_the_memory_or_in_the_step_time(probe, expected):
    assert spilled(probe, [on_gpu(100, 2500, 0.1)]) == expected


@pytest.mark.parametrize(
    ("beyond", "failure"), [("error", "out of memory"), ("crawl", "spilled into host memory")]
)
def test_the_search_on_a_scripted_gpu_starts_from_the_prediction(
    here, models, monkeypatch, nvml, beyond, failure
):
    def call(self, function, *arguments, most_mib=None):
        if function == "describe":
            return MeasuredFrontier(longest_searched=512)
        if function == "predicted_frontier":
            return [
                Bracket(batch_size=n, longest_fit=min(512, 2300 // n), shortest_failure=None)
                for n in (4, 8)
            ]
        probe = arguments[2]
        tokens = probe.batch_size * probe.length
        if tokens > 2400 and beyond == "error":
            return probe.model_copy(update={"failure": "out of memory"})
        peaks = on_gpu(
            1, min(7400, 1 + 3 * tokens), 0.01 + tokens / 1e4 * (1 + 30 * (tokens > 2400))
        )
        return peaks.model_copy(update={"batch_size": probe.batch_size, "length": probe.length})

    monkeypatch.setattr("platform.release", lambda: "6.6.87.2-microsoft-standard-WSL2")
    nvml(card("Scripted", "GPU-scripted"))
    monkeypatch.setattr(Workers, "call", call)
    result = measured(models["bert"], [4, 8], None, "cuda")
    assert [(b.longest_fit, b.shortest_failure) for b in result.brackets] == [
        (512, None),
        (287, 315),
    ]
    assert (result.capacity_mib, result.probes[-1].failure, len(result.probes)) == (
        8000,
        failure,
        5,
    )


@pytest.mark.parametrize("engine", ["padded", "sorted"])
def test_an_epochs_batches_are_padded_as_fine_tuning_pads_them(engine):
    lengths = np.random.default_rng(0).integers(1, 20, 3000) ** 2
    order = lengths[epoch_order(engine, [[0] * n for n in lengths], 16, 0, 0)]
    real = sum(order[i : i + 16].max() for i in range(0, 3000, 16))
    batches = padded_lengths(row_orders(lengths, 16, engine, 0), 16)
    assert batches.sum(1).mean() == pytest.approx(real, rel=0.02)


def epochs(lengths, longest_fit=100, max_length=None, engine="padded"):
    """On a GPU where a step takes a millisecond and a GFLOP for each token."""
    curves = [
        Curve(
            batch_size=rows,
            flops=[1e9 * rows * n for n in (1, 100)],
            seconds=[(rows * n / 1e3, rows * n / 2e3, rows * n / 5e2) for n in (1, 100)],
        )
        for rows in (2, 8)
    ]
    edge = Edge.model_construct(batch_size=8, longest_fit=longest_fit)
    efficiency = Efficiency(share=0.5, basis="assumed", source="")
    forecast = FrontierForecast(
        card=find_gpu("T4"), efficiency=efficiency, edges=[edge], curves=curves
    )
    plan = EpochPlan(
        datasets=[],
        engines=[engine],
        batch_sizes=[8],
        length=max_length,
        seed=0,
        prices={"T4": 36},
    )
    tokenized = Tokenized.model_construct(lengths=lengths, length_limit=None)
    return next(epoch_rows(EpochRow(dtype="fp32"), plan, tokenized, [1, 100], [forecast]))


def test_a_packed_epoch_pays_only_for_its_tokens():
    lengths = {10: 21, 90: 3}
    row = epochs(lengths, longest_fit=50, engine="packed")
    assert (row.status, row.seconds) == ("ok", pytest.approx((210 + 270) / 1e3))
    assert epochs(lengths, longest_fit=50).status == "out_of_memory"


def test_a_packed_batch_keeps_the_flops_of_attention_over_its_long_rows():
    known = list(range(1, 101))
    found = packed_lengths(np.array([[10, 70]]), 2, known, [length**2 for length in known])
    assert found.tolist() == [[pytest.approx(50)]]


@pytest.mark.slow
def test_the_frontier_takes_lora_weights_and_generation(tmp_path, models):
    frontier = {"models": ["gpt2"], "modes": ["training", "inference"], "head": "causal-lm"}
    frontier |= {"weights": ["nf4"], "lora_ranks": [0, 4], "new_tokens": 8, "measure": False}
    frontier |= {"batch_sizes": [2], "gpus": ["L4"], "max_length": 16, "datasets": ["two"]}
    others = dict.fromkeys(("inference", "profile", "finetune"))
    project = Project.create(tmp_path, models, models=["gpt2"], frontier=frontier, **others)
    project.execute(until="render")
    training, generating = project.table("frontier")
    assert (training["lora_rank"], training["lora_modules"]) == ("4", "c_attn")
    assert (generating["new_tokens"], generating["dtype"]) == ("8", "bf16")
    assert float(generating["cache_mib"]) > float(training["cache_mib"]) == 0
    assert "Key-value cache" in (project.results / "report.html").read_text()


def test_an_epoch_sums_its_steps_with_a_short_last_one():
    row = epochs({50: 20})
    assert (row.steps, row.basis) == (3, "assumed")
    assert [row.seconds, row.seconds_low, row.seconds_high] == pytest.approx([1, 0.5, 2])
    assert row.advertised_seconds == pytest.approx(1000e9 / 8.1e12)
    assert (row.cost, row.cost_high) == pytest.approx((0.01, 0.02))
    assert epochs({10: 15, 90: 1}).seconds == pytest.approx(8 * (10 + 90) / 1e3)


def test_an_epoch_whose_longest_row_does_not_fit_has_no_time_unless_it_is_truncated():
    row = epochs({10: 15, 900: 1}, longest_fit=60)
    assert (row.status, row.seconds) == ("out_of_memory", None)
    row = epochs({10: 15, 900: 1}, longest_fit=60, max_length=40)
    assert (row.cut_rows, row.seconds) == (1, pytest.approx(8 * (10 + 40) / 1e3))


@pytest.mark.parametrize(
    ("points", "said"),
    [
        ([(512, None), (512, None)], "all 512 tokens at batch 2"),
        ([(512, None), (300, 301)], "all 512 tokens at batch 1 and 300 at batch 2"),
        ([(300, 301), (100, 101), (0, 1)], "300 tokens at batch 1 and nothing at batch 3"),
        ([(0, 1), (0, 1)], "nothing at batch 1"),
    ],
)
def test_a_frontier_is_told_by_its_ends(points, said):
    rows = [
        FrontierRow(batch_size=size, longest_fit=fit, shortest_failure=failure)
        for size, (fit, failure) in enumerate(points, 1)
    ]
    assert what_fits(rows) == said


def test_predicted_lines_are_dashed_and_hollow_and_measured_ones_are_not(monkeypatch):
    monkeypatch.setattr(figures, "address", lambda axes: axes)
    row = {"target": "a$_$b", "capacity_mib": 1, "budgeted": None, "longest_searched": 9}
    row |= {"batch_size": 1, "longest_fit": 4, "shortest_failure": 5}
    rows = [FrontierRow(**row, source=source) for source in ("measured", "predicted")]
    axes = figures.lines([rows], "blue")
    axes.figure.draw_without_rendering()
    looks = [
        (n.get_ydata()[0], n.is_dashed(), n.get_markerfacecolor() == "white") for n in axes.lines
    ]
    assert looks[:4] == [(5, False, False), (4, False, False), (5, True, True), (4, True, True)]


@pytest.mark.slow
def test_a_study_reports_both_frontiers_and_a_new_price_traces_nothing(tmp_path, models):
    own = {
        "name": "<b>Small</b>",
        "memory_gb": 1,
        "usable_mib": 700,
        "gb_per_s": 9,
        "fp32_tflops": 1,
    }
    section = {"batch_sizes": [8, 512], "gpus": [{"name": "t4", "price_per_hour": 1}, own]}
    section |= {"datasets": ["one"], "cpu_budget_mib": 2000}
    others = dict.fromkeys(["inference", "profile", "finetune"])
    project = Project.create(tmp_path, models, frontier=section, **others)
    project.execute(until="render", pdf=True)

    def table(name):
        return read_csv(project.results / "tables" / f"{name}.csv")

    rows = {(r["target"], r["source"], r["batch_size"]): r for r in table("frontier")}
    assert len(rows) == 6
    for key in (("cpu", "measured", "512"), ("T4", "predicted", "512")):
        assert (rows[key]["longest_fit"], rows[key]["shortest_failure"]) == ("34", "")
    tight = rows[own["name"], "predicted", "512"]
    assert 0 < int(tight["longest_fit"]) == int(tight["shortest_failure"]) - 1
    assert tight["change"].startswith("batch ")
    assert {row["status"] for row in table("probes")} == {"ok"}
    card = table("gpus")[0]
    assert float(card["delivered_tflops"]) == pytest.approx(8.1 * float(card["efficiency"]))
    epoch = table("epochs")[0]
    assert (epoch["gpu"], epoch["rows"], epoch["longest"], epoch["steps"]) == (
        "T4",
        "40",
        "14",
        "5",
    )
    findings = json.loads((project.results / "summary.json").read_text())["findings"]
    assert [finding["text"].split()[0] for finding in findings] == [
        "Measured",
        "Predicted",
        "Predicted",
    ]
    assert own["name"] not in (project.results / "report.html").read_text()
    pypdf = pytest.importorskip("pypdf")  # which a bare GPU machine lacks
    text = "".join(
        page.extract_text() for page in pypdf.PdfReader(project.results / "report.pdf").pages
    )
    assert own["name"] in text

    section["gpus"][0]["price_per_hour"] = 3
    project.study(frontier=section, **others)
    assert project.execute(until="render") == REPORT
    assert float(table("epochs")[0]["cost"]) == pytest.approx(3 * float(epoch["cost"]))
    del section["datasets"]
    project.study(frontier=section, datasets=None, **others)
    assert project.jobs() == REPORT
    assert (table("epochs"), len(table("frontier"))) == ([], 6)
