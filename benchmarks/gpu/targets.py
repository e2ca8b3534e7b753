"""Measure the speed targets for a GPU, on BERT-base and GPT-2 with random weights, in fp16.

Exits with 1 if a target is missed. On the CPU it is a rehearsal, in fp32 and on a few rows, and
judges only the outputs.
"""

import argparse
import sys
import tempfile
from collections.abc import Iterable
from pathlib import Path

import torch
import transformers

from generation_targets import against_generate
from inference_targets import against_sentence_transformers, against_the_peak, against_torch_compile
from inputs import save_model
from rig import Result, Rig
from training_targets import against_the_trainer
from transformerbench.measure.device import Device

# Compiling takes longest, and comes last.
PARTS = {
    "peak": against_the_peak,
    "generation": against_generate,
    "embeddings": against_sentence_transformers,
    "training": against_the_trainer,
    "compiled": against_torch_compile,
}


def report(results: Iterable[Result], on_gpu: bool) -> list[str]:
    """Prints each result as it comes. Returns those that missed their target."""
    missed = []
    for result in results:
        line = f"{result.what}: {result.value:,.5g}"
        limit = f"at most {result.most}" if result.least is None else f"at least {result.least}"
        if (result.least, result.most) != (None, None) and (on_gpu or not result.is_speed):
            line += f" ({'met' if result.holds else 'MISSED'}: {limit})"
            missed += [] if result.holds else [result.what]
        print(line, flush=True)
    return missed


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", choices=list(PARTS))
    parser.add_argument("--device", default="cuda", choices=["cuda", "cpu"])
    parser.add_argument("--tiny", action="store_true", help="two narrow layers")
    given = parser.parse_args()
    device, on_gpu = Device(given.device, torch.get_num_threads()), given.device == "cuda"
    where = f"the {torch.cuda.get_device_name()}" if on_gpu else "the CPU"
    print(f"{given.part}: random weights, on {where}")
    with tempfile.TemporaryDirectory() as name:
        rig = Rig(device, Path(name, "bert"), Path(name, "gpt2"))
        folder = rig.gpt2 if given.part == "generation" else rig.bert
        config = save_model(folder, folder.name, given.tiny)
        transformers.set_seed(0)
        transformers.AutoModel.from_config(config).save_pretrained(folder)
        if missed := report(PARTS[given.part](rig), on_gpu):
            sys.exit(f"Missed: {'; '.join(missed)}.")


if __name__ == "__main__":
    main()
