"""The `winner` job. Each of its files changes only if the jobs that read it must run."""

from importlib import import_module

from transformerbench.classify.finalists import name_finalists
from transformerbench.classify.records import Decision, WinnerJob
from transformerbench.jobs.integrity import leave_out_invalid
from transformerbench.jobs.machines import each_machine, records_of
from transformerbench.jobs.manifest import Manifest
from transformerbench.jobs.spec import Spec
from transformerbench.recommend.decision import decide, decide_serving
from transformerbench.recommend.evidence import Evidence
from transformerbench.storage.files import MANIFEST, TO_SERVE, TO_TRAIN, WINNER, write_text
from transformerbench.storage.progress import Progress
from transformerbench.storage.records import read_stored


def choose_winner(spec: Spec, progress: Progress) -> Decision:
    progress.report(0, "reading the records")
    job, manifest = WinnerJob.model_validate(spec.settings), read_stored(MANIFEST, Manifest)
    needs = next(set(entry.needs) for entry in manifest.entries if entry.record == spec.record)
    manifest.entries = [
        e for e in manifest.entries if e.record in needs and e.dataset == job.dataset
    ]
    manifest = name_finalists(leave_out_invalid(manifest))
    views = each_machine(manifest, records_of(manifest))
    modules = list(map(import_module, spec.modules))
    rows = [row for view in views for each in modules for row in each.gather(view)]
    evidence = Evidence(rows, manifest, views)
    found = decide_serving(evidence) if job.model else decide(evidence, job.always_trains)
    for ending, part in {WINNER: "winner", TO_TRAIN: "to_train", TO_SERVE: "to_serve"}.items():
        write_text(spec.record.with_suffix(ending), found.model_dump_json(include={part}))
    return found
