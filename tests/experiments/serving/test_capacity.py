"""Replicas, cost and the recommended hardware, from records whose answers are known."""

import pytest

from made_up import MACHINE, Run
from transformerbench.experiments.serving.records import (
    CapacityForecast,
    MeasuredCapacity,
    Replayed,
    Setting,
    Trial,
)
from transformerbench.simulator.catalogue import find_gpu

SETTING = Setting(processes=2, threads=1, batch_size=8)
OPTIONS = {"device": "cpu", "engine": "packed", "task": "embeddings"}
GPUS = {"H100": 5000, "L4": 1500, "T4": 500}


def trial(rate, holds=True):
    return Trial(setting=SETTING, rate=rate, requests=2000, p50_ms=20, p99_ms=90, holds=holds)


def add_model(run, name, rate, device="cpu", **fields):
    found = {"highest": trial(rate) if rate else None, "unloaded_p99_ms": 10 if rate else 300}
    measured = MeasuredCapacity(**found | fields, options=OPTIONS | {"device": device})
    record = run.add("serving", measured, name, device=device)
    forecasts = [
        CapacityForecast(gpu=find_gpu(gpu), highest=trial(own), rate_low=own / 2, rate_high=own * 2)
        for gpu, own in GPUS.items()
    ]
    replayed = Replayed(engine="packed", dtype="fp32", forecasts=forecasts)
    run.add("replay", replayed, name, device=None, gpus=[{"name": gpu} for gpu in GPUS])
    run.entries[-1].needs = [record]


def answered(run, traffic, prices=(), **study):
    run.study = study | {"serving": {"requests_per_second": traffic, "p99_ms": 100}}
    rows = {row["target"]: row for row in run.finish(serving_prices=dict(prices))["capacity"]}
    (answer,) = run.aggregated.summary.answers
    return rows, answer, next(claim for claim in answer.claims if claim.topic == "Traffic")


def test_replicas_keep_the_headroom_and_are_paid_for_while_idle(run):
    add_model(run, "a", 100)
    rows, _, _ = answered(run, 1000, {"T4": 0.36}, price_per_hour=0.072)
    cpu, t4 = rows["cpu"], rows["T4"]
    assert (cpu["source"], cpu["requests_per_second"], cpu["p99_ms"]) == ("measured", 100, 90)
    assert (cpu["replicas"], cpu["cost_per_million"]) == (13, pytest.approx(0.26))
    assert (t4["source"], t4["machine"]) == ("predicted", None)
    assert t4["cost_per_million"] == pytest.approx(0.3)
    assert (t4["replicas_low"], t4["replicas"], t4["replicas_high"]) == (2, 3, 5)
    assert rows["L4"]["cost_per_million"] is None
    assert "Network time" in run.html


@pytest.mark.parametrize(
    ("traffic", "prices", "own_price", "said", "source"),
    [
        (80, {"T4": 0.01}, 1, "This machine is enough for 80 requests a second", "measured"),
        (81, {}, None, "take one T4, with 20% headroom", "predicted"),
        (1000, {}, None, "take one L4 (1 to 2)", "predicted"),
        (1000, {"T4": 1, "L4": 4, "H100 SXM": 5}, None, "take 3 T4 GPUs (2 to 5)", "predicted"),
        (1500, {}, 1, "take 2 L4 GPUs", "predicted"),
        (1000, {"T4": 1}, 0.2, "take 13 machines like this one", "measured"),
    ],
)
def test_the_least_hardware_is_recommended(run, traffic, prices, own_price, said, source):
    add_model(run, "a", 100)
    _, answer, claim = answered(run, traffic, prices, price_per_hour=own_price)
    assert said in claim.text
    assert claim.text.endswith("Network time is not included.")
    assert (claim.source, "predicted" in answer.verdict) == (source, source == "predicted")
    assert "H100" not in claim.text + answer.verdict


def test_a_few_threads_of_a_large_host_are_not_called_a_machine(run):
    run.machine = MACHINE.model_copy(update={"logical_cores": 64})
    add_model(run, "a", 100)
    _, _, claim = answered(run, 1000, {"T4": 1}, price_per_hour=0.01)
    assert "take 13 replicas of 2 CPU threads" in claim.text
    assert "2 of the machine's 64" in claim.warnings[0]


def test_a_limit_that_one_text_breaks_is_explained(run):
    add_model(run, "a", 0)
    rows, _, claim = answered(run, 10)
    assert (rows["cpu"]["requests_per_second"], rows["cpu"]["replicas"]) == (0, None)
    assert "take one T4" in claim.text
    assert "a long text alone takes 300 ms" in claim.text


def test_the_claim_is_about_the_recommended_model_but_names_one_that_holds(run):
    run.inference("a", padded=[[1]])
    add_model(run, "a", 0)
    add_model(run, "b", 100)
    _, answer, claim = answered(run, 10)
    assert answer.model == "a"
    assert "b holds it on one machine like this one" in claim.text


def test_a_measured_gpu_replaces_its_prediction(here):
    run = Run()
    run.machine = run.node = MACHINE.model_copy(update={"gpus": ["Tesla T4"]})
    add_model(run, "a", 400, device="cuda")
    rows, _, _ = answered(run, 1000, {"T4": 0.36})
    assert (rows["T4"]["source"], rows["T4"]["cost_per_million"]) == (
        "measured",
        pytest.approx(0.4),
    )


def test_a_lower_rate_that_missed_the_limit_is_a_warning(run):
    add_model(run, "a", 100, curve=[trial(80, holds=False), trial(130, holds=False)])
    answered(run, 10)
    assert "missed the limit at 80.0 requests a second" in run.warnings


def test_a_measured_rate_has_the_range_of_its_settings_trials(run):
    unbatched = trial(10, holds=False).model_copy(update={"setting": Setting(batch_size=1)})
    search = [unbatched, trial(160), trial(112, holds=False)]
    add_model(run, "a", 100, search=search, curve=[trial(25), trial(80, holds=False)])
    rows, _, claim = answered(run, 640, {"T4": 9}, price_per_hour=0.1)
    cpu = rows["cpu"]
    assert (cpu["requests_per_second_low"], cpu["requests_per_second_high"]) == (80, 160)
    assert "take 8 machines like this one (5 to 10 across its trials)" in claim.text
    assert "varied from 80.0 to 160 a second" in claim.warnings[0]


def test_a_cheaper_gpu_is_mentioned_where_this_machine_is_enough(run):
    add_model(run, "a", 100)
    _, _, claim = answered(run, 50, {"T4": 0.36}, price_per_hour=1.8)
    assert "cost 10.0. On one T4 they would cost 2.00 (predicted)." in claim.text


def test_a_failed_job_gives_its_reason_and_no_number(run):
    run.add("serving", None)
    rows, answer, claim = answered(run, 10)
    assert (rows["cpu"]["status"], rows["cpu"]["requests_per_second"]) == ("failed", None)
    assert (answer.model, claim.source) == (None, None)
    assert "the job did not finish" in claim.text
