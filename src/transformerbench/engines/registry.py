"""Creating an inference engine by its name, and checking that it is exact for a model."""

import copy
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from pkgutil import resolve_name

import numpy as np
import torch
from transformers import PreTrainedModel

from transformerbench.checkpoints.lengths import CHECKED_TOKENS, longest_batched
from transformerbench.checkpoints.tokenizer import Tokenizer
from transformerbench.engines.base import Engine, Options
from transformerbench.engines.checks.agreement import LOGIT_TOLERANCE, ROW_TOLERANCE, Matrix
from transformerbench.engines.packed import Packed
from transformerbench.engines.padded import Single
from transformerbench.engines.traits import ENGINE_TRAITS, EngineTraits
from transformerbench.engines.variants import Variant, shared_variant
from transformerbench.errors import UnsupportedModelError, UserError, first_line, is_out_of_memory

SHORT_ROWS = (18, 9, 3)  # tokens; even and odd, since some models pool neighbouring tokens


def _factory(traits: EngineTraits) -> Callable[..., Engine]:
    usual, on_cuda = resolve_name(traits.code), resolve_name(traits.cuda_code or traits.code)

    def create(model: PreTrainedModel, size: int | None, options: Options = Options()) -> Engine:
        traits.check(model.device.type, options.dtype, options.attention)
        kind: type[Engine] = on_cuda if model.device.type == "cuda" else usual
        return kind(model, size, options)

    return create


ENGINES = {name: _factory(traits) for name, traits in ENGINE_TRAITS.items()}


def fastest_first(dtype: str, device: str) -> list[str]:
    """What `auto` tries. Only torch uses a CPU's matrix unit: Intel's AMX for bf16, or Apple's."""
    has_amx = dtype == "bf16" and torch.cpu.get_capabilities().get("amx_bf16")
    has_unit = (has_amx and torch.device(device).type == "cpu") or sys.platform == "darwin"
    ranked = {traits.auto_rank: traits for traits in ENGINE_TRAITS.values() if traits.auto_rank}
    return [each.name for _, each in sorted(ranked.items()) if not (has_unit and each.own_kernels)]


class ExactnessCheck:
    """A long row and a few short ones, with what the fp32 model's own code gives for each alone.

    Some models mix positions outside attention, ignore masks or position ids, or limit attention
    through a mask that an engine does not build. Such rows show it.
    """

    def __init__(
        self, model: PreTrainedModel, tokenizer: Tokenizer, options: Options, max_length: int | None
    ) -> None:
        limits = (CHECKED_TOKENS, tokenizer.limit_with(max_length), longest_batched(model.config))
        longest = min(filter(None, limits))
        self.kind = model.config.model_type
        self.options = replace(options, dtype="fp32", alone=False)
        long, *short = tokenizer.random_rows([longest, *(min(n, longest - 1) for n in SHORT_ROWS)])
        plain = Single(model, 1, self.options)
        with self._blaming_the_model(plain):
            self.rows, expected = [long], [plain([long])]
        for row in short:
            # A model that shortens its rows, as CANINE does, cannot take the shortest.
            with suppress(UnsupportedModelError), self._blaming_the_model(plain):
                expected.append(plain([row]))
                self.rows.append(row)
        self.expected = np.concatenate(expected)

    def check_batching(self, model: PreTrainedModel, name: str) -> None:
        """For any dtype. It is asked of the fp32 model, since rounding could hide the answer."""
        if checked_as := ENGINE_TRAITS[name].checked_as:
            stand_in = ENGINES[checked_as](model, 2, self.options)
            # A fused copy would keep the fp32 weights alive after they are converted.
            stand_in.runs = shared_variant(model, Variant(attention=self.options.attention))
            self.check(stand_in)

    def warm_up(self, engine: Engine) -> None:
        with self._blaming_the_model(engine):
            rows = self.rows[1:] or self.rows
            engine.prepare(rows)
            engine(rows)

    def check(self, engine: Engine) -> None:
        """`engine` must be in fp32."""
        engine = copy.copy(engine)
        engine.batch_size = len(self.rows)
        if isinstance(engine, Packed):
            engine.budget = sum(map(len, self.rows))
        with self._blaming_the_model(engine):
            if self._matches(engine(self.rows).numpy()):
                return
            alone = np.concatenate([engine([row]).numpy() for row in self.rows])
        reason = "this engine would not give the output of the model's own code"
        if self._matches(alone):
            reason = "a row's output would depend on the other rows of its batch"
        raise UnsupportedModelError(f"in {self.kind} models, {reason}")

    def _matches(self, output: Matrix) -> bool:
        """Against the rows' usual size, since one row's logits may all be near zero."""
        if output.shape != self.expected.shape:
            return False
        size = np.linalg.norm(self.expected) / len(self.rows) ** 0.5
        most = LOGIT_TOLERANCE if output.shape[1] == 1 else ROW_TOLERANCE
        return bool(np.linalg.norm(output - self.expected, axis=1).max() <= most * size)

    @contextmanager
    def _blaming_the_model(self, engine: Engine) -> Iterator[None]:
        """The rows are valid, so a crash means that this engine cannot run this model."""
        try:
            yield
        except (UnsupportedModelError, UserError, OSError):
            raise
        except Exception as error:
            if is_out_of_memory(error):
                raise
            raise UnsupportedModelError(
                f"{self.kind} models do not run in this engine in {engine.options.dtype} "
                f"({type(error).__name__}: {first_line(error)})"
            ) from error


def open_engine(
    names: Sequence[str],
    load: Callable[[], PreTrainedModel],
    tokenizer: Tokenizer,
    batch_size: int | None,
    options: Options,
    max_length: int | None = None,
) -> tuple[str, Engine, int]:
    """The first of these engines that is exact for the model, with its name and output width."""
    model: PreTrainedModel | None = load()
    assert model
    exactness = ExactnessCheck(model, tokenizer, options, max_length)
    for name in names:
        model = model or load()
        try:
            exactness.check_batching(model, name)
            engine, model = ENGINES[name](model, batch_size, options), None  # it converts the model
            exactness.warm_up(engine)
            if options.dtype == "fp32" and not ENGINE_TRAITS[name].stock:
                exactness.check(engine)
            return name, engine, exactness.expected.shape[1]
        except UnsupportedModelError:
            if name == names[-1]:
                raise
    raise AssertionError("no engine was named")
