"""Our engines against OpenVINO, ONNX Runtime, CTranslate2 and sentence-transformers, on a CPU.

    pip install -r envs/requirements-peers.txt
    python benchmarks/peers.py short.csv:text:128 long.csv:article:8

Each table is FILE:COLUMN:ROWS, and MiniLM gets four times as many rows. Every library goes from
texts to mean hidden states, on the same threads and at its own best batch size. The libraries take
turns, and are compared by their medians. Exits with 1 if a target is missed.

OpenVINO and CTranslate2 may also run one stream for each thread. NNCF calibrates OpenVINO's int8 on
50 other rows of the same tables. The matrix peak is the median of short bursts in the fastest of
MKL, oneDNN, OpenBLAS and MLAS. The whole script takes over half an hour.

To limit both sides to AVX2, set ONEDNN_MAX_CPU_ISA=AVX2 and CC="cc -mno-avx512f", and give
--no-vnni. To time only single requests in int8, give --only-int8 --kinds single.
"""

import argparse
import sys
import tempfile
import time
import warnings
from collections import deque
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from statistics import median

import numpy as np
import onnx
import torch

from peer_libraries import (
    CALIBRATION_ROWS,
    LIMIT,
    OUR_ENGINES,
    PEERS,
    Entrant,
    Libraries,
    session_of,
)
from transformerbench.data.preparing import read_examples
from transformerbench.data.reading import ReadOptions
from transformerbench.engines.checks.agreement import cosines
from transformerbench.engines.checks.reference import Reference
from transformerbench.engines.matmul import FloatLinear
from transformerbench.engines.onnx import int8_sums_overflow
from transformerbench.measure.device import lacking
from transformerbench.measure.timer import Timer
from transformerbench.study.lock import resolve_threads
from transformerbench.study.models import ModelSettings
from transformerbench.study.pins import pin_model

# The multiple of the rows that each model gets, and the speed-up asked of a single request.
MODELS = {
    "sentence-transformers/all-MiniLM-L6-v2": (4, 2.0),
    "google-bert/bert-base-uncased": (1, 1.5),
}
SIZES = {"short": [8, 16, 32, 64], "long": [1, 2, 4], "single": [1]}
OUR_SIZES = {"short": [32, 256], "long": [32], "single": [1]}
REQUESTS = 128  # of different short texts, one after another, in each round
INT8_TARGET, COSINE_TARGET, PEAK_TARGET = 1.3, 0.997, 0.85
WIDTH, WIDE = 768, 3072  # of the matrix multiplication that measures the peak
BURST_SECONDS = 0.2
SETTLE_SECONDS = 0.1  # for another library's threads to stop spinning

Probes = dict[tuple[str, int], Callable[[], object]]  # by library and number of tokens
Check = tuple[str, float, float]  # what is compared, its value, and the least that passes


@dataclass
class Timed:
    entrant: Entrant
    setting: str
    work: Callable[[], np.ndarray]
    cosine: float
    seconds: list[float] = field(default_factory=list)


def matmuls(folder: Path, threads: int, tokens: int) -> dict[str, Callable[[], object]]:
    """One fp32 matmul of the feed-forward layer's shape, in each library that offers it alone."""
    activations, weight = torch.randn(tokens, WIDTH), torch.randn(WIDE, WIDTH)
    make, kind = onnx.helper, onnx.TensorProto.FLOAT
    ends = [[make.make_tensor_value_info(name, kind, None)] for name in "xy"]
    known = [onnx.numpy_helper.from_array(weight.T.contiguous().numpy(), "w")]
    graph = make.make_graph([make.make_node("MatMul", ["x", "w"], ["y"])], "matmul", *ends, known)
    versions = {"opset_imports": [make.make_opsetid("", 18)], "ir_version": 10}
    onnx.save(make.make_model(graph, **versions), folder / "matmul.onnx")
    out = torch.empty(tokens, WIDE)
    return {
        "MKL": partial(torch.mm, activations, weight.T, out=out),
        "oneDNN": partial(FloatLinear(weight, None, None), activations),
        "OpenBLAS": partial(np.matmul, activations.numpy(), weight.numpy().T, out=out.numpy()),
        "MLAS": partial(
            session_of(folder / "matmul.onnx", threads).run, None, {"x": activations.numpy()}
        ),
    }


def seconds_of(work: Callable[[], object]) -> float:
    time.sleep(SETTLE_SECONDS)
    return Timer().once(work)[1]


def burst_flops_per_s(work: Callable[[], object], tokens: int) -> float:
    calls = max(1, round(BURST_SECONDS / seconds_of(work)))
    seconds = seconds_of(lambda: deque((work() for _ in range(calls)), 0))
    return 2 * tokens * WIDTH * WIDE * calls / seconds


def useful_flops(libraries: Libraries, texts: list[str]) -> int:
    config = libraries.pooled.model.config
    width, lengths = config.hidden_size, map(len, libraries.tokenize(texts))
    token = 2 * (4 * width**2 + 2 * width * config.intermediate_size)
    return config.num_hidden_layers * sum(n * token + 4 * n * n * width for n in lengths)


def at_its_best(entrant: Entrant, kind: str, texts: list[str], expected: np.ndarray) -> Timed:
    def singly(embed: Callable[..., np.ndarray], texts: list[str], size: int) -> np.ndarray:
        return np.concatenate([embed([text], size) for text in texts])

    tried = []
    for way, embed in entrant.ways.items():
        run = partial(singly, embed) if kind == "single" else embed
        for size in (OUR_SIZES if entrant.library in OUR_ENGINES else SIZES)[kind]:
            work = partial(run, texts, size)
            cosine = cosines(work(), expected).mean()  # this also warms up each batch's shape
            timed = Timed(entrant, ", ".join(filter(None, [str(size), way])), work, cosine)
            tried.append((seconds_of(work), timed))
    return min(tried, key=lambda pair: pair[0])[1]


def take_turns(timed: list[Timed], probes: Probes, rounds: int) -> dict[str, list[float]]:
    """Returns each library's best matrix FLOP/s in each round."""
    peaks: dict[str, list[float]] = {library: [0] * rounds for library, _ in probes}
    for turn in range(rounds):
        for each in timed if turn % 2 else reversed(timed):
            each.seconds.append(seconds_of(each.work))
        for (library, tokens), work in probes.items():
            peaks[library][turn] = max(peaks[library][turn], burst_flops_per_s(work, tokens))
    return peaks


def fastest(timed: list[Timed], ours: bool, dtype: str | None) -> Timed:
    own = [t for t in timed if (t.entrant.library in OUR_ENGINES) == ours]
    return min(
        (t for t in own if dtype in (None, t.entrant.dtype)), key=lambda t: median(t.seconds)
    )


def speedup(timed: list[Timed], dtype: str | None, target: float) -> Check:
    own, peer = fastest(timed, True, dtype), fastest(timed, False, dtype)
    ratio = median(peer.seconds) / median(own.seconds)
    return f"{own.entrant.name} against {peer.entrant.name}", ratio, target


def checks(kind: str, timed: list[Timed], request_target: float, vnni: bool) -> Iterator[Check]:
    if kind == "single":
        yield speedup(timed, None, request_target)
        return
    for dtype in dict.fromkeys(
        t.entrant.dtype for t in timed if t.entrant.library not in OUR_ENGINES
    ):
        yield speedup(
            timed, dtype, INT8_TARGET if (dtype, kind, vnni) == ("int8", "short", True) else 1
        )
    own = fastest(timed, True, "int8")
    yield f"{own.entrant.name}, cosine", own.cosine, COSINE_TARGET


def share_of_peak(timed: list[Timed], flops: int, peaks: dict[str, list[float]]) -> Check:
    own, library = fastest(timed, True, "fp32"), max(peaks, key=lambda name: median(peaks[name]))
    peak, highest = median(peaks[library]), max(map(max, peaks.values()))
    print(f"Matrix peak: {peak / 1e9:.0f} GFLOP/s by {library}; best burst {highest / 1e9:.0f}")
    print(f"The best pass reached {flops / min(own.seconds) / highest:.1%} of that burst")
    return f"{own.entrant.name}, share of the peak", flops / median(own.seconds) / peak, PEAK_TARGET


def show(kind: str, timed: list[Timed]) -> None:
    unit, scale = ("Request, ms", 1e3 / REQUESTS) if kind == "single" else ("Pass, s", 1)
    print(f"| Library | Batch | {unit} | Range | Cosine |\n|---|---|---|---|---|")
    for each in timed:
        low, middle, high = (f"{scale * pick(each.seconds):.3g}" for pick in (min, median, max))
        cells = [each.entrant.name, each.setting, middle, f"{low} to {high}"]
        print("|", " | ".join([*cells, f"{each.cosine:.4f}"]), "|")


def shuffled_texts(table: str) -> tuple[list[str], int]:
    path, column, rows = table.rsplit(":", 2)
    texts = read_examples(Path(path), ReadOptions(text=[column]))[0].texts
    return [texts[i] for i in np.random.default_rng(0).permutation(len(texts))], int(rows)


def benchmark(model: str, folder: Path, given: argparse.Namespace) -> Iterator[Check]:
    (multiple, request_target), threads = MODELS[model], torch.get_num_threads()
    (short, short_rows), (long, long_rows) = map(shuffled_texts, (given.short, given.long))
    texts = {"short": short[: multiple * short_rows], "long": long[: multiple * long_rows]}
    texts["single"] = short[:REQUESTS]
    # From the other end of each table, so that NNCF is not calibrated on the rows that it runs.
    calibration = short[-CALIBRATION_ROWS * 4 // 5 :] + long[-CALIBRATION_ROWS // 5 :]
    dtypes = [dtype for dtype in given.dtypes if not lacking("cpu", dtype)]
    libraries = Libraries(model, folder, threads, dtypes, calibration)
    entrants = [each for name in [*given.peers, "ours"] for each in getattr(libraries, name)()]
    entrants = [each for dtype in dtypes for each in entrants if each.dtype == dtype]
    plain = Reference(pin_model(ModelSettings(source=model), {}).fetch(weights=True), False, "cpu")
    probes = {
        (library, tokens): work
        for tokens in ((256, 1024) if "fp32" in dtypes else ())
        for library, work in matmuls(folder, threads, tokens).items()
    }
    for kind in given.kinds:
        chosen = texts[kind]
        expected, flops = plain.outputs(chosen, LIMIT), useful_flops(libraries, chosen)
        timed = [at_its_best(entrant, kind, chosen, expected) for entrant in entrants]
        peaks = take_turns(timed, probes if kind == "short" else {}, given.rounds)
        print(f"\n{model}, {kind}: {len(chosen)} rows, {flops / 1e9:,.0f} useful GFLOP")
        show(kind, timed)
        yield from checks(kind, timed, request_target, not (given.no_vnni or int8_sums_overflow()))
        if peaks:
            yield share_of_peak(timed, flops, peaks)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    for kind in ("short", "long"):
        parser.add_argument(kind, metavar="FILE:COLUMN:ROWS")
    parser.add_argument("--rounds", type=int, default=7)
    parser.add_argument("--models", nargs="+", choices=MODELS, default=MODELS)
    parser.add_argument("--kinds", nargs="+", choices=SIZES, default=SIZES)
    parser.add_argument("--peers", nargs="+", choices=PEERS, default=PEERS)
    parser.add_argument(
        "--only-int8",
        dest="dtypes",
        action="store_const",
        const=["int8"],
        default=["fp32", "bf16", "int8"],
    )
    parser.add_argument("--no-vnni", action="store_true", help="if you have switched VNNI off")
    given, missed = parser.parse_args(), 0
    torch.set_num_threads(resolve_threads("auto"))
    warnings.simplefilter("ignore")
    if lacking("cpu", "bf16"):
        print("This processor lacks bf16, so its target is not checked.")
    for model in given.models:
        with tempfile.TemporaryDirectory() as folder, torch.no_grad():
            for name, value, target in benchmark(model, Path(folder), given):
                missed += value < target
                verdict = "MISSED" if value < target else "met"
                print(f"{name}: {value:.4g}; target {target}, {verdict}", flush=True)
    if missed:
        sys.exit(f"Targets missed: {missed}.")


if __name__ == "__main__":
    main()
