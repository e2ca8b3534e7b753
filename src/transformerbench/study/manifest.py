"""What the reading side is told about a study."""

from pathlib import Path

from transformerbench.data.fetching import public_form
from transformerbench.data.labels import positive_class
from transformerbench.results import files
from transformerbench.results.manifest import Entry, EpochPlan, Manifest, ModelNote
from transformerbench.study.lock import Lock
from transformerbench.study.schema import Study
from transformerbench.study.sections.inference import InferenceSection


def describe_study(study: Study, lock: Lock, root: Path, entries: list[Entry]) -> Manifest:
    # A bundled sample is known by its content or, once edited, by its name.
    samples = {p.name: files.file_sha256(p) for p in (root / "datasets").glob("synthetic_*")}
    shown = study.model_dump(mode="json", exclude_defaults=True)
    for dataset in shown.get("datasets", []):
        dataset["path"] = public_form(dataset["path"])
    return Manifest(
        study=shown,
        machine=lock.machine,
        threads=lock.sites[0].threads,
        named={site.name: site.threads for site in lock.sites if site.named},
        models=[
            ModelNote(
                name=model.name,
                source=model.source,
                revision=lock.models[model.name].revision,
                random_weights=lock.models[model.name].random_weights,
                remote_code=model.trust_remote_code,
                on_hub=lock.models[model.name].repository is not None,
            )
            for model in study.models
        ],
        synthetic_datasets=[
            dataset.name
            for dataset in study.datasets
            if Path(dataset.path).name in samples
            or lock.datasets[dataset.name].sha256 in samples.values()
        ],
        positives={
            dataset.name: positive_class(dataset.positive, lock.datasets[dataset.name].classes)
            for dataset in study.datasets
            if dataset.positive
        },
        traces_from_here=[trace.name for trace in study.traces if trace.here],
        min_agreement=(study.inference or InferenceSection()).min_agreement,
        epochs=_epochs(study),
        whole_gpu_peaks=True,
        entries=entries,
    )


def _epochs(study: Study) -> EpochPlan | None:
    if not (section := study.frontier):
        return None
    return EpochPlan(
        datasets=[dataset.name for dataset in study.datasets_of(section)],
        engines=list(section.engines),
        batch_sizes=section.epoch_batch_sizes or section.batch_sizes,
        length=section.epoch_length,
        seed=study.seed,
        prices={
            gpu.card().name: gpu.price_per_hour
            for gpu in section.gpus
            if gpu.price_per_hour is not None
        },
    )
