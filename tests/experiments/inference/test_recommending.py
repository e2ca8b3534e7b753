"""Which setting wins, what stands beside it, and the lines that run it."""

import html
import random
import re

import numpy as np
import pytest
import torch
import transformers

from jobs import job
from made_up import PLAIN, Run
from tiny import DEVICES, labelled_rows, save_model
from transformerbench.api import Runner, UnsupportedModelError, UserError
from transformerbench.experiments.generation.records import Generation, GenerationCell
from transformerbench.experiments.inference.records import Cell, Inference
from transformerbench.experiments.inference.run import measure_inference
from transformerbench.storage.progress import Progress

TEXTS = [text for text, _ in labelled_rows(13)]


@pytest.fixture
def one_round(in_this_process, monkeypatch):
    """For tests of a real job that read none of its times."""
    monkeypatch.setattr("transformerbench.measure.timer.MOST_ROUNDS", 1)


def timed(seconds, **fields):
    sizes = {"positions": 100, "file_positions": 100, "setup_seconds": 0, "relative_error": 0}
    times = {"pass_seconds": [[seconds]] * 3, "calibration_seconds": [[1]] * 3}
    return Cell(**PLAIN | sizes | fields, **times)


def benchmarked(*candidates, model="a", **settings):
    sizes = {"rows": 10, "tokens": 100, "file_rows": 10, "other_gpu_processes": None}
    run = Run()
    result = Inference(**sizes, candidates=candidates, yardstick_seconds=[1] * 3, other_cores=[])
    run.add("inference", result, model, **settings)
    return run, run.finish()


def by_hand(folder, texts, auto=transformers.AutoModel):
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
    model = auto.from_pretrained(folder)
    with torch.no_grad():
        outputs = [model(torch.tensor([tokenizer(text)["input_ids"]]))[0][0] for text in texts]
    return np.stack([output.mean(0) if output.dim() > 1 else output for output in outputs])


def save_classifier(folder, family="bert"):
    names = {0: "bad", 1: "fair", 2: "good"}
    auto = transformers.AutoModelForSequenceClassification
    auto.from_pretrained(save_model(folder, family), id2label=names).save_pretrained(folder)
    return folder


@pytest.mark.parametrize(("agreement", "winner"), [(0.9899, "fp32"), (0.99, "int8")])
def test_a_lossy_setting_wins_only_from_the_threshold_on(here, agreement, winner):
    lossy = timed(1, engine="packed", dtype="int8", agreement=agreement)
    run, tables = benchmarked(timed(4), timed(2, engine="packed"), lossy)
    assert [(r["engine"], r["dtype"]) for r in tables["recommendations"]] == [("packed", winner)]
    assert ("not recommended" in run.warnings) == ("✗ 9" in run.html) == (winner == "fp32")
    assert ("in int8" in run.all_findings) == (winner == "int8")
    assert [row["speedup"] for row in tables["comparisons"]] == pytest.approx([2, 4])


@pytest.mark.parametrize(
    ("medians", "winner"),
    [([1.0, 1.1, 0.9], "int8"), ([0.5, 2.1, 1.9], "fp32"), ([1.98] * 3, "fp32")],
)
def test_a_lossy_setting_wins_only_if_it_is_shown_to_be_faster(here, medians, winner):
    lossy = timed(1, engine="native", dtype="int8", agreement=0.999)
    lossy.pass_seconds = [[seconds] for seconds in medians]
    lossy.neighbour_overlap, lossy.neighbours = 0.965, 10
    run, tables = benchmarked(timed(4), timed(2, engine="native"), lossy)
    assert [row["dtype"] for row in tables["recommendations"]] == [winner]
    assert run.aggregated.summary.answers[0].serving["dtype"] == winner
    assert ("not shown to be faster than the best" in run.warnings) == (winner == "fp32")
    assert ("its lead may be noise" in run.html) == (winner == "fp32")
    assert [row["shown_faster"] for row in tables["inference"]] == [None, None, winner == "int8"]
    said = "keeping 96.5% of each row's 10 nearest neighbours"
    assert (said in run.all_findings) == (winner == "int8")
    assert tables["inference"][2]["neighbour_overlap"] == 0.965
    assert "<td>96.5%</td>" in run.html


def test_a_lossy_setting_alone_leaves_nothing_to_recommend(here):
    run, tables = benchmarked(timed(1, dtype="int8", agreement=0.5))
    assert (tables["recommendations"], run.all_findings) == ([], "")


def test_setup_pays_off_after_its_cost_over_the_saving_per_row(here):
    compiled = timed(1, engine="compiled", setup_seconds=50)
    slower = timed(3.5, engine="onnxruntime", setup_seconds=9)
    run, tables = benchmarked(timed(8), timed(3.5, engine="sorted"), compiled, slower)
    assert [row["pays_after_rows"] for row in tables["inference"]] == [None, None, 200, None]
    assert "pays off only after 200 rows" in run.all_findings


@pytest.mark.parametrize(
    ("count", "expected"),
    [
        (19, [None, None, None]),
        (20, [10.5, None, None]),
        (100, [50.5, 90.1, None]),
        (999, [500, 899.2, None]),
        (1000, [500.5, 900.1, 990.01]),
    ],
)
def test_a_percentile_needs_ten_samples_beyond_it(here, count, expected):
    seconds = [ms / 1000 for ms in range(count, 0, -1)]
    (row,) = benchmarked(timed(1, request_seconds=seconds))[1]["latency"]
    assert [row[f"p{p}_ms"] for p in (50, 90, 99)] == pytest.approx(expected)


def test_a_batchs_time_is_the_pass_over_the_batches_that_ran(here):
    run, tables = benchmarked(timed(2, batches=2), timed(4, batch_size=2, batches=5))
    assert [row["batch_ms"] for row in tables["inference"]] == pytest.approx([1000, 800])
    assert re.search(r"best batch size \(8\) gave\s+2\.00 times", run.html)


def test_a_sweep_is_drawn_when_one_engine_has_a_single_point(here):
    single = timed(1, engine="single", batch_size=1)
    run, _ = benchmarked(single, timed(2), timed(6, batch_size=2))
    assert re.search(r"with padded in fp32, the best batch size \(8\) gave\s+3\.00 times", run.html)


def test_generation_stands_beside_the_bandwidth_over_the_weights(here):
    run, settings = Run(), {"new_tokens": 4}
    run.ceilings("cpu")  # 160 GB/s
    trial = GenerationCell(engine="cached", dtype="fp32", prompt_tokens=16, weight_bytes=2 * 10**9)
    trial.first_token_seconds, trial.token_seconds = [[0.2], [0.8]], [[0.05, 0.05, 9], [0.05]]
    result = Generation(trials=[trial], other_cores=None, other_gpu_processes=None)
    run.add("generation", result, dataset=None, **settings)
    (row,) = run.finish()["generation"]
    columns = ("first_token_seconds", "tokens_per_s", "limit_tokens_per_s", "limit_share")
    assert [row[column] for column in columns] == pytest.approx([0.4, 20, 80, 0.25])


def test_sweeps_truncate_rows_and_compare_them_with_whole_ones(here, models, one_round):
    settings = {"engines": ["single"], "max_lengths": [5, None], "threads": [1, 2]}
    spec = job(models["bert"], labelled_rows(10), settings | {"repeats": 2, "requests": 6})
    found = measure_inference(spec, Progress()).candidates
    assert [(c.threads, c.tokens, c.batches, len(c.request_seconds)) for c in found] == [
        (threads, tokens, 10, 6) for threads in (1, 2) for tokens in (50, 95)
    ]
    whole = by_hand(models["bert"], TEXTS[:10])
    truncated = by_hand(models["bert"], [" ".join(text.split()[:3]) for text in TEXTS[:10]])
    alike = torch.cosine_similarity(torch.tensor(whole), torch.tensor(truncated))
    assert (found[0].agreement, found[0].worst_agreement, found[1].agreement) == pytest.approx(
        (alike.mean().item(), alike.min().item(), None), abs=1e-5
    )
    assert found[0].relative_error < 1e-5


def test_a_classifiers_agreement_is_the_share_of_labels_kept(here, models, one_round):
    folder, rows = save_classifier(here / "model", "gpt2"), labelled_rows(40)
    settings = {"task": "classification", "engines": ["packed"], "repeats": 1, "requests": 0}
    settings["max_lengths"] = [3, None]
    truncated, _ = measure_inference(job(folder, rows, settings), Progress()).candidates
    auto = transformers.AutoModelForSequenceClassification
    whole, first = (
        by_hand(folder, texts, auto).argmax(1)
        for texts in ([text for text, _ in rows], [" ".join(text.split()[:3]) for text, _ in rows])
    )
    assert 0 < truncated.agreement == (whole == first).mean() < 1
    headless = measure_inference(job(models["bert"], rows, settings), Progress()).candidates
    assert {candidate.status for candidate in headless} == {"skipped"}


@pytest.mark.parametrize("task", ["representations", "classification"])
def test_the_reports_lines_run(here, task):
    folder = save_classifier(here / "it's a <b>\\model")
    run, _ = benchmarked(timed(2), timed(1, engine="packed"), model=str(folder), task=task)
    (lines,) = re.findall(r'<pre class="runner">(.*?)</pre>', run.html, re.S)
    exec(html.unescape(lines), names := {})
    assert (len(names["outputs"]), "engine='packed'" in html.unescape(lines)) == (2, True)
    head = "ForSequenceClassification" if task == "classification" else ""
    expected = by_hand(folder, TEXTS, getattr(transformers, f"AutoModel{head}"))
    assert names["run"](TEXTS) == pytest.approx(expected, abs=1e-5)
    assert names["run"].labels == (["bad", "fair", "good"] if head else None)


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("engine", ["single", "padded", "sorted", "packed"])
def test_a_runner_keeps_the_order_and_the_callers_seeds(models, engine, device):
    torch.manual_seed(7)
    random.seed(7)
    before = torch.get_rng_state(), random.getstate()
    run = Runner(models["roberta"], engine=engine, batch_size=4, device=device)
    assert torch.equal(torch.get_rng_state(), before[0])
    assert random.getstate() == before[1]
    assert run(iter(TEXTS)) == pytest.approx(by_hand(models["roberta"], TEXTS), abs=1e-4)
    assert run([]).shape == (0, 32)


def test_a_runner_takes_empty_and_endless_texts(models):
    outputs = Runner(models["bert"], device="cpu")(["", "w1 " * 999, "w1 " * 32])
    assert np.isfinite(outputs).all()
    assert outputs[1] == pytest.approx(outputs[2], abs=1e-6)


def test_a_runner_says_what_is_wrong(models):
    for options, message in [
        ({"engine": "pakced"}, "packed"),
        ({"batch_size": 0}, "batch_size"),
        ({"max_length": "all"}, "max_length"),
        ({"device": "gpu"}, "cannot use 'gpu'"),
        ({"trust_remote_code": "no"}, "neither True nor False"),
    ]:
        with pytest.raises(UserError, match=message):
            Runner(models["bert"], **options)
    with pytest.raises(UnsupportedModelError, match="head"):
        Runner(models["bert"], task="classification")
    run = Runner(models["bert"], device="cpu")
    for texts, message in [
        ("w1 w2", "list"),
        (None, "list"),
        (["\ud800"], "not text"),
        (["w1", float("nan")], r"texts\[1\] is nan"),
    ]:
        with pytest.raises(UserError, match=message):
            run(texts)
