"""The libraries that peers.py compares, each set up as a careful user would.

Each goes from texts to the mean of the last hidden states.
"""

import os
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path

import ctranslate2
import numpy as np
import onnxruntime
import torch
from sentence_transformers import SentenceTransformer
from transformers import AutoModel, AutoTokenizer

from transformerbench.api import Runner
from transformerbench.engines.forward import Pooled
from transformerbench.engines.onnx import quantize

LIMIT = 512  # tokens
CALIBRATION_ROWS = 50
STREAMS = "a stream for each thread"
OUR_ENGINES = ("native", "packed")

Rows = list[list[int]]
Embed = Callable[[list[str], int], np.ndarray]  # of texts, at a batch size


@dataclass(frozen=True)
class Entrant:
    library: str
    dtype: str
    ways: dict[str, Embed]  # the benchmark takes the quickest

    @property
    def name(self) -> str:
        return f"{self.library} {self.dtype}"


def session_of(path: Path, threads: int) -> onnxruntime.InferenceSession:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    options.add_session_config_entry("session.force_spinning_stop", "1")
    return onnxruntime.InferenceSession(path, options)


def padded(rows: Rows) -> dict[str, np.ndarray]:
    ids = np.array([row + [0] * (len(rows[0]) - len(row)) for row in rows])
    return {"input_ids": ids, "attention_mask": (ids > 0).astype(int)}


EXAMPLE = {name: torch.tensor(ids) for name, ids in padded([[5] * 8, [5] * 6]).items()}


@dataclass
class Libraries:
    model: str
    folder: Path
    threads: int
    dtypes: list[str]
    calibration: list[str]  # for NNCF

    @cached_property
    def tokenizer(self) -> object:
        """The Rust tokenizer itself, which spares a peer the overhead of Transformers' wrapper."""
        tokenizer = AutoTokenizer.from_pretrained(self.model).backend_tokenizer
        tokenizer.no_padding()
        tokenizer.enable_truncation(LIMIT)
        return tokenizer

    def tokenize(self, texts: list[str]) -> Rows:
        return [each.ids for each in self.tokenizer.encode_batch_fast(texts)]

    def in_sorted_batches(self, run: Callable[[list[Rows]], list[np.ndarray]]) -> Embed:
        def embed(texts: list[str], size: int) -> np.ndarray:
            rows = self.tokenize(texts)
            order = np.argsort([-len(row) for row in rows], kind="stable")
            batches = [[rows[i] for i in order[at : at + size]] for at in range(0, len(rows), size)]
            return np.concatenate(run(batches))[order.argsort()]

        return embed

    @cached_property
    def pooled(self) -> Pooled:
        return Pooled(AutoModel.from_pretrained(self.model), ("mean",))

    def sentence_transformers(self) -> Iterator[Entrant]:
        model = SentenceTransformer(self.model, device="cpu")
        model.max_seq_length = LIMIT
        del model[2:]  # any normalisation

        def embed(texts: list[str], size: int) -> np.ndarray:
            return model.encode(texts, batch_size=size)

        yield Entrant("sentence-transformers", "fp32", {"": embed})

    @cached_property
    def onnx_graph(self) -> Path:
        shapes = dict.fromkeys(EXAMPLE, dict.fromkeys((0, 1), torch.export.Dim.DYNAMIC))
        path = self.folder / "fp32.onnx"
        torch.onnx.export(self.pooled, f=path, kwargs=EXAMPLE, dynamic_shapes=shapes, verbose=False)
        return path

    def onnx_runtime(self) -> Iterator[Entrant]:
        def run(session: onnxruntime.InferenceSession, batches: list[Rows]) -> list[np.ndarray]:
            return [session.run(None, padded(rows))[0] for rows in batches]

        graphs = {"fp32": self.onnx_graph, "int8": self.folder / "int8.onnx"}
        quantize(graphs["fp32"], graphs["int8"])
        for dtype, graph in graphs.items():
            embed = self.in_sorted_batches(partial(run, session_of(graph, self.threads)))
            yield Entrant("ONNX Runtime", dtype, {"": embed})

    def ctranslate2(self) -> Iterator[Entrant]:
        def means(encoder: ctranslate2.Encoder, rows: Rows) -> np.ndarray:
            hidden = np.asarray(encoder.forward_batch(rows).last_hidden_state)
            return np.stack([h[: len(row)].mean(0) for h, row in zip(hidden, rows, strict=True)])

        def way(kind: str, streams: int) -> Embed:
            threads = {"inter_threads": streams, "intra_threads": self.threads // streams}
            run = partial(means, ctranslate2.Encoder(folder, compute_type=kind, **threads))
            each = ThreadPoolExecutor(streams).map if streams > 1 else map
            return self.in_sorted_batches(lambda batches: list(each(run, batches)))

        folder = str(self.folder / "ctranslate2")
        ctranslate2.converters.TransformersConverter(self.model).convert(folder)
        for dtype, kind in {"fp32": "float32", "int8": "int8"}.items():
            yield Entrant(
                "CTranslate2", dtype, {"": way(kind, 1), STREAMS: way(kind, self.threads)}
            )

    def openvino(self) -> Iterator[Entrant]:
        os.environ["OPENVINO_TELEMETRY_OPTOUT"] = "1"  # or both send usage statistics
        import nncf
        import openvino

        def in_turn(request: openvino.InferRequest, batches: list[Rows]) -> list[np.ndarray]:
            return [request.infer(padded(rows), share_inputs=True)[0] for rows in batches]

        def at_once(queue: openvino.AsyncInferQueue, batches: list[Rows]) -> list[np.ndarray]:
            outputs = [np.empty(0)] * len(batches)

            def keep(request: openvino.InferRequest, index: int) -> None:
                outputs[index] = request.get_output_tensor().data.copy()

            queue.set_callback(keep)
            for index, rows in enumerate(batches):
                queue.start_async(padded(rows), index)
            queue.wait_all()
            return outputs

        # Converted from torch, it is up to 1.7 times as fast as converted from ONNX.
        shapes = {name: [-1, -1] for name in EXAMPLE}
        plain = openvino.convert_model(self.pooled, example_input=EXAMPLE, input=shapes)
        rows = self.tokenize(self.calibration[:CALIBRATION_ROWS])
        examples = nncf.Dataset([padded([row]) for row in rows])
        quantized = nncf.quantize(
            plain, examples, subset_size=len(rows), model_type=nncf.ModelType.TRANSFORMER
        )
        # Left alone, it would run "fp32" in bf16 where the processor has that.
        others = "bf16" if "bf16" in self.dtypes else "f32"
        graphs = {"fp32": (plain, "f32"), "bf16": (plain, "bf16"), "int8": (quantized, others)}
        for dtype in self.dtypes:
            graph, hint = graphs[dtype]
            settings = {"INFERENCE_PRECISION_HINT": hint, "INFERENCE_NUM_THREADS": self.threads}
            # Pinning would bind this thread to one core, and so hinder every other library.
            settings["ENABLE_CPU_PINNING"] = False
            one, several = (
                openvino.compile_model(graph, "CPU", settings | {"NUM_STREAMS": str(streams)})
                for streams in (1, self.threads)
            )
            ways = {
                "": partial(in_turn, one.create_infer_request()),
                STREAMS: partial(at_once, openvino.AsyncInferQueue(several)),
            }
            yield Entrant(
                "OpenVINO", dtype, {n: self.in_sorted_batches(w) for n, w in ways.items()}
            )

    def ours(self) -> Iterator[Entrant]:
        def embed(runner: Runner, texts: list[str], size: int) -> np.ndarray:
            runner._model.engine.batch_size = size
            return runner(texts)

        for engine in OUR_ENGINES:
            for dtype in self.dtypes:
                runner = Runner(
                    self.model, engine=engine, dtype=dtype, device="cpu", threads=self.threads
                )
                yield Entrant(engine, dtype, {"": partial(embed, runner)})


PEERS = ("sentence_transformers", "onnx_runtime", "ctranslate2", "openvino")
