"""Opening a model as a command asks, or in the nearest way that runs on this machine."""

import sys
from functools import partial
from typing import TYPE_CHECKING, Any

from transformerbench.errors import UnsupportedModelError, UserError, ended, printable

if TYPE_CHECKING:
    from transformerbench.api import Runner


def open_runner(model: str, classifies: bool, remote_code: bool, how: dict[str, Any]) -> "Runner":
    from transformerbench.api import (
        Runner,  # only now, since a wrong column need not wait for torch
    )

    task = "classification" if classifies else "embeddings"
    runner = partial(Runner, model, task=task, trust_remote_code=remote_code)
    # A report's command names what was fastest where it was made, and must run anywhere.
    on_cpu = [how | {"device": "cpu"}] if how["dtype"] == "int8" and not how["device"] else []
    ways, refusal = [how, *on_cpu, how | {"engine": "auto", "dtype": "fp32"}], None
    for way in (way for place, way in enumerate(ways) if way not in ways[:place]):
        try:
            run = runner(**way)
        except UnsupportedModelError as error:
            refusal = refusal or str(error)
            continue
        if refusal:
            instead = "on the CPU" if way in on_cpu else f"in fp32, with the engine {run.engine}"
            said = f"It runs {instead}, since {how['engine']} in {how['dtype']} cannot"
            print(printable(f"{said} run here: {ended(refusal)}"), file=sys.stderr)
        return run
    raise UserError(f"{model} cannot be run: {refusal}.")
