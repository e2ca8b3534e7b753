"""Keeping results/models/ in step with the report: a copy of each dataset's winner."""

import filecmp
import shutil
from datetime import datetime
from pathlib import Path

from transformerbench.pipeline.summary import Aggregated, Statement, Summary
from transformerbench.storage import files


def publish_models(aggregated: Aggregated) -> None:
    """A model that is no longer the answer is taken away, so that nobody deploys it by mistake."""
    summary = aggregated.summary
    saved = {answer.dataset for answer in summary.answers if answer.saved_model}
    for entry in aggregated.manifest.entries:
        if not (entry.publishes and entry.dataset):
            continue
        if entry.left_out or not entry.record.exists():  # a job failed, so nothing is decided
            continue
        source, folder = entry.record.with_suffix(files.MODEL), files.model_folder(entry.dataset)
        wanted = entry.dataset in saved
        if wanted and (_holds(folder, source) or not source.exists()):
            continue
        with files.writing(folder):
            scratch = folder.with_name(f".{folder.name}{files.PARTIAL}")
            shutil.rmtree(scratch, ignore_errors=True)
            if wanted:
                shutil.copytree(source, scratch)
            if folder.exists():
                _retire(folder, entry.dataset, summary)
            if wanted:
                scratch.rename(folder)


def _retire(folder: Path, dataset: str, summary: Summary) -> None:
    kept = files.EARLIER / f"{folder.name}-{datetime.now():%Y-%m-%d-%H%M%S-%f}"
    kept.parent.mkdir(exist_ok=True)
    folder.rename(kept)
    for answer in (answer for answer in summary.answers if answer.dataset == dataset):
        answer.earlier_model = kept.as_posix()
    text = f"{dataset}: The earlier winner was moved from {folder} to {kept}."
    summary.warnings.append(Statement(section="classifier", text=text))


def _holds(folder: Path, other: Path) -> bool:
    """Whether `folder` has every file of `other`, with the same content."""
    names = [path.relative_to(other) for path in other.rglob("*") if path.is_file()]
    return bool(names) and all(
        (folder / name).is_file() and filecmp.cmp(folder / name, other / name, shallow=False)
        for name in names
    )
