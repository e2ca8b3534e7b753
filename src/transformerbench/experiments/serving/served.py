"""Which model a serving job is about, and with which options `Runner` opens it."""

from pathlib import Path
from typing import Any, NamedTuple

from transformerbench.classify.records import Decision, Exported
from transformerbench.errors import UnsupportedModelError, UserError
from transformerbench.experiments.serving.config import Load
from transformerbench.jobs.spec import Spec
from transformerbench.storage.records import read_record


class ServedModel(NamedTuple):
    folder: Path
    options: dict[str, Any]  # of `Runner`
    saved: str | None = None  # the winner's name, if this is a saved classifier
    head_seconds: float = 0  # of a row, that stay on the host beside a GPU

    @property
    def encoders(self) -> list[Path]:
        """Their folders. A blend has one for each."""
        inner = sorted(self.folder.glob("*/tokenizer_config.json")) if self.saved else []
        return [path.parent for path in inner] or [self.folder]


def served_model(spec: Spec, load: Load, weights: bool = True) -> ServedModel:
    if pin := spec.model:
        options: dict[str, Any] = {"task": load.task, "trust_remote_code": pin.remote_code}
        options["weights"] = "random" if pin.random_weights else "pretrained"
        return ServedModel(pin.fetch(weights), options | _recommended(spec))
    exported = read_record(spec.inputs["export"], Exported).result
    if not (exported.folder and exported.winner):
        raise UnsupportedModelError(f"no classifier was saved, since {exported.reason}")
    if not exported.folder.exists():
        raise UserError(f"{exported.folder} has been moved. Run with --forcerun export.")
    options = {"trust_remote_code": load.remote_code} | _recommended(spec)
    if not exported.winner.base:  # it has no engine
        options = {"device": "cpu"}
    served = ServedModel(
        exported.folder, options, exported.winner.model, exported.winner.head_seconds
    )
    if not weights and (served.encoders[1:] or exported.winner.reads_in_pieces):
        raise UnsupportedModelError(
            "GPUs are not predicted for a blend of several encoders, or for texts read in pieces"
        )
    return served


def _recommended(spec: Spec) -> dict[str, Any]:
    """The inference setting that the answer gives for this device, if the study timed any."""
    if not spec.target:
        return {}
    device, decided = spec.target.device, spec.inputs.get("decision")
    settings = Decision.model_validate_json(decided.read_bytes()).to_serve if decided else {}
    return {"device": device} | settings.get(spec.target.machine, {}).get(device, {})
