"""The answer, on records whose right choice is known."""

import json
import re
from pathlib import Path

import pytest

from jobs import TRAINING, job
from known_model import TRUTH, WAYS, add_model, wrong
from made_up import MACHINE, PLAIN, Run
from tiny import DEVICES, labelled_rows
from transformerbench.classify.evaluation import Evaluation, Tuning
from transformerbench.classify.methods.fine_tuned import scoring as score
from transformerbench.classify.methods.fine_tuned import scoring_worker as score_worker
from transformerbench.experiments.finetune.run import finetune_fold
from transformerbench.experiments.inference.records import Cell, Inference
from transformerbench.jobs.manifest import Entry, Manifest
from transformerbench.recommend.choices import Choice
from transformerbench.recommend.classifiers import ScoredClassifier
from transformerbench.reporting.answer.evidence import PredictedEpoch, Situation
from transformerbench.reporting.answer.gpus import on_gpus
from transformerbench.storage.files import write_text
from transformerbench.storage.migrations import FORMAT_VERSION
from transformerbench.storage.progress import Progress


def tuned(model="a", *, device, labelled_rows, train_rows, train_seconds, **settings):
    evaluation = Evaluation.model_construct(method="fine-tuned", tuning=Tuning(**settings))
    rows = {"labelled_rows": labelled_rows, "train_rows": train_rows, "held_out_rows": 0}
    where = {"machine": None, "device": device, "model": model}
    return ScoredClassifier(**where, **rows, train_seconds=train_seconds, evaluation=evaluation)


def gpu_claims(choices, rows, maxima=None):
    situation = Situation(rows, Manifest.model_construct(study={"requirements": maxima}), [], "d")
    situation.choices = choices
    return on_gpus("a", situation)


def answered(requirements=None, **study):
    run = Run()
    add_model(run, "large", errors=50, slowness=3, lost_in_int8=30)
    add_model(run, "small", errors=100, slowness=1)
    run.study = study | ({"requirements": requirements} if requirements else {})
    run.tables = run.finish()
    (answer,) = json.loads(Path("results/summary.json").read_text())["answers"]
    return run, answer, {claim["topic"]: claim for claim in answer["claims"]}


@pytest.mark.parametrize(
    ("requirements", "model", "way", "met"),
    [
        (None, "large", "exact", None),
        ({"min_accuracy": 0.85}, "small", "lossy", True),
        ({"min_accuracy": 0.91}, "large", "lossy", True),
        ({"min_accuracy": 0.94}, "large", "exact", True),  # int8 would leave 92%
        ({"min_f1": 0.94}, "large", "exact", True),
        ({"max_latency_ms": 25}, "small", "lossy", True),
        ({"max_memory_mib": 350}, "large", "lossy", True),
        ({"max_seconds": 100}, "small", "lossy", True),
        ({"min_accuracy": 0.99}, "large", "exact", False),
        ({"min_accuracy": 0.94, "max_latency_ms": 10}, "small", "lossy", False),
        ({"max_training_memory_mib": 9999}, "large", "exact", False),  # which was not measured
    ],
)
def test_the_cheapest_choice_that_meets_the_requirements_is_taken(
    requirements, model, way, met, here
):
    _, answer, claims = answered(requirements)
    serving = answer["serving"]["engine"], answer["serving"]["dtype"]
    assert (answer["model"], serving, answer["meets_requirements"]) == (model, WAYS[way][:2], met)
    if requirements:
        assert ("No choice meets them" in claims["Requirements"]["text"]) != met


def test_a_choices_time_cost_gain_and_check_are_the_known_ones(here):
    run, answer, claims = answered({"min_accuracy": 0.91, "max_cost": 1}, price_per_hour=3.6)
    known = {
        "accuracy": 0.92,
        "seconds": 60 + 90,
        "cost": 0.15,
        "latency_ms": 30,
        "memory_mib": 300,
    }
    assert {key: answer["values"][key] for key in known} == pytest.approx(known)
    assert "Met by 3 of 6 choices" in claims["Requirements"]["text"]
    assert "It is shown to beat small" in claims["Train"]["text"]
    assert "4.00 times (4.00 to 4.00) as fast as the plain padded loop" in claims["Serve"]["text"]
    assert "scores 92.0% on its 1,000 held-out rows, against 95.0%" in claims["Check"]["text"]
    assert "97.0% of its predictions stay the same" in claims["Check"]["text"]
    assert "off the score of all folds leaves 92.0%" in claims["Check"]["text"]
    assert [row["rank"] for row in run.tables["choices"]] == [1, 2, 3, 4, 5, 6]
    assert set(re.findall(r'href="#([^"]+)"', run.html)) <= set(
        re.findall(r' id="([^"]+)"', run.html)
    )


def test_accuracy_counts_as_served_and_untimed_serving_is_not_free(here):
    run = Run()
    add_model(run, "large", errors=50, slowness=3, lost_in_int8=300)
    add_model(run, "small", errors=70, slowness=1)
    for fold in range(1, 6):
        run.fold(fold, TRUTH, wrong(10), "untimed", folds=5)
    run.study = {"requirements": {"max_seconds": 150}}  # which leaves `large` only int8
    run.finish()
    assert run.aggregated.summary.answers[0].model == "small"


def test_a_prediction_is_scaled_to_the_choices_rows_and_epochs():
    trained = PLAIN | {"model": "a", "device": "cpu", "epochs": 3, "labelled_rows": 50}
    choice = Choice(tuned(**trained, max_length=20, train_seconds=9e3, train_rows=25), None)
    (claim,) = gpu_claims([choice], [epoch("T4", 60)])
    assert claim.text.startswith("The T4: 90.0 s (75.0 s to 108 s) for 3 epochs")
    assert claim.text.endswith("This machine takes 5.00 h.")
    (warning,) = claim.warnings
    assert warning.startswith("predicted at another length than the choice's")


def test_a_setting_that_keeps_the_accuracy_is_said_to(here):
    _, _, claims = answered()
    assert claims["Check"]["text"].startswith(
        "This setting does not change accuracy: one fold scores 95.0% on its 1,000"
    )


def test_a_length_limit_is_worded_alike_in_the_table_and_the_claim(here):
    run = Run()
    sizes = {"rows": 10, "tokens": 10, "file_rows": 10, "other_gpu_processes": None}
    limited = Cell(**PLAIN, max_length=128, positions=10, file_positions=10, pass_seconds=[[1]])
    limited.calibration_seconds = [[1]]
    run.add(
        "inference", Inference(**sizes, candidates=[limited], yardstick_seconds=[1], other_cores=[])
    )
    (choice,) = run.finish()["choices"]
    assert choice["serving"] == "padded, truncated at 128, fp32, batch 8"
    assert "truncated at 128" in run.aggregated.summary.answers[0].claims[0].text
    assert "cut at 128" not in run.html


def test_a_tie_is_called_one_and_goes_to_the_cheaper(here):
    run = Run()
    add_model(run, "large", errors=100, slowness=3)
    add_model(run, "small", errors=101, slowness=1)
    run.finish()
    (answer,) = run.aggregated.summary.answers
    assert answer.model == "small"
    assert "It ties with large" in answer.claims[0].text


def test_without_labels_speed_decides_and_warnings_stand_beside_it(here):
    run = Run()
    run.inference("a", padded=[[4], [4.01], [4]])
    run.inference("b", other_cores=1, padded=[[2], [4], [8]], packed=[[0.25], [0.5], [1]])
    run.study = {"requirements": {"min_accuracy": 0.9}}
    run.finish()
    (answer,) = run.aggregated.summary.answers
    assert (answer.model, answer.serving["engine"], answer.meets_requirements) == (
        "b",
        "packed",
        None,
    )
    assert [text.partition(",")[0] for text in answer.claims[0].warnings] == [
        "it was chosen by speed alone",
        "noisy times",
        "the timings were disturbed",
    ]
    # Welch's interval is 1.43 to 44.8, and doubt about the calibration widens it by 15%.
    assert "times (1.24 to 51.5) as fast as a." in answer.claims[0].text


def epoch(gpu, seconds, price=None, status="ok", **fields):
    row = PLAIN | {"model": "a", "mode": "training", "gpu": gpu, "status": status}
    row |= {"seconds": seconds, "seconds_low": seconds / 1.2, "seconds_high": seconds * 1.2}
    row |= {"rows": 100, "cut_rows": 0, "longest": 40, "max_length": 512}
    return PredictedEpoch(**row | fields, cost=price and price * seconds, basis="calibrated")


@pytest.mark.parametrize(
    ("prices", "maxima", "said"),
    [
        ((None, None), {}, "The T4: 60.0 s .* It is the smallest .* The A100 is quickest"),
        ((None, None), {"max_seconds": 5}, "The A100: 10.0 s"),
        ((1, 9), {}, "The T4: 60.0 s .* cost of 60.0.* It costs least. The A100 is quickest"),
        ((1, 7), {}, "Its range overlaps that of the A100"),
        ((None, None), {"max_cost": 1, "max_seconds": 30}, "The A100: 10.0 s"),
        ((1, 9), {"max_seconds": 30}, "The A100: 10.0 s .* cost of 90.0"),
    ],
)
def test_a_gpu_is_picked_by_fit_cost_and_time(prices, maxima, said):
    rows = [epoch("T4", 60, prices[0]), epoch("A100", 10, prices[1])]
    rows.append(epoch("P4", 1, 0.1, "out_of_memory"))
    (claim,) = gpu_claims([], rows, maxima)
    assert re.search(said, claim.text)
    assert (claim.source, "not to fit on the P4" in claim.text) == ("predicted", True)


@pytest.mark.parametrize(
    ("maxima", "said"),
    [
        ({}, "None is needed: this machine takes 20.0 s .* smallest GPU that would do, the T4, "),
        ({"max_seconds": 10}, "The T4: 3.00 s"),
        ({"max_seconds": 2}, "The H100 SXM: 500 ms"),
    ],
)
def test_a_gpu_is_recommended_only_if_this_machine_is_not_enough(maxima, said):
    trained = PLAIN | {"model": "a", "device": "cpu", "labelled_rows": 50, "train_rows": 25}
    choice = Choice(tuned(**trained, train_seconds=10), None)
    epochs = [epoch("H100 SXM", 1), epoch("T4", 6), epoch("L4", 7)]
    (claim,) = gpu_claims([choice], epochs, maxima)
    assert re.match(said, claim.text)
    assert ("H100" in claim.text) == bool(maxima)


def test_a_gpu_on_which_only_lora_fits_is_not_recommended_for_full_fine_tuning():
    trained = PLAIN | {"device": "cpu", "labelled_rows": 100, "train_rows": 1, "train_seconds": 1e3}
    epochs = [epoch("T4", 1, lora_rank=8), epoch("T4", 1, status="out_of_memory"), epoch("L4", 2)]
    choice = Choice(tuned(**trained), None)
    (claim,) = gpu_claims([choice], epochs)
    assert re.match("The L4: .* not to fit on the T4", claim.text)
    (claim,) = gpu_claims([choice], epochs[:1])
    assert "other work" in claim.warnings[0]


def test_the_prediction_has_the_choices_lora_and_engine():
    trained = PLAIN | {"engine": "packed", "lora_rank": 8, "labelled_rows": 100, "train_rows": 1}
    choice = Choice(tuned(**trained, device="cpu", train_seconds=1e3), None)
    epochs = [epoch("T4", 1, engine="packed"), epoch("T4", 2, lora_rank=8)]
    epochs.append(epoch("T4", 3, engine="packed", lora_rank=8))
    (claim,) = gpu_claims([choice], epochs)
    assert claim.text.startswith("The T4: 3.00 s")


@pytest.mark.parametrize("fitting", [[], [epoch("A100", 10)]])
def test_a_gpu_is_called_too_small_only_for_the_batches_that_were_predicted(fitting):
    rows = [epoch("T4", 1, status="out_of_memory", batch_size=size) for size in (1024, 512)]
    (claim,) = gpu_claims([], rows + fitting)
    assert claim.text.endswith("is predicted not to fit on the T4 at batch 512.")


def test_a_gpu_that_ran_the_study_is_marked_measured(here):
    run = Run()
    run.on("node", MACHINE.model_copy(update={"gpus": ["Tesla T4"]}))
    add_model(run, "a", errors=10, slowness=1)
    for entry in run.entries:
        entry.device = "cuda"
    run.study = {"machines": [{"name": "node", "price_per_hour": 36}]}
    run.finish()
    train, serve = run.aggregated.summary.answers[0].claims[-2:]
    assert (train.source, serve.source) == ("measured", "measured")
    assert train.text.startswith("The T4: 20.0 s for all labelled rows at a cost of 0.200")
    assert serve.text.startswith("The T4: 30.0 s")


@pytest.mark.parametrize("whole", [True, False])
def test_a_gpus_peak_from_the_first_release_meets_a_limit_only_with_a_warning(here, whole):
    run = Run()
    add_model(run, "a", errors=10, slowness=1)
    for entry in run.entries:
        entry.device = "cuda"
    run.study = {"requirements": {"max_memory_mib": 350}}
    run.finish(whole_gpu_peaks=whole)
    warnings = " ".join(run.aggregated.summary.answers[0].claims[0].warnings)
    assert ("only the live tensors" in warnings, "live tensors on CUDA" in run.html) == (
        not whole,
    ) * 2


@pytest.mark.parametrize(("device", "paid_seconds"), [("cuda", 4 * 20 + 30), ("cpu", 20 + 30)])
def test_training_on_four_processes_pays_for_four_gpus_or_one_cpu(here, device, paid_seconds):
    run = Run()
    run.on("node", MACHINE.model_copy(update={"gpus": ["Tesla T4"]}))
    add_model(run, "a", errors=10, slowness=1)
    for entry in run.entries:
        entry.device = device
        if entry.step == "finetune":
            entry.settings |= {"strategy": "ddp", "processes": 4}
    run.study = {"machines": [{"name": "node", "price_per_hour": 36}]}
    run.finish()
    (answer,) = run.aggregated.summary.answers
    assert (answer.values["seconds"], answer.values["cost"]) == pytest.approx(
        (50, paid_seconds / 100)
    )
    if device == "cuda":
        train, serve = answer.claims[-2:]
        assert "20.0 s for all labelled rows on 4 GPUs at a cost of 0.800" in train.text
        assert "30.0 s for the whole file at a cost of 0.300" in serve.text


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("weights", ["kept", "kept with LoRA", "damaged"])
def test_the_check_runs_the_same_fold_and_shows_what_a_setting_loses(
    device, weights, here, models, monkeypatch, request
):
    if device == "cpu":
        request.getfixturevalue("in_this_process")
    kept = here / "fold.weights"
    monkeypatch.setattr("transformerbench.experiments.finetune.run.place_to_keep", lambda *_: kept)
    # The last word gives the label away, so truncation loses it.
    rows = [(" ".join(reversed(text.split())), label) for text, label in labelled_rows(160)]
    lora = {"lora_rank": 8, "learning_rate": 1e-2} if "LoRA" in weights else {}
    spec = job(models["gpt2"], rows, TRAINING | {"engine": "packed"} | lora, device)
    fold = finetune_fold(spec, Progress(here / "fold.progress"))
    assert (here / "fold.result").read_text() == "accuracy 100.0%, f1 1.000"
    if weights == "damaged":
        kept.write_bytes(kept.read_bytes()[:-1])
    else:
        monkeypatch.setattr(score_worker, "train", None)  # it must not be needed
    record = {
        "format_version": FORMAT_VERSION,
        "spec": {},
        "machine": MACHINE.model_dump(),
        "system": "",
    }
    record |= {"gpu_driver": None, "started": "", "seconds": 1, "telemetry": []}
    write_text(Path("fold.json"), json.dumps(record | {"result": fold.model_dump(mode="json")}))
    best = Entry(step="finetune", record="fold.json", settings=spec.settings)
    monkeypatch.setattr(score, "best_configuration", lambda *_: best)
    monkeypatch.setattr(score, "awaited_folds", lambda _: [best])
    plain = {"dtype": "fp32", "attention": "sdpa"}
    servings = [
        plain | {"engine": e, "max_length": n} for e in ("padded", "packed") for n in (None, 2)
    ]
    settings = {"servings": servings, "force_dtypes": False, "automatic_dtypes": False}
    served = score.score(spec.model_copy(update={"settings": settings}), Progress())
    assert served.fold.predicted == fold.predicted == fold.truth
    assert [each.predicted == fold.predicted for each in served.servings] == [True, False] * 2
    assert not kept.exists()


@pytest.mark.parametrize(("stock_seconds", "said"), [(2.5, ", which may be noise."), (5, ".")])
def test_drift_between_the_folds_jobs_is_no_gain_over_the_stock_trainer(
    run, monkeypatch, stock_seconds, said
):
    for engine, seconds in (("padded", stock_seconds), ("packed", 2)):
        monkeypatch.setitem(PLAIN, "engine", engine)
        for fold in range(1, 6):
            run.fold(fold, TRUTH, wrong(50), course={"train_seconds": seconds}, folds=5)
    run.finish()
    assert f"as fast as the stock Trainer{said}" in run.aggregated.summary.answers[0].claims[0].text


def test_a_winner_is_still_described_when_the_baselines_job_has_failed(run):
    for fold in range(1, 6):
        run.fold(fold, TRUTH, wrong(50), folds=5)
    run.add("floors", None, None, device=None)
    assert [row["label"] for row in run.finish()["winner_classes"]] == ["x", "y", "z"]
