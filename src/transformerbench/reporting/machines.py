"""The runs that can be compared: each device of each machine in a folder of results.

A job that landed on other hardware than its machine's is left out.
"""

from collections.abc import Collection, Mapping
from dataclasses import dataclass
from pathlib import Path

from transformerbench.errors import UserError
from transformerbench.pipeline.files import MANIFEST, RESULTS
from transformerbench.pipeline.integrity import leave_out_invalid
from transformerbench.pipeline.manifest import Entry, Manifest
from transformerbench.pipeline.records import (
    Machine,
    Outcome,
    Record,
    Unread,
    read_record,
    read_stored,
)
from transformerbench.reporting.tables import Row, grouped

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
    paths = {entry.record.as_posix(): entry.record for entry in manifest.entries}
    return {name: read_record(path, Unread) for name, path in paths.items() if path.exists()}


def chips(machine: Machine, device: str | None) -> str:
    """All that makes two nodes the same hardware. A job has its own threads and memory on each."""
    number = f" (model {machine.cpu_model_number})" if machine.cpu_model_number else ""
    return " with ".join([*machine.gpus * (device == "cuda"), machine.cpu + number])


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
        usual = [_set_aside(same, records) for same in grouped(ran, lambda entry: entry.device)]
        machine = max(usual, key=lambda machine: len(machine.gpus), default=UNKNOWN)
        if other := next((m.cpu for m in usual if chips(m, "cpu") != chips(machine, "cpu")), None):
            machine = machine.model_copy(
                update={"cpu": f"{machine.cpu} (and another {other} for its CPU jobs)"}
            )
        own = {"named": {name: threads}, "threads": threads, "machine": machine}
        views.append(manifest.model_copy(update=own | {"entries": entries}))
    return views or [manifest]


def _set_aside(siblings: list[Entry], records: Records) -> Machine:
    def found(entry: Entry) -> Machine:
        return records[entry.record.as_posix()].machine

    device = siblings[0].device
    most = max(grouped(siblings, lambda entry: chips(found(entry), device)), key=len)
    usual = found(most[0])
    for entry in siblings:
        if (landed := chips(found(entry), device)) != chips(usual, device):
            reason = (
                f"it landed on {landed}, and not on {chips(usual, device)} like the machine's "
                f"other jobs. Narrow the machine's `resources`, and delete {entry.record} to run "
                "it again"
            )
            entry.left_out = Outcome(status="skipped", reason=reason)
    return usual if device == "cuda" else usual.model_copy(update={"gpus": []})


@dataclass(frozen=True, eq=False)
class ComparedRun:
    name: str
    folder: int  # its place among those given
    device: str
    manifest: Manifest  # narrowed to its machine and device
    environment: dict[str, str]


def compared_runs(
    views: list[Manifest], records: Records, folder: int = 0, name: str = ""
) -> list[ComparedRun]:
    sides = []
    for view in views:
        devices = grouped((e for e in view.entries if e.device), lambda entry: entry.device)
        for entries in devices:
            device = str(entries[0].device)
            words = [name, (views[1:] or not name) and view.machine_name, devices[1:] and device]
            kept = [entry for entry in view.entries if entry.device in (None, device)]
            narrowed = view.model_copy(update={"entries": kept})
            title = ", ".join(word for word in words if isinstance(word, str) and word)
            sides.append(
                ComparedRun(title, folder, device, narrowed, _facts(view, entries, records))
            )
    return sides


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
    records = records_of(manifest)
    manifest = leave_out_invalid(manifest)
    if not (sides := compared_runs(each_machine(manifest, records), records, place, str(given))):
        raise UserError(f"The study of {given} times nothing.")
    return sides


def _facts(view: Manifest, entries: list[Entry], records: Records) -> dict[str, str]:
    paths = (entry.record.as_posix() for entry in entries if not entry.left_out)
    found = [records[path] for path in paths if path in records]
    device, days = entries[0].device, sorted(record.started[:10] for record in found)
    facts = [("device", device), ("threads", view.threads)]
    facts += [("dates", " to ".join(dict.fromkeys(days[:1] + days[-1:])))]
    for record in found:
        machine = record.machine
        facts += [("hardware", chips(machine, device)), ("logical cores", machine.logical_cores)]
        facts += [("memory, GiB", machine.memory_gib), ("system", record.system)]
        facts += [("GPU driver", record.gpu_driver if device == "cuda" else None)]
        facts += sorted(record.spec["libraries"].items())
        facts += [(f"code of {record.spec.get('step')}", record.spec.get("code"))]
    facts += [(f"revision of {model.name}", model.revision) for model in view.models]
    return {
        same[0][0]: ", ".join(dict.fromkeys(str(value) for _, value in same))
        for same in grouped((fact for fact in facts if fact[1]), lambda fact: fact[0])
    }


def environment_rows(sides: list[ComparedRun]) -> list[Row]:
    properties = dict.fromkeys(name for side in sides for name in side.environment)
    return [
        {"property": name, "side": side.name, "value": side.environment.get(name)}
        | {"differs": len({each.environment.get(name) for each in sides}) > 1}
        for name in properties
        for side in sides
    ]
