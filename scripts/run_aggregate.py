"""Turn the run's records into tables and findings."""

from transformerbench.errors import UserError
from transformerbench.experiments.registry import EXPERIMENTS
from transformerbench.jobs.manifest import Manifest
from transformerbench.jobs.spec import Spec
from transformerbench.pipeline.job import main
from transformerbench.pipeline.summary import Aggregated
from transformerbench.reporting.aggregate import aggregate, report_sections, write_tables
from transformerbench.storage.files import MANIFEST, digest
from transformerbench.storage.progress import Progress
from transformerbench.storage.records import read_stored


def work(spec: Spec, progress: Progress) -> Aggregated:
    manifest = read_stored(MANIFEST, Manifest) if MANIFEST.exists() else None
    if manifest is None or digest(manifest.model_dump_json()) != spec.settings["manifest"]:
        raise UserError(f"{MANIFEST} is not this study's. Run again, without --no-hooks.")
    progress.report(0, "reading the records")
    sections = report_sections(EXPERIMENTS)
    aggregated = aggregate(sections, manifest)
    write_tables(aggregated)
    left_out = {name for section in sections for name in section.files_only}
    for view in aggregated.views:
        view.tables = {name: t for name, t in view.tables.items() if name not in left_out}
    return aggregated


if __name__ == "__main__":
    main(work)
