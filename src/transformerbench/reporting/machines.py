"""The runs that can be compared: each device of each machine in a folder of results.

A job that landed on other hardware than its machine's is left out.
"""

from collections.abc import Collection, Mapping
from dataclasses import dataclass
from pathlib import Path

from transformerbench.classify.finalists import name_finalists
from transformerbench.errors import UserError
from transformerbench.jobs.integrity import leave_out_invalid
from transformerbench.jobs.manifest import Entry, Manifest
from transformerbench.jobs.rows import grouped
from transformerbench.storage.files import MANIFEST, RESULTS
from transformerbench.storage.records import (
    Machine,
    Outcome,
    Record,
    Unread,
    read_record,
    read_stored,
)

Records = Mapping[str, Record[Unread]]  # by path

UNKNOWN = Machine(
    cpu="hardware unknown",
    cpu_model_number="",
    architecture="",
    logical_cores=0,
    memory_gib=0,
    gpus=[],
)


def records_of(manifest: Manifest) -> Records:
    paths = {
        entry.record.as_posix(): entry.record for entry in manifest.entries if not entry.left_out
    }
    return {name: read_record(path, Unread) for name, path in paths.items() if path.exists()}


def hardware(machine: Machine, device: str | None) -> str:
    """All that makes two nodes the same hardware. A job has its own threads and memory on each."""
    number = f" (model {machine.cpu_model_number})" if machine.cpu_model_number else ""
    gpus = machine.gpus if device == "cuda" else []
    return " with ".join([*gpus, machine.cpu + number])


def each_machine(
    manifest: Manifest, records: Records, once: Collection[str] = ()
) -> list[Manifest]:
    """The manifest, narrowed to each machine and to the hardware that most of its jobs found.

    The steps in `once` depend on no machine, and are reported with the first.
    """
    views: list[Manifest] = []
    for name, threads in manifest.named.items():
        entries = [
            entry.model_copy()
            for entry in manifest.entries
            if entry.machine == name or not (entry.machine or (views and entry.step in once))
        ]
        ran = [entry for entry in entries if entry.machine and entry.record.as_posix() in records]
        usual = [_leave_out_mismatches(same, records) for same in grouped(ran, lambda e: e.device)]
        machine = max(usual, key=lambda machine: len(machine.gpus), default=UNKNOWN)
        if others := [m.cpu for m in usual if hardware(m, "cpu") != hardware(machine, "cpu")]:
            machine = machine.model_copy(
                update={"cpu": f"{machine.cpu} (and another {others[0]} for its CPU jobs)"}
            )
        own = {"named": {name: threads}, "threads": threads, "machine": machine}
        views.append(manifest.model_copy(update=own | {"entries": entries}))
    return views or [manifest]


def _leave_out_mismatches(siblings: list[Entry], records: Records) -> Machine:
    """Returns the hardware that most of these jobs ran on, and marks the others as left out."""

    def found(entry: Entry) -> Machine:
        return records[entry.record.as_posix()].machine

    device = siblings[0].device
    most = max(grouped(siblings, lambda entry: hardware(found(entry), device)), key=len)
    usual = found(most[0])
    for entry in siblings:
        if (landed := hardware(found(entry), device)) != hardware(usual, device):
            reason = (
                f"it landed on {landed}, and not on {hardware(usual, device)} like the "
                "machine's other jobs. Narrow the machine's `resources`, and delete "
                f"{entry.record} to run it again"
            )
            entry.left_out = Outcome(status="skipped", reason=reason)
    return usual if device == "cuda" else usual.model_copy(update={"gpus": []})


@dataclass(frozen=True, eq=False)
class ComparedRun:
    """The results of one device of one machine, in one folder."""

    name: str
    folder: int  # its place among those given
    device: str
    manifest: Manifest  # narrowed to its machine and device
    environment: dict[str, str]


def compared_runs(
    views: list[Manifest], records: Records, folder: int = 0, name: str = ""
) -> list[ComparedRun]:
    """`name` is the folder's. A run's name has only what tells it from the folder's others."""
    runs = []
    for view in views:
        devices = grouped((e for e in view.entries if e.device), lambda entry: entry.device)
        for entries in devices:
            device, words = str(entries[0].device), [name]
            if len(views) > 1 or not name:
                words.append(view.machine_name)
            if len(devices) > 1:
                words.append(device)
            kept = [entry for entry in view.entries if entry.device in (None, device)]
            narrowed = view.model_copy(update={"entries": kept})
            title = ", ".join(filter(None, words))
            environment = _environment(view, entries, records)
            runs.append(ComparedRun(title, folder, device, narrowed, environment))
    return runs


def open_folder(given: Path, place: int) -> list[ComparedRun]:
    """A folder of results under any name, or the study's folder around it."""
    root = next((f for f in (given, given / RESULTS) if (f / MANIFEST.name).is_file()), None)
    if root is None:
        raise UserError(f"{given} is no folder of results: it has no {MANIFEST.name}.")
    manifest = read_stored(root / MANIFEST.name, Manifest)
    for entry in manifest.entries:
        entry.record, *entry.needs = (
            root / path.relative_to(RESULTS) for path in (entry.record, *entry.needs)
        )
    manifest = name_finalists(leave_out_invalid(manifest))
    records = records_of(manifest)
    if not (runs := compared_runs(each_machine(manifest, records), records, place, str(given))):
        raise UserError(f"The study of {given} times nothing.")
    return runs


def _environment(view: Manifest, entries: list[Entry], records: Records) -> dict[str, str]:
    paths = (entry.record.as_posix() for entry in entries if not entry.left_out)
    found = [records[path] for path in paths if path in records]
    device, days = entries[0].device, sorted(record.started[:10] for record in found)
    facts = [("device", device), ("threads", view.threads)]
    facts += [("dates", " to ".join(dict.fromkeys(days[:1] + days[-1:])))]
    for record in found:
        machine = record.machine
        facts += [("hardware", hardware(machine, device)), ("logical cores", machine.logical_cores)]
        facts += [("memory, GiB", machine.memory_gib), ("system", record.system)]
        facts += [("GPU driver", record.gpu_driver if device == "cuda" else None)]
        facts += sorted(record.spec["libraries"].items())
        facts += [(f"code of {record.spec.get('step')}", record.spec.get("code"))]
    facts += [(f"revision of {model.name}", model.revision) for model in view.models]
    return {
        same[0][0]: ", ".join(dict.fromkeys(str(value) for _, value in same))
        for same in grouped((fact for fact in facts if fact[1]), lambda fact: fact[0])
    }
