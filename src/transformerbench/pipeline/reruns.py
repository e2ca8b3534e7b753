"""Which jobs must run, and why, if they have a record already."""

import shutil
from collections.abc import Collection
from pathlib import Path
from typing import NamedTuple

from transformerbench.errors import DamagedFileError
from transformerbench.jobs.integrity import PREVIOUS, Checksums, written_files
from transformerbench.pipeline.plan import PREPARE, PREPARE_OTHER, Plan
from transformerbench.pipeline.steps import Job
from transformerbench.storage import files

# Examples and tokens are remade when a job needs them, and a user may move a saved model away,
# or delete the folds' outputs.
MAY_BE_MISSING = (files.EXAMPLES, files.TOKENS, files.MODEL, files.OUTPUTS)
REPLACED = ".replaced"  # a record whose job is running again


class Rerun(NamedTuple):
    reason: str
    # If not, the job first compares what it would read, and keeps its record if that is the same.
    certain: bool = True
    damaged: tuple[Path, ...] = ()
    same_output: bool = False  # nothing about the job itself has changed


FORCED = Rerun("it is forced", same_output=True)
MISSING = Rerun("it has no record", same_output=True)
NEEDED = Rerun("a file that it wrote is gone, and another job needs it")
RECORD_REMADE = Rerun("a result that it reads is made again")
INPUT_CHANGED = Rerun("a file that it read has changed since")
IF_DATA_CHANGES = Rerun(
    "only if the examples, the tokens or the winner come out different", certain=False
)
IF_DOWNLOADED = Rerun("only if a model whose download failed can be had now", certain=False)


def find_due(
    plan: Plan, forced: Collection[str] = (), lost: Collection[Job] = ()
) -> dict[Job, Rerun]:
    """`forced` names steps and records. `lost` are jobs whose outputs must be made again."""
    checksums = Checksums()
    due: dict[Job, Rerun] = {}
    for job in plan.jobs.values():
        if job.step.name in forced or str(job.record) in forced:
            due[job] = FORCED
        elif not job.record.exists():
            due[job] = MISSING
        elif job in lost:
            due[job] = NEEDED
        else:
            found = filter(None, [_check_inputs(job, due, checksums), _check_files(job, checksums)])
            if rerun := max(found, key=lambda each: (each.certain, each.damaged), default=None):
                due[job] = rerun
    for job in reversed(plan.jobs.values()):
        if job in due:
            for path, writer in job.reads:
                if writer not in due and not path.exists():
                    due[writer] = NEEDED
    read = {writer for job in due if job.step.reads_outputs for _, writer in job.reads}
    gone = [job for job in read - due.keys() if _lacks_outputs(job, checksums)]
    checksums.save()
    return find_due(plan, forced, [*lost, *gone]) if gone else due


def _lacks_outputs(job: Job, checksums: Checksums) -> bool:
    written = written_files(job.record, checksums.of_record(job.record))
    return any(path.parent.name.endswith(files.OUTPUTS) and not path.exists() for path in written)


def _check_files(job: Job, checksums: Checksums) -> Rerun | None:
    try:
        stored = checksums.of_record(job.record)
    except DamagedFileError:
        return Rerun("its record is damaged", damaged=(job.record,), same_output=True)
    if damaged := checksums.damaged(job.record):
        return Rerun(f"{damaged[0]} is damaged", damaged=tuple(damaged), same_output=True)
    for path in written_files(job.record, stored):
        spared = _beside(job, path).name.endswith(MAY_BE_MISSING) and not job.step.publishes
        if not (path.exists() or spared):
            return Rerun(f"{path} is gone")
    if stored.provisional:
        return Rerun(stored.provisional)
    return IF_DOWNLOADED if stored.unfetched else None


def _check_inputs(job: Job, due: dict[Job, Rerun], checksums: Checksums) -> Rerun | None:
    if not job.reads:
        return None
    try:
        read = checksums.of_record(job.record).reads
    except DamagedFileError:
        return None
    found, known = None, set(read.values())
    for path, writer in job.reads:
        coming, is_record = due.get(writer), path == writer.record
        if not coming:
            stored = checksums.of_record(writer.record)
            if (stored.sha256 if is_record else stored.writes.get(path.name)) not in known:
                return INPUT_CHANGED
        elif is_record:
            if coming.certain or job.spec.is_report:
                return RECORD_REMADE
            found = IF_DATA_CHANGES
        # Planning has read the table, so this job's key already holds what `prepare` will write.
        elif writer.step not in (PREPARE, *PREPARE_OTHER.values()) and not (
            path.as_posix() in read and _repeats(writer, due)
        ):
            found = IF_DATA_CHANGES
    return found


def _repeats(job: Job, due: dict[Job, Rerun]) -> bool:
    """Whether a job that is due will write what it wrote before."""
    earlier = (writer for _, writer in job.reads if writer.step is not PREPARE)
    return due[job].same_output and not any(writer in due for writer in earlier)


def set_aside(reruns: dict[Job, Rerun], due: Collection[Job]) -> None:
    """Before the jobs run. A damaged file is kept too, since a user may have edited it."""
    for job in due:
        if (rerun := reruns.get(job, MISSING)) is MISSING or job.spec.is_report:
            continue
        if not rerun.certain:
            job.record.replace(job.record.with_suffix(PREVIOUS))
            continue
        if rerun is FORCED:
            job.record.with_suffix(PREVIOUS).unlink(missing_ok=True)
        if rerun.damaged:
            job.record.replace(job.record.with_name(f"{job.record.name}.damaged"))
        elif job.record.exists():  # Snakemake would delete it before its job has made a new one
            job.record.replace(job.record.with_suffix(REPLACED))
        for path in {_beside(job, path) for path in rerun.damaged} - {job.record}:
            kept = path.with_name(f"{path.name}.damaged")
            shutil.rmtree(kept, ignore_errors=True)
            path.replace(kept)


def put_back() -> None:
    """Restore the records that were set aside for jobs that did not finish, and drop the others."""
    for ending in (REPLACED, PREVIOUS):
        for kept in (*files.DATA.glob(f"*/*{ending}"), *files.RUNS.glob(f"*/*/*{ending}")):
            if (record := kept.with_suffix(".json")).exists():
                kept.unlink()
            else:
                kept.replace(record)


def _beside(job: Job, path: Path) -> Path:
    """The file or folder beside the job's record that is, or holds, `path`."""
    return next((each for each in path.parents if each.parent == job.record.parent), path)
