"""What a run will recompute and why, and roughly what that will take."""

from collections import Counter, defaultdict
from typing import Any

from transformerbench.errors import DamagedFileError, UserError
from transformerbench.jobs.manifest import Entry, Manifest
from transformerbench.pipeline.plan import Plan
from transformerbench.pipeline.reruns import MISSING, Rerun
from transformerbench.pipeline.steps import RECORD_BYTES, Job, download_bytes
from transformerbench.pipeline.time_left import rough
from transformerbench.storage import files
from transformerbench.storage.records import Unread, read_failure, read_record, read_stored

LONG_SECONDS = 3600
SETTING_WORDS = {"sha256": "the file's content", "reading": "how the file is read"}
UPGRADED = (
    "transformerbench was upgraded, and keys its jobs in a new way. This happens once, and the "
    "earlier results stay in results/"
)


def explain(plan: Plan, due: list[Job], reruns: dict[Job, Rerun]) -> str:
    if not due:
        return "Nothing would be recomputed."
    earlier, why = _Earlier(plan), defaultdict(list)
    for job in due:
        rerun = reruns.get(job, MISSING)
        why[job.step.name, earlier.reason(job) if rerun is MISSING else rerun.reason].append(job)
    lines = [
        f"  {len(jobs):>4} {step}, about {rough(sum(job.cost.seconds for job in jobs))}: {reason}"
        for (step, reason), jobs in why.items()
    ]
    head = f"{len(due):,} job(s) would run, and {len(plan.jobs) - len(due):,} are kept:"
    return "\n".join([head, *lines, costs(due, reruns)])


def costs(due: list[Job], reruns: dict[Job, Rerun]) -> str:
    """Of the jobs that are sure to do their work."""
    due = [job for job in due if job not in reruns or reruns[job].certain]
    seconds = Counter[str]()
    for job in due:
        on_cpu = not job.spec.target or job.spec.target.device == "cpu"
        seconds[job.spec.step if on_cpu else ""] += round(job.cost.seconds)
    downloads = download_bytes(due)
    disk = downloads + sum(RECORD_BYTES + job.cost.disk_bytes for job in due)
    text = (
        f"A first guess is {rough(seconds.total())} for one job at a time, "
        f"{_amount(downloads) + ' of' if downloads else 'no'} downloads, and "
        f"{_amount(disk)} of disk."
    )
    del seconds[""]
    if seconds.total() >= LONG_SECONDS:
        text += (
            f"\nTHIS WILL TAKE HOURS: about {rough(seconds.total())} of it is on the CPU, mostly "
            f"in {seconds.most_common(1)[0][0]}. A lower `max_rows`, a smaller grid or a GPU would "
            "shorten it. Ctrl-C stops the run, and finished jobs are kept."
        )
    return text


def _amount(size: float) -> str:
    return f"{size / 1e9:.1f} GB" if size >= 1e9 else f"{max(1, round(size / 1e6))} MB"


def earlier_manifest() -> Manifest | None:
    """The last run's. A damaged one is no loss, since this run writes its own."""
    try:
        return read_stored(files.MANIFEST, Manifest)
    except (FileNotFoundError, DamagedFileError):
        return None


class _Earlier:
    """The jobs of the last run that this one has replaced."""

    def __init__(self, plan: Plan) -> None:
        self._now = {entry.record: entry for entry in plan.manifest.entries}
        manifest = earlier_manifest()
        before = manifest.entries if manifest else []
        self._planned = {entry.record for entry in before}
        gone = [old for old in before if old.record not in self._now and old.record.exists()]
        self._by_title = {entry.title: entry for entry in gone}
        self._by_subject = {_subject(entry): entry for entry in gone}

    def reason(self, job: Job) -> str:
        spec = job.spec
        if spec.is_report:
            changed = "the results, the study or the report's code have changed"
            return changed if self._planned else "new"
        if spec.record in self._planned:
            failed = read_failure(spec.record)
            return "it failed last time" if failed else "it did not finish, or was deleted"
        entry = self._now[spec.record]
        if not (old := self._by_title.get(entry.title) or self._by_subject.get(_subject(entry))):
            return "new"
        try:
            before = read_record(old.record, Unread).spec
        except UserError:
            return "new"
        if "contents" not in before:
            return UPGRADED
        return f"changed: {', '.join(_changes(before, spec.model_dump(mode='json')))}"


def _subject(entry: Entry) -> tuple[Any, ...]:
    return entry.step, entry.dataset, entry.model, entry.trace, entry.machine, entry.fold


def _changes(old: dict[str, Any], new: dict[str, Any]) -> list[str]:
    def differing(part: str) -> list[str]:
        before, now = old.get(part) or {}, new[part] or {}
        return [key for key in now | before if before.get(key) != now.get(key) and key != "folder"]

    changes = [SETTING_WORDS.get(key, f"`{key}`") for key in differing("settings")]
    changes += ["the data" if key == "examples" else f"the {key}" for key in differing("contents")]
    if old["waits"] != new["waits"] or set(differing("inputs")) - set(new["contents"]):
        changes.append("the results that it reads")
    if differing("model"):
        changes.append("the model")
    changes += [f"the {key}" for key in differing("target")]
    for name in differing("libraries"):
        changes.append(f"{name} from {old['libraries'].get(name)} to {new['libraries'].get(name)}")
    if old["code"] != new["code"]:
        changes.append("transformerbench's code")
    return changes
