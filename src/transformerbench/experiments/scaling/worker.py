"""What each process of a scaling job runs."""

from collections.abc import Callable, Iterable
from functools import partial

import torch
from torch import distributed
from torch.profiler import DeviceType, profile

from transformerbench.checkpoints.loading import load_classifier
from transformerbench.checkpoints.tokenizer import Tokenizer
from transformerbench.errors import UnsupportedModelError
from transformerbench.experiments.scaling.config import ScalingSettings
from transformerbench.experiments.scaling.records import ParallelConfig, RankResult
from transformerbench.measure.context import WorkerContext
from transformerbench.measure.device import Device
from transformerbench.measure.host import OtherLoad
from transformerbench.measure.tracing import profiler_activities
from transformerbench.training.padded import CLASSES
from transformerbench.training.parallel import ParallelStep

WARM_UP = 2  # steps. The first makes the optimizer's state, and the second DDP's buckets.
STEP_SPAN = "profiled_step"


def train(
    context: WorkerContext, settings: ScalingSettings, config: ParallelConfig, unused: list[str]
) -> RankResult:
    target = context.target
    device = Device(target.device, target.threads)
    if lack := device.lacks(settings.dtype):
        raise UnsupportedModelError(lack)
    device.allow_tf32(settings.dtype == "tf32")
    length = Tokenizer(context.folder, context.remote_code).limit_with(settings.length)
    assert length
    model = load_classifier(*context.weights, CLASSES, context.remote_code).eval()  # no dropout
    model.config.use_cache = False
    reached: set[str] = set()
    for name, weight in model.named_parameters():
        if config.processes == 1:
            weight.register_post_accumulate_grad_hook(lambda _, name=name: reached.add(name))
        weight.requires_grad_(config.processes == 1 or name not in unused)  # DDP would wait for it
    # From the middle of the vocabulary, where no special tokens lie.
    words, draw = model.config.vocab_size // 4, torch.Generator().manual_seed(target.seed)
    shape = settings.steps, settings.batch_size, length
    ids = torch.randint(2 * words, 3 * words, shape, generator=draw)
    labels = torch.randint(CLASSES, ids.shape[:2], generator=draw)
    step = ParallelStep(model, config.strategy, settings.dtype, settings.batch_size)
    batches = zip(ids.to(target.device), labels.to(target.device), strict=True)
    works = [partial(step, *batch) for batch in batches]
    device.forget_peak()
    load, timed = OtherLoad(), []
    for work in works:
        _barrier()
        timed.append(device.timer.once(work))
    losses, norms = torch.stack([values for values, _ in timed]).T.tolist()
    result = RankResult(
        length=length,
        losses=losses,
        gradient_norms=norms,
        seconds=[seconds for _, seconds in timed[WARM_UP:]],
        peak_mib=device.peak_mib(),
        other_cores=load.cores(),
        unused=[name for name, _ in model.named_parameters() if name not in reached],
    )
    if config.processes > 1 and not config.step_seconds:
        result.communication_share = communication_share(device, works[-1])
    return result


def _barrier() -> None:
    distributed.all_reduce(torch.zeros(1))


def communication_share(device: Device, work: Callable[[], object]) -> float | None:
    """Of the time in which a transfer is under way, be it waiting or hidden behind computing."""
    on_gpu = device.kind == "cuda"
    with profile(activities=profiler_activities(device)) as profiler:
        _barrier()
        with torch.profiler.record_function(STEP_SPAN):
            device.timer.once(work)
    events = profiler.profiler.kineto_results.events()
    whole = next(e for e in events if (e.name(), e.device_type()) == (STEP_SPAN, DeviceType.CPU))
    spans = [
        (event.start_ns(), min(event.end_ns(), whole.end_ns()))
        for event in events
        if event.start_ns() >= whole.start_ns()
        and event.name().startswith("nccl" if on_gpu else "gloo:")
        and (event.device_type() == DeviceType.CUDA) == on_gpu
    ]
    return _covered(spans) / whole.duration_ns() if spans else None


def _covered(spans: Iterable[tuple[int, int]]) -> float:
    total = reached = 0
    for start, end in sorted(spans):
        total += max(0, end - max(start, reached))
        reached = max(reached, end)
    return total
