"""What the manifest says of a study, apart from its jobs."""

from pathlib import Path

from transformerbench.data.fetching import public_form
from transformerbench.data.labels import positive_class
from transformerbench.data.reading import OTHER_FILES
from transformerbench.jobs.manifest import Manifest, ModelNote
from transformerbench.storage import files
from transformerbench.study.encoders import curated_encoders
from transformerbench.study.lock import Lock
from transformerbench.study.schema import Study
from transformerbench.tasks.kinds import metric_for


def describe_study(study: Study, lock: Lock, root: Path) -> Manifest:
    # A bundled sample is known by its content or, once edited, by its name.
    samples = {p.name: files.file_sha256(p) for p in (root / "datasets").glob("synthetic_*")}
    shown = study.model_dump(mode="json", exclude_defaults=True)
    for dataset in shown.get("datasets", []):
        for table in filter(None, [dataset, *map(dataset.get, OTHER_FILES)]):
            table["path"] = public_form(table["path"])
    return Manifest(
        study=shown,
        machine=lock.machine,
        threads=lock.sites[0].threads,
        named={site.name: site.threads for site in lock.sites if site.named},
        models=_model_notes(study, lock),
        unavailable=lock.unavailable,
        metrics={
            name: metric_for(study.metric, pin.labels)
            for name, pin in lock.datasets.items()
            if pin.labels.rows
        },
        label_kinds={name: pin.labels.kind for name, pin in lock.datasets.items()},
        synthetic_datasets=[
            dataset.name
            for dataset in study.datasets
            if Path(dataset.path).name in samples
            or lock.datasets[dataset.name].sha256 in samples.values()
        ],
        positives={
            dataset.name: positive_class(
                dataset.positive, lock.datasets[dataset.name].labels.classes
            )
            for dataset in study.datasets
            if dataset.positive
        },
        traces_from_here=[trace.name for trace in study.traces if trace.here],
        whole_gpu_peaks=True,
        entries=[],
    )


def _model_notes(study: Study, lock: Lock) -> list[ModelNote]:
    sources = {model.name: model.source for model in study.models}
    licences = {encoder.source: encoder.licence for encoder in curated_encoders()}
    return [
        ModelNote(
            name=name,
            source=sources.get(name) or str(pin.repository or pin.folder),
            revision=pin.revision,
            random_weights=pin.random_weights,
            remote_code=pin.remote_code,
            on_hub=pin.repository is not None,
            licence=licences.get(pin.repository or ""),
        )
        for name, pin in lock.models.items()
    ]
