"""Run `transformerbench predict` in a study's folder, and check what it writes.

With random weights the study's winner may be TF-IDF, which needs no GPU. So a classifier of
BERT's shape labels the table too, in half precision, and must agree with the plain fp32 model.
"""

import argparse
import sys
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
import torch
import transformers

from inputs import REVIEWS, ROWS
from transformerbench.cli.predict import predict
from transformerbench.engines.checks.reference import Reference
from transformerbench.storage.files import model_folder

CHECKED_ROWS = 32
MOST_DIFFERENCE = 0.01  # of a probability


def predicted(model: Path, output: Path, engine: str, dtype: str, device: str) -> pd.DataFrame:
    predict(str(model), {"path": REVIEWS, "text": ["text"]}, output, False, engine, dtype, device)
    table = pd.read_json(output, lines=True)
    if len(table) != ROWS or not table.confidence.between(0, 1).all():
        sys.exit(f"{model} did not give each of the {ROWS:,} rows a confidence.")
    return table


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="cuda", choices=["cuda", "cpu"])
    device = parser.parse_args().device
    with tempfile.TemporaryDirectory() as name:
        folder, output = Path(name), Path(name, "predicted.jsonl")
        if (winner := model_folder("reviews")).exists():  # unless nothing was learned
            predicted(winner, output, "auto", "fp32", device)
        transformers.set_seed(0)
        # Larger weights than usual make the rows' probabilities differ.
        config = transformers.AutoConfig.from_pretrained("bert", initializer_range=0.04)
        transformers.AutoModelForSequenceClassification.from_config(config).save_pretrained(folder)
        transformers.AutoTokenizer.from_pretrained("bert").save_pretrained(folder)
        dtype = "fp16" if device == "cuda" else "fp32"
        table = predicted(folder, output, "native", dtype, device)[:CHECKED_ROWS]
        logits = Reference(folder, True, device).outputs(list(table.text), 512)
    expected = torch.from_numpy(logits).softmax(1).numpy()
    chosen = expected[np.arange(len(table)), table.predicted.map(config.label2id)]
    difference = abs(table.confidence - chosen).max()
    print(f"In {dtype}, predict's probabilities are within {difference:.1e} of the plain model's.")
    if not difference <= MOST_DIFFERENCE:
        sys.exit(f"That is more than {MOST_DIFFERENCE}.")


if __name__ == "__main__":
    main()
