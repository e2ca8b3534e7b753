"""What each training engine can do. Planning and the report read this, so it imports no torch.

A job that reaches this module has their code in its key, so inference must not reach it.
"""

from typing import NamedTuple


class TrainingTraits(NamedTuple):
    code: str = "transformerbench.training.padded.TrainingEngine"  # its class
    probe_code: str = "transformerbench.training.probe.PooledEngine"  # and that for `head: probe`
    sorts: bool = False  # rows of like length share a batch
    packs: bool = False  # it computes no padding, but not every model allows that


PLAIN_TRAINING, PACKED_TRAINING = "padded", "packed"  # `auto` is the faster of these
TRAINING_TRAITS = {
    PLAIN_TRAINING: TrainingTraits(),
    "sorted": TrainingTraits(sorts=True),
    PACKED_TRAINING: TrainingTraits(
        "transformerbench.training.packed.PackedTrainingEngine",
        "transformerbench.training.probe.PackedPooledEngine",
        packs=True,
    ),
}
