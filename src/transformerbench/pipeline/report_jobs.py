"""The two jobs that end a run. They run on this host, and their wording is in their keys."""

from typing import Any

from transformerbench.jobs.keys import code_digest, library_versions
from transformerbench.jobs.spec import ALL_RECORDS, Spec
from transformerbench.pipeline.plan import AGGREGATE, RENDER, Plan, table_paths
from transformerbench.pipeline.steps import Job, Step
from transformerbench.storage import files
from transformerbench.system import installed_fonts


def add_aggregation(plan: Plan, complete: bool) -> Job:
    settings = {
        "manifest": files.digest(plan.manifest.model_dump_json()),
        "complete": complete,
        "catalogue": files.file_sha256(files.GPU_CATALOGUE),
    }
    jobs = [job for job in plan.jobs.values() if not job.spec.is_report]
    tables = table_paths([AGGREGATE, *(job.step for job in jobs)], len(plan.lock.sites) > 1)
    exported = (entry.dataset for entry in plan.manifest.entries if entry.publishes)
    outputs = [*tables, files.SUMMARY, *map(files.model_folder, filter(None, exported))]
    title = "tables and findings"
    return _add(plan, AGGREGATE, title, jobs, settings=settings, waits=ALL_RECORDS, outputs=outputs)


def add_rendering(plan: Plan, aggregate: Job, pdf: bool) -> Job:
    folder = plan.root / "report"
    templates = {
        path.relative_to(folder).as_posix(): files.file_sha256(path)
        for path in folder.rglob("[!.]*")
        if path.suffix in (".html", ".css", ".js")
    }
    return _add(
        plan,
        RENDER,
        "the report",
        [aggregate],
        settings={"templates": files.digest(templates), "pdf": pdf, "fonts": installed_fonts()},
        inputs={"aggregated": aggregate.record},
        outputs=[files.HTML, files.PDF] if pdf else [files.HTML],
        source=folder,
    )


def _add(plan: Plan, step: Step, title: str, after: list[Job], **given: Any) -> Job:
    code = code_digest(plan.script(step.name), with_messages=True)
    libraries = library_versions(step.libraries)
    plan.lock.libraries |= libraries
    spec = Spec(step=step.name, area=files.CURRENT, code=code, libraries=libraries, **given)
    reads = tuple((job.record, job) for job in after)
    job = Job(step, spec, spec.record, f"{step.name}: {title}", reads=reads)
    return plan.jobs.setdefault(job.record.stem, job)
