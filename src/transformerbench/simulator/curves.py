"""A step's cost at a range of lengths, from which that of any batch of real rows follows."""

from collections.abc import Iterable

from transformerbench.simulator.catalogue import GpuSpec
from transformerbench.simulator.predictor import Predictor
from transformerbench.simulator.records import Curve

# From one timed length to the next. Between them, a straight line is within 1% of a parabola.
FINE, COARSE = 2**0.25, 2


def curve_lengths(predictor: Predictor, gpus: Iterable[GpuSpec]) -> list[int]:
    """Fewer, if each needs a trace of its own."""
    ratio = FINE if all(predictor.recordings(gpu).interpolates(2) for gpu in gpus) else COARSE
    lengths, length = {predictor.longest}, float(predictor.longest)
    while length > 2:
        length /= ratio
        lengths.add(round(length))
    return sorted(lengths)


def curve_of(predictor: Predictor, gpu: GpuSpec, rows: int, lengths: list[int]) -> Curve:
    recordings = [predictor.recordings(gpu).at(rows, length) for length in lengths]
    return Curve(
        batch_size=rows,
        flops=list(map(predictor.flops, recordings)),
        seconds=[predictor.seconds(gpu, recording) for recording in recordings],
    )
