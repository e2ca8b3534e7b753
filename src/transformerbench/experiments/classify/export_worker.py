"""Running a saved folder as a user would, in a fresh process."""

from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from transformerbench.classify.assessing import assess
from transformerbench.classify.familiarity import Familiarity
from transformerbench.classify.loading import open_saved
from transformerbench.classify.method import Assessed
from transformerbench.classify.records import Precision
from transformerbench.classify.saved import SavedClassifier
from transformerbench.data.examples import Text
from transformerbench.engines.base import Options
from transformerbench.engines.checks.agreement import check_finite
from transformerbench.errors import UnsupportedModelError
from transformerbench.jobs.spec import Target
from transformerbench.measure.device import Device
from transformerbench.models.text_model import HowToRun


def run_saved(
    target: Target,
    precision: Precision | None,
    saved: SavedClassifier,
    folder: Path,
    remote_code: bool,
    familiarity: Familiarity | None,
    sets: list[list[Text]],
) -> tuple[list[Assessed], str]:
    """It also gives the dtype. Like `predict`, it takes fp32 where the precision cannot run."""
    Device(target.device, target.threads)
    how, model = HowToRun(target.device, remote_code=remote_code), None
    if precision:
        with suppress(UnsupportedModelError):
            asked = replace(how, engines=[precision.engine], options=Options(precision.dtype))
            model, how = open_saved(folder, saved, asked), asked
    model = model or open_saved(folder, saved, how)
    assessed = [assess(model, familiarity, texts) for texts in sets]
    for each in assessed:
        check_finite(each.outputs, how.options.dtype)
    return assessed, how.options.dtype
