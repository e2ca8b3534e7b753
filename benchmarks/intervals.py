"""Whether intervals and verdicts can be trusted, over 20 reruns of one small inference job.

The job is the pipeline's own. `padded` is compared with a copy of itself, and with a copy that
waits a quarter of its own time after each pass. Exits with 1 if a target is missed.
"""

import argparse
import statistics
import sys
import tempfile
import time
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import torch
from transformers import BertConfig, BertTokenizer

from transformerbench.checkpoints.tokenizer import Tokenizer
from transformerbench.data.examples import Examples
from transformerbench.data.tokens import Row
from transformerbench.engines.padded import Padded
from transformerbench.engines.registry import ENGINES
from transformerbench.experiments.inference.run import measure_inference
from transformerbench.jobs.spec import Spec, Target
from transformerbench.measure.statistics import paired_speedup, pass_time, process_medians, verdict
from transformerbench.storage.progress import Progress
from transformerbench.study.lock import resolve_threads
from transformerbench.study.models import ModelSettings
from transformerbench.study.pins import pin_model

WORDS = [f"w{number}" for number in range(1000)]
RERUNS, SLOWDOWN = 20, 0.25
FEWEST_HOLDING, MOST_FALSE, FEWEST_FOUND = 17, 3, 16


class Slowed(Padded):
    def __call__(self, rows: Sequence[Row]) -> torch.Tensor:
        start = time.perf_counter()
        outputs = super().__call__(rows)
        until = start + (1 + SLOWDOWN) * (time.perf_counter() - start)
        while time.perf_counter() < until:  # asleep, the core would start the next turn cold
            pass
        return outputs


# Under names that a study accepts. Each worker runs this too, as it imports the main module.
ENGINES.update(sorted=Padded, packed=Slowed)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--repeats", type=int, help="(default: auto, as in a study)")
    parser.add_argument("--threads", type=int, help="(default: auto, as in a study)")
    given = parser.parse_args()
    threads = resolve_threads(given.threads or "auto")
    settings = {"engines": ["padded", "sorted", "packed"], "batch_sizes": [8], "requests": 0}
    settings["repeats"] = given.repeats
    adaptive, draw = not settings["repeats"], np.random.default_rng(0)
    lengths = draw.integers(8, 40, 16, np.int32)
    with tempfile.TemporaryDirectory() as name, tempfile.TemporaryDirectory() as other:
        sizes = {"hidden_size": 128, "intermediate_size": 512, "num_attention_heads": 2}
        BertConfig(num_hidden_layers=2, **sizes).save_pretrained(folder := Path(name))
        vocabulary = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *WORDS]
        BertTokenizer({word: at for at, word in enumerate(vocabulary)}).save_pretrained(folder)
        texts = [" ".join(draw.choice(WORDS, length - 2)) for length in lengths]
        inputs = {"examples": Path(other, "examples"), "tokens": Path(other, "ids")}
        Examples(texts, [None] * len(texts)).save(inputs["examples"])
        Tokenizer(folder).encode(texts).save(inputs["tokens"])
        spec = Spec(
            step="inference",
            area=folder,
            code="",
            libraries={},
            settings=settings,
            inputs=inputs,
            model=pin_model(ModelSettings(source=name, weights="random"), {}),
            target=Target(machine="here", device="cpu", threads=threads, seed=0),
        )
        jobs = [measure_inference(spec, Progress()) for _ in range(RERUNS)]
    runs = [[process_medians(each.pass_seconds) for each in job.candidates] for job in jobs]
    estimates = [pass_time(job.candidates[0].pass_seconds, adaptive) for job in jobs]
    overall = statistics.median(estimate.value for estimate in estimates)
    holding = sum(low <= overall <= high for _, low, high in estimates)
    false = [verdict(paired_speedup(twin, plain, adaptive)) for plain, twin, _ in runs]
    wrong = false.count("faster") + false.count("slower")
    found = sum(
        verdict(paired_speedup(slow, plain, adaptive)) == "slower" for plain, _, slow in runs
    )
    width = statistics.median(high / low for _, low, high in estimates)
    print(f"A pass takes {1e3 * overall:.1f} ms; an interval's ends are {width:.2f} times apart.")
    print(f"Of {RERUNS} reruns, the interval holds the overall median in {holding},")
    print(f"an engine or its copy is declared faster in {wrong},")
    print(f"and the slowdown is detected in {found}.")
    if holding < FEWEST_HOLDING or wrong > MOST_FALSE or found < FEWEST_FOUND:
        sys.exit("A target was missed.")


if __name__ == "__main__":
    main()
