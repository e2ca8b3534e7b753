"""The worker of `transformerbench fit`."""

import gc
import sys
import warnings
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import transformers

from transformerbench.checkpoints.config import load_config
from transformerbench.errors import Message, UnsupportedModelError, UserError, ended
from transformerbench.simulator.catalogue import GpuSpec
from transformerbench.simulator.changes import changes
from transformerbench.simulator.memory import memory_on
from transformerbench.simulator.predictor import WITHOUT_LIMIT, Predictor, longest_row
from transformerbench.simulator.recorded_step import Stage
from transformerbench.simulator.records import Fit, Workload


def fit(
    folder: Path,
    remote_code: bool,
    workload: Workload,
    rows: int,
    length: int,
    dtypes: dict[GpuSpec, str],
) -> list[Fit]:
    """`dtypes` has each GPU, with the dtype that it is to multiply in.

    Where there is only one, the longest length and the changes that would fit are searched for too.
    """
    transformers.logging.set_verbosity_error()
    warnings.simplefilter("ignore")
    gc.freeze()  # or each collection would go through all of torch's and Transformers' objects
    config, found = load_config(folder, remote_code), []
    try:
        limit, new = longest_row(config, workload), workload.new_tokens
        if limit and length > limit:
            beside: Message = f" beside {new:,} new ones" if new else ""
            raise UserError(
                f"The model takes at most {limit:,} tokens{beside}, but --length is {length:,}."
            )
        _show_progress("Tracing the step")
        longest = limit or max(length, WITHOUT_LIMIT)
        predictor = Predictor(config, workload, longest, remote_code, [rows])
        for done, (gpu, dtype) in enumerate(dtypes.items()):
            if len(dtypes) > 1 and done % 10 == 0:
                _show_progress(f"Replaying it on GPU {done + 1} of {len(dtypes)}")
            found.append(answer := _on_gpu(predictor.but(dtype=dtype), gpu, rows, length))
            if len(dtypes) == 1:
                _show_progress("Searching for the longest length that fits")
                answer.longest_fit = predictor.frontier(gpu, rows, length).longest_fit
                if not answer.memory.fits:
                    _show_progress("Searching for changes that would make it fit")
                    answer.changes += changes(predictor, gpu, rows, length)
    except UnsupportedModelError as error:
        raise UserError(f"No prediction is possible: {ended(str(error))}") from None
    return found


def _on_gpu(predictor: Predictor, gpu: GpuSpec, rows: int, length: int) -> Fit:
    recording, new = predictor.recordings(gpu).trace(rows, length), predictor.workload.new_tokens
    whole = predictor.seconds(gpu, recording)
    prefill = predictor.stage_seconds(gpu, recording, Stage.STEP)
    return Fit(
        gpu=gpu,
        workload=predictor.as_run(),
        memory=memory_on(recording, gpu),
        step=whole,
        prefill=prefill if new else None,
        token=tuple(np.subtract(whole, prefill) / (new - 1)) if new and new > 1 else None,
        efficiency=predictor.efficiency(gpu),
        notes=[*predictor.notes(), *_advice(predictor)],
        longest_searched=predictor.longest,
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


def _show_progress(doing: Message) -> None:
    print(f"{doing}...", file=sys.stderr, flush=True)
