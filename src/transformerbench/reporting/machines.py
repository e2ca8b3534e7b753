"""The runs that can be compared: each device of each machine in a folder of results."""

from dataclasses import dataclass
from pathlib import Path

from transformerbench.classify.finalists import name_finalists
from transformerbench.errors import UserError
from transformerbench.jobs.integrity import leave_out_invalid
from transformerbench.jobs.machines import Records, each_machine, hardware, records_of, with_records
from transformerbench.jobs.manifest import Entry, Manifest
from transformerbench.jobs.rows import grouped
from transformerbench.storage.files import MANIFEST, RESULTS
from transformerbench.storage.records import read_stored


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
    found = [records[entry.record] for entry in with_records(entries, records)]
    device, days = entries[0].device, sorted(record.started[:10] for record in found)
    dates = " to ".join(dict.fromkeys(days[:1] + days[-1:]))
    facts = [("device", device), ("threads", view.threads), ("dates", dates)]
    for record in found:
        facts += [
            ("hardware", hardware(record.machine, device)),
            ("logical cores", record.machine.logical_cores),
            ("memory, GiB", record.machine.memory_gib),
            ("system", record.system),
            ("GPU driver", record.gpu_driver if device == "cuda" else None),
            *sorted(record.spec["libraries"].items()),
            (f"code of {record.spec.get('step')}", record.spec.get("code")),
        ]
    facts += [(f"revision of {model.name}", model.revision) for model in view.models]
    return {
        same[0][0]: ", ".join(dict.fromkeys(str(value) for _, value in same))
        for same in grouped((fact for fact in facts if fact[1]), lambda fact: fact[0])
    }
