"""In int8: a blend against its own encoder, and ModernBERT against a BERT of the same shape.

Give the folder that holds tables/ and messy/. The blend is the worst case for its other members:
the quickest encoder, short texts and 77 classes. Exits with 1 if a target is missed.
"""

import argparse
import json
import sys
import tempfile
from functools import partial
from pathlib import Path
from statistics import median

import pandas as pd

from runs import BANKING, command
from transformerbench.api import Runner
from transformerbench.measure.timer import Timer

MINILM, E5 = "sentence-transformers/all-MiniLM-L6-v2", "intfloat/e5-small-v2"
GRANITE = "ibm-granite/granite-embedding-small-english-r2"
ROWS, ROUNDS = 1000, 5
INT8 = {"engine": "native", "dtype": "int8", "device": "cpu"}


def relative_speed(ours: object, theirs: object, texts: list[str]) -> float:
    """The median over rounds in which they take turns, after one to warm up."""
    turns = [
        [Timer().once(partial(run, texts))[1] for run in (ours, theirs)] for _ in range(ROUNDS + 1)
    ]
    return median(other / own for own, other in turns[1:])


def saved_blend(table: Path, folder: Path) -> Runner:
    dataset = {"name": "d", "path": str(table), "text": "text", "label": "category"}
    study = {
        "device": "cpu",
        "models": [MINILM],
        "datasets": [dataset],
        "screen": {"holdout": True},
    }
    (folder / "config.yaml").write_text(json.dumps(study))
    command(folder, "run")
    members = json.loads((folder / "results/models/d/blend.json").read_text())["members"]
    print("The blend's members:", [member["method"] for member in members])
    return Runner(folder / "results/models/d", **INT8)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    train, test = (parser.parse_args().data.resolve() / name for name in BANKING)
    texts, encoder = (
        list(pd.read_csv(test)["text"].sample(ROWS, random_state=0)),
        partial(Runner, task="embeddings", **INT8),
    )
    with tempfile.TemporaryDirectory() as scratch:
        blend = relative_speed(saved_blend(train, Path(scratch)).predict, encoder(MINILM), texts)
    modern = relative_speed(encoder(GRANITE), encoder(E5), texts)
    print(
        f"The blend, with its confidence, runs at {blend:.0%} of its encoder's speed (target 70%)."
    )
    print(f"Granite runs at {modern:.0%} of e5-small's speed (target 60%).")
    sys.exit(blend < 0.7 or modern < 0.6)


if __name__ == "__main__":
    main()
