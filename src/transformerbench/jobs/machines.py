"""A manifest's jobs by machine. One that landed on other hardware than the rest is left out."""

from collections.abc import Collection, Iterable, Mapping
from pathlib import Path

from transformerbench.jobs.manifest import Entry, Manifest
from transformerbench.jobs.rows import grouped
from transformerbench.storage.records import Machine, Outcome, Record, Unread, read_record

Records = Mapping[Path, Record[Unread]]

UNKNOWN = Machine(
    cpu="hardware unknown",
    cpu_model_number="",
    architecture="",
    logical_cores=0,
    memory_gib=0,
    gpus=[],
)


def records_of(manifest: Manifest) -> Records:
    paths = dict.fromkeys(entry.record for entry in manifest.entries if not entry.left_out)
    return {path: read_record(path, Unread) for path in paths if path.exists()}


def with_records(entries: Iterable[Entry], records: Records) -> list[Entry]:
    return [entry for entry in entries if entry.record in records and not entry.left_out]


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
        ran = [entry for entry in entries if entry.machine and entry.record in records]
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
    device = siblings[0].device
    found = {entry.record: hardware(records[entry.record].machine, device) for entry in siblings}
    first, *_ = max(grouped(siblings, lambda entry: found[entry.record]), key=len)
    usual = records[first.record].machine
    for entry in siblings:
        if (landed := found[entry.record]) != hardware(usual, device):
            reason = (
                f"it landed on {landed}, and not on {hardware(usual, device)} like the "
                "machine's other jobs. Narrow the machine's `resources`, and delete "
                f"{entry.record} to run it again"
            )
            entry.left_out = Outcome(status="skipped", reason=reason)
    return usual if device == "cuda" else usual.model_copy(update={"gpus": []})
