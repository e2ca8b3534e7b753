"""The worker of `transformerbench fit`."""

import gc
import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
import transformers

from transformerbench.checkpoints.config import load_config
from transformerbench.errors import Message, UnsupportedModelError, UserError, ended
from transformerbench.simulator.catalogue import GpuSpec
from transformerbench.simulator.changes import changes
from transformerbench.simulator.memory import memory_on
from transformerbench.simulator.predictor import WITHOUT_LIMIT, Predictor, longest_row
from transformerbench.simulator.recorded_step import Stage
from transformerbench.simulator.records import Fit, OnGpu, Question, Range


def fit(question: Question, gpu: GpuSpec) -> Fit:
    rows, length = question.rows, question.length
    with _predictor(question) as predictor:
        found = _on_gpu(predictor, gpu, rows, length)
        _show_progress("Searching for the longest length that fits")
        longest = predictor.frontier(gpu, rows, length).longest_fit
        fitting = []
        if not found.memory.fits:
            _show_progress("Searching for changes that would make it fit")
            fitting = list(changes(predictor, gpu, rows, length))
    return Fit(
        **dict(found), longest_fit=longest, longest_searched=predictor.longest, changes=fitting
    )


def fit_on_each(question: Question, dtypes: dict[GpuSpec, str]) -> list[OnGpu]:
    """`dtypes` has each GPU, with the dtype that it is to multiply in."""
    found = []
    with _predictor(question) as predictor:
        for done, (gpu, dtype) in enumerate(dtypes.items()):
            if done % 10 == 0:
                _show_progress(f"Replaying it on GPU {done + 1} of {len(dtypes)}")
            found.append(_on_gpu(predictor.but(dtype=dtype), gpu, question.rows, question.length))
    return found


@contextmanager
def _predictor(question: Question) -> Iterator[Predictor]:
    transformers.logging.set_verbosity_error()
    warnings.simplefilter("ignore")
    gc.freeze()  # or each collection would go through all of torch's and Transformers' objects
    folder, remote_code, workload, rows, length = question
    config = load_config(folder, remote_code)
    try:
        limit, new = longest_row(config, workload), workload.new_tokens
        if limit and length > limit:
            beside: Message = f" beside {new:,} new ones" if new else ""
            raise UserError(
                f"The model takes at most {limit:,} tokens{beside}, but --length is {length:,}."
            )
        _show_progress("Tracing the step")
        yield Predictor(config, workload, limit or max(length, WITHOUT_LIMIT), remote_code, [rows])
    except UnsupportedModelError as error:
        raise UserError(f"No prediction is possible: {ended(str(error))}") from None


def _on_gpu(predictor: Predictor, gpu: GpuSpec, rows: int, length: int) -> OnGpu:
    recording, new = predictor.recordings(gpu).trace(rows, length), predictor.workload.new_tokens
    whole = np.array(predictor.seconds(gpu, recording))
    prefill = np.array(predictor.stage_seconds(gpu, recording, Stage.STEP))
    return OnGpu(
        gpu=gpu,
        workload=predictor.as_run(),
        memory=memory_on(recording, gpu),
        step_ms=_in_ms(whole),
        prefill_ms=_in_ms(prefill) if new else None,
        token_ms=_in_ms((whole - prefill) / (new - 1)) if new and new > 1 else None,
        efficiency=predictor.efficiency(gpu),
        notes=[*predictor.notes(), *_advice(predictor)],
    )


def _advice(predictor: Predictor) -> Iterator[Message]:
    """On defaults that suit a small classifier, but seldom a large model."""
    workload, kinds = predictor.workload, predictor.config.architectures or []
    if workload.head == "classification" and any("CausalLM" in kind for kind in kinds):
        yield (
            "this is for a classifier; to tune or run it as a language model, which needs more "
            "memory, add --head causal-lm"
        )
    if workload.lora_rank and workload.held_in == "fp32" and not workload.weights:
        yield "the frozen weights are in fp32; --weights bf16 halves them"
    if workload.new_tokens:
        yield (
            "this is for Transformers' generate, where a fast GPU mostly waits for the host; "
            "serving engines such as vLLM are faster"
        )


def _in_ms(seconds: np.ndarray) -> Range:
    likely, low, high = (1e3 * seconds).tolist()
    return likely, low, high


def _show_progress(doing: Message) -> None:
    print(f"{doing}...", file=sys.stderr, flush=True)
