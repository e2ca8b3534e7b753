"""How much faster `packed` is than `padded`, measured by the pipeline's own inference job.

    python benchmarks/packed_vs_padded.py path/to/sentiment_sentences.csv

Exits with 1 unless it is at least twice as fast, with a relative error under 1e-5.
`--stand-in` needs no file and no download, and sets no target for speed.
"""

import argparse
import sys
import tempfile
from pathlib import Path

import numpy as np

from transformerbench.checkpoints.source import ModelPin
from transformerbench.data.preparing import read_examples
from transformerbench.data.reading import ReadOptions
from transformerbench.data.tokens import Tokens
from transformerbench.experiments.inference.run import measure_inference
from transformerbench.jobs.spec import Spec, Target
from transformerbench.measure.gpu import visible_gpu
from transformerbench.measure.host import describe_machine
from transformerbench.measure.statistics import geometric_mean, paired_speedup, process_medians
from transformerbench.storage.progress import Progress
from transformerbench.study.lock import resolve_threads
from transformerbench.study.models import ModelSettings
from transformerbench.study.pins import pin_model

LEAST_SPEEDUP = 2.0
MOST_ERROR = 1e-5


def real_work(table: Path, source: str) -> tuple[ModelPin, Tokens]:
    from transformerbench.checkpoints.tokenizer import Tokenizer

    model = pin_model(ModelSettings(source=source), {})
    examples, _ = read_examples(table, ReadOptions(text=["text"]))
    return model, Tokenizer(model.fetch(weights=False)).encode(examples.texts)


def stand_in_work(folder: Path, rows: int) -> tuple[ModelPin, Tokens]:
    """BERT-base's shape with random weights, and random rows about as long as sentences."""
    from transformers import BertConfig

    BertConfig().save_pretrained(folder)
    random = np.random.default_rng(0)
    lengths = random.lognormal(2.6, 0.6, rows).clip(3, 512).astype(np.int32)
    tokens = Tokens(random.integers(1000, 30000, lengths.sum(), np.int32), lengths)
    return pin_model(ModelSettings(source=str(folder), weights="random"), {}), tokens


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    work = parser.add_mutually_exclusive_group(required=True)
    work.add_argument("table", type=Path, nargs="?", help="a CSV file with a `text` column")
    work.add_argument("--stand-in", action="store_true", help="random weights and random rows")
    parser.add_argument("--model", default="google-bert/bert-base-uncased")
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--rows", type=int, default=256)
    parser.add_argument("--repeats", type=int, default=5)
    given = parser.parse_args()

    machine, threads = describe_machine(visible_gpu()).name, resolve_threads("auto")
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        if given.stand_in:
            model, tokens = stand_in_work(folder, given.rows)
        else:
            model, tokens = real_work(given.table, given.model)
        tokens.save(folder / "tokens.bin")
        spec = Spec(
            step="inference",
            area=folder,
            code="",
            libraries={},
            settings={"batch_sizes": [32], "max_rows": given.rows, "repeats": given.repeats},
            inputs={"tokens": folder / "tokens.bin"},
            model=model,
            target=Target(machine=machine, device=given.device, threads=threads, seed=0),
        )
        job = measure_inference(spec, Progress())

    what = "STAND-IN with random weights and rows" if given.stand_in else given.model
    print(f"{what}: {job.rows} rows, {job.tokens} tokens, batch 32")
    print(f"{machine}, {given.device}, {threads} threads, {given.repeats} processes")
    medians = {}
    for candidate in job.candidates:
        if candidate.status != "ok":
            sys.exit(f"{candidate.engine} {candidate.status}: {candidate.reason}")
        medians[candidate.engine] = process_medians(candidate.pass_seconds)
        seconds = geometric_mean(medians[candidate.engine]).value
        print(f"{candidate.engine}: {seconds:.3g} s, error {candidate.relative_error:.1e}")
    speedup, low, high = paired_speedup(medians["packed"], medians["padded"])
    print(f"packed is {speedup:.2f} times as fast" + (f" ({low:.2f} to {high:.2f})" if low else ""))
    if max(candidate.relative_error for candidate in job.candidates) >= MOST_ERROR:
        sys.exit(f"The error is not under {MOST_ERROR}.")
    if speedup < LEAST_SPEEDUP and not given.stand_in:
        sys.exit(f"The target of {LEAST_SPEEDUP} times is missed.")


if __name__ == "__main__":
    main()
