"""A fine-tuned and timed model, in records whose figures are known."""

from made_up import PLAIN
from transformerbench.classify.evaluation import Fold
from transformerbench.classify.scoring import Served, Serving
from transformerbench.experiments.inference.records import Cell, Inference

ROWS = 1000  # held out by each of five folds
TRUTH = [0, 1] * (ROWS // 2)
WAYS = {
    "plain": ("padded", "fp32", 4),
    "exact": ("packed", "fp32", 2),
    "lossy": ("packed", "int8", 1),
}


def wrong(count):
    return [1 - label for label in TRUTH[:count]] + TRUTH[count:]


def add_model(run, name, errors, slowness, lost_in_int8=0):
    """On all rows, it trains in 20 and is served in 120, 60 or 30 seconds, times `slowness`."""
    for fold in range(1, 6):
        run.fold(fold, TRUTH, wrong(errors), name, {"train_seconds": 2 * slowness}, folds=5)
    trained = run.entries[-5].record
    sizes = {"positions": 10, "file_positions": 300, "load_seconds": 1, "setup_seconds": 0}
    candidates = [
        Cell(
            **PLAIN | sizes | {"engine": engine, "dtype": dtype},
            pass_seconds=[[seconds * slowness]] * 3,
            calibration_seconds=[[1]] * 3,
            request_seconds=[seconds * slowness / 100] * 20,
            agreement=0.995 if dtype == "int8" else None,
            peak_mib=100 * seconds * slowness,
        )
        for engine, dtype, seconds in WAYS.values()
    ]
    quiet = {"yardstick_seconds": [1] * 3, "other_cores": [0], "other_gpu_processes": None}
    run.add(
        "inference",
        Inference(rows=10, tokens=10, file_rows=300, candidates=candidates, **quiet),
        name,
    )
    servings = [
        Serving(
            engine=e,
            dtype=d,
            attention="sdpa",
            max_length=None,
            predicted=wrong(errors + lost_in_int8 * (d == "int8")),
        )
        for e, d, _ in WAYS.values()
    ]
    held = {
        "held_out": range(ROWS),
        "truth": TRUTH,
        "clusters": range(ROWS),
        "predicted": wrong(errors),
    }
    served = Served(
        classes=["x", "y"], fold=Fold(train_rows=5, **held), fold_record=trained, servings=servings
    )
    run.add("score", served, name, method="fine-tuned", servings=[])
