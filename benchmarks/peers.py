"""Our engines against sentence-transformers, ONNX Runtime and CTranslate2, on a CPU.

    pip install -r envs/requirements-peers.txt
    python benchmarks/peers.py short.csv:text:256 long.csv:article:32

Each table is FILE:COLUMN:ROWS. Every engine goes from texts to BERT-base's mean hidden states,
on the same threads and at its own best batch size. Exits with 1 if a target is missed.
"""

import argparse
import statistics
import sys
import tempfile
import time
from collections import deque
from collections.abc import Callable
from functools import partial
from pathlib import Path

import ctranslate2
import numpy as np
import onnx
import onnxruntime
import torch
from sentence_transformers import SentenceTransformer
from transformers import AutoModel, AutoTokenizer

from transformerbench.api import Runner
from transformerbench.data.preparing import read_examples
from transformerbench.data.reading import ReadOptions
from transformerbench.data.tokens import sampled
from transformerbench.measure.statistics import paired_speedup
from transformerbench.measure.timer import Timer
from transformerbench.models.agreement import cosines, relative_error
from transformerbench.models.matmul import FloatLinear
from transformerbench.models.padded import Pooled
from transformerbench.study.lock import resolve_threads

MODEL = "google-bert/bert-base-uncased"
WIDTH, WIDE, LAYERS, LIMIT = 768, 3072, 12, 512
SIZES = {"short": [8, 16, 32, 64], "long": [1, 2, 4]}
OURS = {"fp32": "packed", "int8": "packed int8"}
FP32_PEERS = ["sentence-transformers", "ONNX Runtime", "CTranslate2"]
# Against sentence-transformers, and against the fastest fp32 peer.
TARGETS = {"short": (1.4, 1.1), "long": (0, 0.95)}
PEAK_TARGET = 0.85
BURST_SECONDS = 0.2
SETTLE_SECONDS = 0.1  # for another library's threads to stop spinning

Embed = Callable[[list[str], int], np.ndarray]


def in_sorted_batches(run: Callable[[dict], np.ndarray]) -> Embed:
    """What a careful user writes around a library that takes token ids."""
    tokenizer = AutoTokenizer.from_pretrained(MODEL)

    def embed(texts: list[str], size: int) -> np.ndarray:
        rows = tokenizer(texts, truncation=True, max_length=LIMIT)["input_ids"]
        order = np.argsort([-len(row) for row in rows], kind="stable")
        batches = (order[start : start + size] for start in range(0, len(order), size))
        return np.concatenate([run([rows[i] for i in batch]) for batch in batches])[order.argsort()]

    return embed


def session_of(path: Path, threads: int) -> onnxruntime.InferenceSession:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    options.add_session_config_entry("session.force_spinning_stop", "1")
    return onnxruntime.InferenceSession(path, options)


def onnx_runtime(folder: Path, threads: int) -> Embed:
    example = {name: torch.ones(2, 8, dtype=torch.long) for name in ("input_ids", "attention_mask")}
    shapes = dict.fromkeys(example, dict.fromkeys((0, 1), torch.export.Dim.DYNAMIC))
    model = Pooled(AutoModel.from_pretrained(MODEL))
    torch.onnx.export(
        model, f=folder / "m.onnx", kwargs=example, dynamic_shapes=shapes, verbose=False
    )
    session = session_of(folder / "m.onnx", threads)

    def run(rows: list[list[int]]) -> np.ndarray:
        ids = np.array([row + [0] * (len(rows[0]) - len(row)) for row in rows])
        return session.run(None, {"input_ids": ids, "attention_mask": (ids > 0).astype(int)})[0]

    return in_sorted_batches(run)


def ctranslate(folder: Path, threads: int, dtype: str) -> Embed:
    if not (folder / "ct2").exists():
        ctranslate2.converters.TransformersConverter(MODEL).convert(str(folder / "ct2"))
    encoder = ctranslate2.Encoder(str(folder / "ct2"), compute_type=dtype, intra_threads=threads)

    def run(rows: list[list[int]]) -> np.ndarray:
        hidden = np.asarray(encoder.forward_batch(rows).last_hidden_state)
        return np.stack([own[: len(row)].mean(0) for own, row in zip(hidden, rows, strict=True)])

    return in_sorted_batches(run)


def ours(dtype: str, threads: int) -> Embed:
    runner = Runner(MODEL, dtype=dtype, device="cpu", threads=threads)

    def embed(texts: list[str], size: int) -> np.ndarray:
        runner._model.engine.batch_size = size
        return runner(texts)

    return embed


def load_engines(folder: Path, threads: int) -> dict[str, Embed]:
    sentences = SentenceTransformer(MODEL, device="cpu")
    return {
        "sentence-transformers": lambda texts, size: sentences.encode(texts, batch_size=size),
        "ONNX Runtime": onnx_runtime(folder, threads),
        "CTranslate2": ctranslate(folder, threads, "float32"),
        "CTranslate2 int8": ctranslate(folder, threads, "int8"),
        **{name: ours(dtype, threads) for dtype, name in OURS.items()},
    }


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


def useful_flops(texts: list[str]) -> int:
    tokenizer = AutoTokenizer.from_pretrained(MODEL)
    rows = tokenizer(texts, truncation=True, max_length=LIMIT)["input_ids"]
    token = 2 * (4 * WIDTH**2 + 2 * WIDTH * WIDE)
    return LAYERS * sum(n * token + 4 * n * n * WIDTH for n in map(len, rows))


def benchmark(
    kind: str, texts: list[str], embeds: dict[str, Embed], probes: dict, rounds: int
) -> bool:
    passes, outputs = {}, {}
    for name, embed in embeds.items():
        embed(texts[:4], 2)
        sizes = [*SIZES[kind], 256] if name in OURS.values() else SIZES[kind]
        tried = {size: Timer().once(partial(embed, texts, size)) for size in sizes}
        size = min(tried, key=lambda size: tried[size][1])
        passes[name], outputs[name] = partial(embed, texts, size), tried[size][0]
    names, times, peaks = list(passes), {name: [] for name in passes}, {}
    for turn in range(rounds):
        for name in names[turn % len(names) :] + names[: turn % len(names)]:
            times[name].append(seconds_of(passes[name]))
        for (library, tokens), work in probes.items():
            peaks[library] = max(peaks.get(library, 0), burst_flops_per_s(work, tokens))

    flops, plain = useful_flops(texts), outputs["sentence-transformers"]
    print(f"\n{kind}: {len(texts)} rows, {flops / 1e9:,.0f} useful GFLOP, {rounds} rounds")
    print("| Engine | Batch | Pass, s | Relative error | Cosine |\n|---|---|---|---|---|")
    for name, output in outputs.items():
        cells = [passes[name].args[1], f"{statistics.median(times[name]):.2f}"]
        cells += [f"{relative_error(output, plain):.1e}", f"{cosines(output, plain).mean():.4f}"]
        print("|", " | ".join(map(str, [name, *cells])), "|")
    fastest = min(FP32_PEERS, key=lambda name: statistics.median(times[name]))
    comparisons = [
        (OURS["fp32"], FP32_PEERS[0], TARGETS[kind][0]),
        (OURS["fp32"], fastest, TARGETS[kind][1]),
    ]
    met = []
    for own, peer, target in [*comparisons, (OURS["int8"], "CTranslate2 int8", 1)]:
        gain, low, high = paired_speedup(times[own], times[peer])
        met.append(gain >= target)
        print(f"{own} against {peer}: {gain:.2f} ({low:.2f} to {high:.2f}); target {target}")
    share = flops / min(times[OURS["fp32"]]) / max(peaks.values())
    typical = flops / statistics.median(times[OURS["fp32"]]) / max(peaks.values())
    print("Best GFLOP/s:", {library: round(best / 1e9) for library, best in peaks.items()})
    print(f"packed's best pass is at {share:.1%} of the peak, and its median at {typical:.1%}")
    return all(met) and share >= PEAK_TARGET


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    for kind in SIZES:
        parser.add_argument(kind, metavar="FILE:COLUMN:ROWS")
    parser.add_argument("--rounds", type=int, default=5)
    given, threads, met = parser.parse_args(), resolve_threads("auto"), []
    torch.set_num_threads(threads)
    with tempfile.TemporaryDirectory() as name, torch.no_grad():
        embeds = load_engines(Path(name), threads)
        probes = {
            (library, tokens): work
            for tokens in (256, 1024)
            for library, work in matmuls(Path(name), threads, tokens).items()
        }
        for kind in SIZES:
            path, column, rows = getattr(given, kind).rsplit(":", 2)
            texts = read_examples(Path(path), ReadOptions(text=[column]))[0].texts
            chosen = [texts[index] for index in sampled(len(texts), int(rows), 0)]
            met.append(benchmark(kind, chosen, embeds, probes, given.rounds))
    if not all(met):
        sys.exit("A target was missed.")


if __name__ == "__main__":
    main()
