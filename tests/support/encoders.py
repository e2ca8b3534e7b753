"""BERT-style models at awkward sizes, and the encoder's C code as a program of its own."""

import ctypes
import subprocess
from pathlib import Path

import numpy as np
import torch

from tiny import WORDS, save_model
from transformerbench.checkpoints.loading import load_classifier, load_encoder
from transformerbench.checkpoints.tokenizer import Tokenizer
from transformerbench.data.tokens import SEGMENT_SHIFT
from transformerbench.engines.base import Options
from transformerbench.engines.native import cpu
from transformerbench.engines.padded import Single
from transformerbench.kernels import encoder, encoder_building
from transformerbench.kernels.encoder_weights import Geometry

# No size is a multiple of a vector, and each takes more than one group of inputs.
ODD = {"hidden_size": 135, "num_attention_heads": 5, "max_position_embeddings": 203}
ODD_WIDE = 301
# Rotation needs heads of an even size. The second layer sees 11 tokens to either side.
MODERN = {"hidden_size": 130, "local_attention": 22, "initializer_cutoff_factor": 1.0}
MODERN |= dict.fromkeys(("bos_token_id", "cls_token_id", "eos_token_id", "sep_token_id"), 0)
LENGTHS = [201, 1, 2, 7, 8, 9, 15, 16, 17, 33, 48, 49, 3, 97, 5, 130]
MOST_ERROR = {"fp32": 1e-5, "bf16": 2e-2, "int8": 6e-2}


class OddModel:
    def __init__(self, folder, family="bert", classes=0, device="cpu", **changes):
        wide = "hidden_dim" if family == "distilbert" else "intermediate_size"
        if family == "modernbert":
            changes = MODERN | changes
        save_model(folder, family, **ODD | {wide: ODD_WIDE} | changes)
        given = (folder, False, 0, "cpu")
        self.model = load_classifier(*given, classes).eval() if classes else load_encoder(*given)
        self.tokenizer, generator = Tokenizer(folder), torch.Generator().manual_seed(0)
        for weight in self.model.parameters():  # a new model's biases are 0, and its gains 1
            if weight.dim() == 1:
                weight.data = weight + 0.2 * torch.randn(len(weight), generator=generator)
        self.model.to(device)
        draw = np.random.default_rng(0)
        self.rows = [draw.integers(2, len(WORDS), length, np.int32) for length in LENGTHS]
        self.rows[3][2] = 1  # "<pad>" typed in a text, which RoBERTa's positions skip
        if self.tokenizer.segments or family == "bert":
            self.rows[8][9:] |= 1 << SEGMENT_SHIFT

    def engine(self, dtype="fp32", size=32, **options):
        cpu._made.pop(self.model, None)
        return cpu.Native(self.model, size, Options(dtype, tokenizer=self.tokenizer, **options))

    def expected(self, rows=None, **options):
        return Single(self.model, 1, Options(**options))(rows or self.rows).numpy()


def worst_error(output, expected):
    """Against the rows' usual size, since one row's logits may all be near zero."""
    usual = np.linalg.norm(expected) / len(expected) ** 0.5
    return np.linalg.norm(np.asarray(output) - expected, axis=1).max() / usual


class Program:
    """Takes the library's place, and hands each batch to replay.c.

    That lets the code run under the sanitizers, or on an emulated processor.
    """

    def __init__(self, monkeypatch, folder, compiler, dtype, emulator=()):
        self.command, self.kept = [*emulator, folder / "replay"], []
        sources = [path for path in encoder_building.sources() if path.suffix == ".c"]
        options = [f"-DBITS={encoder_building.BITS[dtype]}", "-I", sources[0].parent, "-lm"]
        main = Path(__file__).with_name("replay.c")
        subprocess.run([*compiler, main, *sources, *options, "-o", self.command[-1]], check=True)
        keep = encoder.NativeEncoder._keep

        def keeping(model, values):
            self.kept = model._kept
            return keep(model, values)

        monkeypatch.setattr(cpu, "encoder_library", lambda _: self)
        monkeypatch.setattr(encoder, "_declare", lambda _: self.geometry())
        monkeypatch.setattr(encoder.NativeEncoder, "_keep", keeping)

    def geometry(self):
        return Geometry(*np.frombuffer(self._run(b""), np.int64).tolist())

    def workspace_open(self, model, threads, longest):
        return threads, longest

    def workspace_close(self, handle):
        """Each run of the program has had its own."""

    def encoder_forward(self, model, handle, batch):
        starts = np.frombuffer(ctypes.string_at(batch.starts, 4 * batch.rows + 4), np.int32)
        tokens = int(starts[-1])
        means = batch.rows * batch.middle_layers.bit_count()
        outputs = 4 * model.width * ((batch.rows if batch.output else tokens) + means)
        layers = ctypes.addressof(model.layers.contents)
        blocks = [
            (ctypes.addressof(model), ctypes.sizeof(model)),
            (ctypes.addressof(batch), ctypes.sizeof(batch)),
            (layers, model.depth * ctypes.sizeof(model.layers.contents)),
            (batch.outputs, outputs),
            (batch.starts, starts.nbytes),
            *(
                (at, 4 * tokens)
                for at in (batch.ids, batch.positions, batch.segments, batch.pooled)
            ),
            *((tensor.data_ptr(), tensor.nbytes) for tensor in self.kept),
        ]
        # The workspace is no larger than this batch needs, so that the sanitizers see any excess.
        given = [np.array([handle[0], np.diff(starts).max(), len(blocks)], np.int64).tobytes()]
        given += [np.array(b, np.int64).tobytes() + ctypes.string_at(*b) for b in blocks]
        printed = self._run(b"".join(given))
        assert len(printed) == outputs
        ctypes.memmove(batch.outputs, printed, outputs)
        return True

    def _run(self, given):
        done = subprocess.run(self.command, input=given, capture_output=True, check=False)
        assert (done.returncode, done.stderr.decode()) == (0, "")
        return done.stdout
