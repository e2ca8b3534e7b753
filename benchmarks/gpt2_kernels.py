"""GPT-2's C versions against PyTorch, CTranslate2 and the bandwidth, on the same threads.

    pip install -r envs/requirements-peers.txt

Exits with 1 if a target is missed.

A machine's bandwidth can swing within seconds. The plain sum is shorter than decoding, and so
catches more of the fast moments. Its paired ratio is therefore lower than the ratio of the medians.
"""

import argparse
import multiprocessing
import statistics
import sys
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from functools import cache, partial
from pathlib import Path

import ctranslate2
import torch
from transformers import AutoModelForCausalLM

from transformerbench.checkpoints.tokenizer import Tokenizer
from transformerbench.engines.checks.agreement import relative_error
from transformerbench.engines.generation import prompt_of
from transformerbench.experiments.kernels.gpt2_analysis import flops, weight_bytes
from transformerbench.kernels import building
from transformerbench.kernels.building import VERSIONS, open_library
from transformerbench.kernels.gpt2 import NativeGpt2, TorchGpt2, perplexities, prose, weights_of
from transformerbench.measure.peaks_worker import probe
from transformerbench.measure.statistics import paired_speedup
from transformerbench.measure.timer import Timer
from transformerbench.storage.progress import Progress
from transformerbench.study.lock import resolve_threads
from transformerbench.study.models import ModelSettings
from transformerbench.study.pins import pin_model
from transformerbench.traces.roofline import measured_peaks

LENGTHS, NEW_TOKENS = (16, 64, 128), 32
SETTLE_SECONDS = 0.05  # for another library's threads to stop spinning
TURN_SECONDS = 0.4
# In each round, since a virtual machine's bandwidth swings from second to second.
DECODING_TURNS = 3


def turn(sample: Callable[[], float]) -> float:
    time.sleep(SETTLE_SECONDS)
    until, samples = time.perf_counter() + TURN_SECONDS, [sample()]
    while time.perf_counter() < until:
        samples.append(sample())
    return statistics.median(samples)


def prompt_seconds(runner: NativeGpt2 | TorchGpt2, prompt: list[int]) -> float:
    return Timer().once(partial(runner.start, prompt))[1]


def token_seconds(runner: NativeGpt2 | TorchGpt2, prompt: list[int]) -> float:
    runner.start(prompt)
    return Timer().once(partial(runner.decode, NEW_TOKENS))[1] / NEW_TOKENS


@cache
def peer(folder: str, dtype: str, threads: int) -> ctranslate2.Generator:
    return ctranslate2.Generator(folder, compute_type=dtype, intra_threads=threads)


def in_own_process(pool: ProcessPoolExecutor, *given: object) -> float:
    """Beside a second pool of OpenMP threads, CTranslate2 decodes at half its speed."""
    return pool.submit(peer_seconds, *given).result()


def peer_seconds(folder: str, dtype: str, threads: int, words: list[str]) -> float:
    """From its first new token to its last, so that the prompt is left out for it too."""
    times: list[float] = []
    peer(folder, dtype, threads).generate_batch(
        [words],
        max_length=NEW_TOKENS + 1,
        min_length=NEW_TOKENS + 1,
        include_prompt_in_result=False,
        callback=lambda _: times.append(time.perf_counter()),
    )
    assert len(times) == NEW_TOKENS + 1
    return (times[-1] - times[0]) / NEW_TOKENS


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="openai-community/gpt2")
    parser.add_argument("--rounds", type=int, default=5)
    given, threads = parser.parse_args(), resolve_threads("auto")
    torch.set_num_threads(threads)
    folder = pin_model(ModelSettings(source=given.model), {}).fetch(weights=True)
    model, tokenizer = AutoModelForCausalLM.from_pretrained(folder), Tokenizer(folder)
    weights, prompts = weights_of(model), {n: prompt_of(tokenizer, n)[0].tolist() for n in LENGTHS}
    short, works = prompts[LENGTHS[0]], {}
    with tempfile.TemporaryDirectory() as name:
        building.build(building.compiler(), building.flags_here(), Path(name, "kernels.so"))
        library = open_library(Path(name, "kernels.so"))
        ctranslate2.converters.TransformersConverter(str(folder)).convert(f"{name}/peer")
        for dtype in ("float32", "int8"):
            pool = ProcessPoolExecutor(1, multiprocessing.get_context("spawn"))
            words = tokenizer.tokenizer.convert_ids_to_tokens(short)
            works[f"CTranslate2 {dtype}", 1] = work = partial(
                in_own_process, pool, f"{name}/peer", dtype, threads, words
            )
            work()
    runners = {version: NativeGpt2(library, weights, version, threads) for version in VERSIONS}
    runners["pytorch"], met, outputs = TorchGpt2(model), [], {}
    for version, runner in runners.items():
        works |= {(version, n): partial(prompt_seconds, runner, prompts[n]) for n in LENGTHS}
        works[version, 1] = partial(token_seconds, runner, short)
        runner.start(short)
        outputs[version] = runner.logits.copy(), runner.decode(NEW_TOKENS)
    errors = {
        v: relative_error(logits, outputs["pytorch"][0]) for v, (logits, _) in outputs.items()
    }
    met += [errors[v] < 1e-4 and outputs[v][1] == outputs["pytorch"][1] for v in VERSIONS[:-1]]
    ours, plain, count = perplexities(runners["int8"], model, prose(tokenizer.encode))
    met.append(abs(ours / plain - 1) < 0.02)
    print(f"Perplexity over {count:,} tokens: {ours:.2f} in int8, and {plain:.2f} in fp32.")

    stream = torch.ones(weight_bytes(weights.shape, "tiled") // 4)
    works["a sum of as many bytes", 1] = lambda: Timer().once(stream.sum)[1]
    times, decoding = {key: [] for key in works}, [key for key in works if key[1] == 1]
    for _ in range(given.rounds):
        for key in [key for key in works if key[1] > 1] + decoding * DECODING_TURNS:
            times[key].append(turn(works[key]))
    peaks = measured_peaks(probe("cpu", threads, Progress()))
    middle = {key: statistics.median(seconds) for key, seconds in times.items()}
    print("| Version |", " | ".join(f"{n} tokens, ms" for n in LENGTHS), "| Tokens/s | Error |")
    for version in dict.fromkeys(version for version, _ in works):
        cells = [f"{1e3 * middle[version, n]:,.1f}" if version in runners else "" for n in LENGTHS]
        error = f"{errors[version]:.1e}" if version in VERSIONS else ""
        print("|", " | ".join([version, *cells, f"{1 / middle[version, 1]:.1f}", error]), "|")
    comparisons = [
        ("tiled", *other, n) for other in (("scalar", 30), ("pytorch", 1.3)) for n in LENGTHS
    ]
    comparisons += [("tiled", "CTranslate2 float32", 1.1, 1), ("int8", "CTranslate2 int8", 1.8, 1)]
    comparisons.append(("tiled", "a sum of as many bytes", 0.8, 1))
    for own, other, target, n in comparisons:
        gain, low, high = paired_speedup(times[own, n], times[other, n])
        met.append(gain >= target)
        print(
            f"{own} against {other} at {n}: {gain:.2f} ({low:.2f} to {high:.2f}); target {target}"
        )
    for version in VERSIONS[-2:]:
        read = weight_bytes(weights.shape, version) / middle[version, 1] / 1e9
        gflops = flops(weights.shape, LENGTHS[-1]) / middle[version, LENGTHS[-1]] / 1e9
        print(f"{version} decodes at {read:.1f} GB/s, and reads a prompt at {gflops:.0f} GFLOP/s.")
    print(
        f"Measured peaks: {peaks.read_only_bytes_per_s / 1e9:.1f} GB/s read, "
        f"{peaks.bytes_per_s / 1e9:.1f} GB/s read and written, and "
        f"{peaks.flops_per_s['fp32'] / 1e9:.0f} GFLOP/s."
    )
    if not all(met):
        sys.exit("A target was missed.")


if __name__ == "__main__":
    main()
