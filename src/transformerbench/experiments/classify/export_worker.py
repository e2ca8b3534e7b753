"""Running a saved folder as a user would, in a fresh process."""

from pathlib import Path

from transformerbench.classify.loading import open_saved
from transformerbench.classify.saved import SavedClassifier
from transformerbench.data.examples import Text
from transformerbench.engines.checks.agreement import check_finite
from transformerbench.jobs.spec import Target
from transformerbench.measure.device import Device
from transformerbench.models.text_model import HowToRun
from transformerbench.tasks.solvers import Array


def run_saved(
    target: Target, saved: SavedClassifier, folder: Path, remote_code: bool, sets: list[list[Text]]
) -> list[Array]:
    Device(target.device, target.threads)
    model = open_saved(folder, saved, HowToRun(target.device, remote_code=remote_code))
    outputs = list(map(model, sets))
    for each in outputs:
        check_finite(each, "fp32")
    return outputs
