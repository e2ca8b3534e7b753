"""One run of a study: its plan, and what happens at its start and end."""

import os
import shutil
import signal
import subprocess
import sys
from collections.abc import Iterable, Sequence
from contextlib import suppress
from datetime import datetime
from pathlib import Path
from typing import Any

import psutil

from transformerbench.errors import StorageError, UserError, printable
from transformerbench.jobs.keys import remember_syntax
from transformerbench.measure import shared_imports
from transformerbench.measure.worker import kills_for_memory
from transformerbench.pipeline import dry_run
from transformerbench.pipeline.dispatch import (
    ENVIRONMENT,
    Dispatcher,
    JobRequests,
    Launch,
    fetch_models,
    pinned_versions,
    prepare_environment,
    request_path,
)
from transformerbench.pipeline.job import RUN_PID
from transformerbench.pipeline.monitor import ProgressMonitor
from transformerbench.pipeline.outdated import LAST_COMPLETE, mark_outdated
from transformerbench.pipeline.plan import RENDER, Experiment, Plan, all_steps, table_paths
from transformerbench.pipeline.report_jobs import add_aggregation, add_rendering
from transformerbench.pipeline.reruns import find_due, put_back, set_aside
from transformerbench.pipeline.steps import Job
from transformerbench.pipeline.summary import Rendered, Summary, summary_text
from transformerbench.storage import files
from transformerbench.storage.records import (
    Outcome,
    read_failure,
    read_record,
    read_stored,
    write_failure,
)
from transformerbench.study.lock import resolve
from transformerbench.study.schema import Study
from transformerbench.system import can_write_pdf, missing_fonts, missing_pango


class Run:
    def __init__(
        self, experiments: Sequence[Experiment], study: Study, root: Path, launch: Launch
    ) -> None:
        self.launch, self._all_tables = launch, table_paths(all_steps(experiments))
        lock = resolve(study, launch.cluster)
        pinned = pinned_versions(root) if launch.in_conda else None
        self.plan = plan = Plan(experiments, study, lock, root, pinned)
        self.aggregate = add_aggregation(plan, complete=True)
        self.render = add_rendering(plan, self.aggregate, pdf=True)
        # A finished PDF proves the point and spares the check, which takes a second.
        finished = self.render.record.exists() and files.PDF.exists()
        # A dry run needs it only to tell whether a report without a PDF would be made again.
        spared = launch.dry and not files.HTML.exists()
        self.pdf = finished or spared or can_write_pdf()
        if not self.pdf:
            del plan.jobs[self.render.record.stem]
            self.render = add_rendering(plan, self.aggregate, pdf=False)
        self.records = list(dict.fromkeys(entry.record for entry in plan.manifest.entries))
        if files.RESULTS.exists():
            with suppress(UserError), files.folder_lock():  # unless another run is under way
                put_back()  # what a killed run has left
        self.reruns = find_due(plan)
        self.dispatcher = Dispatcher(plan, launch)
        self.requests = JobRequests(
            lambda key: self.dispatcher.request(key, self.reruns), self.dispatcher.placing
        )
        self.environment = prepare_environment(root) if launch.in_conda else root / ENVIRONMENT
        self._due: list[Job] = []
        self._monitor = ProgressMonitor([])
        self._stopped = ""  # the name of the signal that did
        try:
            lock.save()
            remember_syntax()
        except StorageError:
            if not launch.dry:
                raise
        if not self.pdf:
            _say(missing_pango())

    def due_records(self, forced: Iterable[str]) -> list[str]:
        """The records to make, given the rules and files that are forced."""
        if names := set(map(os.path.normpath, forced)) - {"all"}:
            self.reruns = find_due(self.plan, names)
        return [str(job.record) for job in self.reruns]

    def jobs_making(self, outputs: Iterable[str]) -> list[Job]:
        due = set(map(Path, outputs))
        return [job for job in self.plan.jobs.values() if job.record in due]

    def explain(self, outputs: Iterable[str]) -> None:
        sys.stdout.flush()
        _say(dry_run.explain(self.plan, self.jobs_making(outputs), self.reruns))

    def start(self, outputs: Iterable[str]) -> None:
        """Take the folder, and mark whatever the jobs that make `outputs` will outdate."""
        self._folder_lock = files.folder_lock()
        self._due = self.jobs_making(outputs)
        self._kills = kills_for_memory()
        if not self._due:
            return
        self.dispatcher.check(self._due)
        files.check_writable()
        _say(f"{len(self._due):,} job(s) will run. {dry_run.costs(self._due, self.reruns)}")
        if self.launch.cluster:
            _say("Fetching what the nodes will need.")
            fetch_models(self._due)
            for key in (job.record.stem for job in self._due):
                files.write_text(request_path(key), self.requests.of(key).model_dump_json())
        else:
            os.environ[RUN_PID] = str(os.getpid())
            if sys.platform == "linux":
                shared_imports.start()
        self._watch_signals()
        with files.writing(files.MANIFEST):
            self._outdate()
            set_aside(self.reruns, self._due)
        self._replace_manifest()
        self._monitor = ProgressMonitor(self._due)
        self._monitor.start(redraws=self.launch.quiet and sys.stderr.isatty())

    def succeeded(self) -> None:
        self._monitor.stop()
        put_back()
        if self.render.record.exists():
            self._show_report(self.render)

    def failed(self) -> None:
        """Say why, and render what there is. The next run tries the failed jobs again."""
        self._monitor.stop()
        try:
            files.check_writable()
            failures = {job: reason for job in self._due if (reason := self._failure(job))}
        except StorageError as error:  # then no job could even say why it failed
            _say(str(error))
            return
        if self._stopped:
            _say(f"The run was stopped by {self._stopped}.")
            if self.aggregate in self._due and self.aggregate.record.exists():
                _say("Only the report is missing. The tables, the summary and any model are new:")
                _say(summary_text(read_stored(files.SUMMARY, Summary), []))
        elif failures and not any(job.spec.is_report for job in failures):
            aggregate = add_aggregation(self.plan, complete=False)
            jobs = (aggregate, add_rendering(self.plan, aggregate, self.pdf))
            if all(map(self._run_now, jobs)):
                self._show_report(jobs[-1])
        elif not failures and self.launch.quiet:
            _say("The run ended early. Snakemake's own log is in .snakemake/log/.")
        put_back()
        if not self.launch.cluster:  # where jobs may outlive the run
            _remove_partial_files()
        if LAST_COMPLETE.exists():
            _say(f"The last complete report and its tables are in {LAST_COMPLETE}.")
        _say("Finished jobs are kept. Run the same command again to go on from here.")
        for job, reason in failures.items():
            _say(f"FAILED {job.title}: {reason}\n  Log: {job.log}")

    def _run_now(self, job: Job) -> bool:
        return subprocess.call(self.dispatcher.command(job.spec)) == 0

    def _watch_signals(self) -> None:
        """After SIGTERM, Snakemake itself would wait for the running jobs, which may take hours."""

        def stop(number: int, frame: Any) -> None:
            self._stopped = "Ctrl-C" if number == signal.SIGINT else "SIGTERM"
            if callable(handler := snakemakes[number]):
                handler(number, frame)
            # Parents come first, so that a job hears of it before its workers die.
            for child in psutil.Process().children(recursive=True):
                with suppress(psutil.Error):
                    child.terminate()

        numbers = [signal.SIGINT] if self.launch.cluster else [signal.SIGINT, signal.SIGTERM]
        heard = (number for number in numbers if signal.getsignal(number) != signal.SIG_IGN)
        snakemakes: dict[int, Any] = {number: signal.signal(number, stop) for number in heard}

    def _outdate(self) -> None:
        _remove_partial_files()
        only_rendering = all(job.step is RENDER for job in self._due)
        outdated = files.CURRENT / RENDER.name if only_rendering else files.CURRENT
        shutil.rmtree(outdated, ignore_errors=True)
        if not only_rendering:
            mark_outdated(self._all_tables)
        if not self.pdf:  # nothing would ever replace it
            files.PDF.unlink(missing_ok=True)
        for job in self._due:
            for ending in files.LOG_ENDINGS:
                job.log.with_suffix(ending).unlink(missing_ok=True)

    def _replace_manifest(self) -> None:
        """The old one is kept if it alone leads to some results."""
        if old := dry_run.earlier_manifest():
            dropped = {entry.record for entry in old.entries} - set(self.records)
            if any(record.exists() for record in dropped):
                written = datetime.fromtimestamp(files.MANIFEST.stat().st_mtime)
                kept = files.EARLIER / f"manifest-{written:%Y-%m-%d-%H%M%S}.json"
                files.write_text(kept, files.MANIFEST.read_text("utf-8"))
        files.write_text(files.MANIFEST, self.plan.manifest.model_dump_json())

    def _show_report(self, render: Job) -> None:
        if not self.pdf:
            _say(missing_pango())
        elif missing := read_record(render.record, Rendered).result.missing_characters:
            _say(missing_fonts(missing))
        _say(summary_text(read_stored(files.SUMMARY, Summary), render.spec.outputs))

    def _failure(self, job: Job) -> str | None:
        # The shell opens the log, so it is there even if the job's Python never got going.
        started = job.log.exists() or job.log.with_suffix(".progress").exists()
        ended = read_failure(job.record) or job.record.exists()
        if started and not ended and self._stopped != "Ctrl-C":
            write_failure(job.record, Outcome(status="failed", reason=self._why_killed()))
        failure = read_failure(job.record)
        return failure.reason if failure else None

    def _why_killed(self) -> str:
        """Only the kernel's own count tells a lack of memory from a person's `kill`."""
        if self._stopped:
            return "The job was stopped by SIGTERM."
        if self.launch.cluster:
            return (
                "The job was killed, perhaps for its memory or time. Slurm's log says which, in "
                ".snakemake/slurm_logs."
            )
        if kills_for_memory() != self._kills:
            return "The job was killed because the host ran out of memory."
        return "The job crashed or was killed."


def _remove_partial_files() -> None:
    for path in list(files.RESULTS.rglob(f".*{files.PARTIAL}")):
        if path.is_dir():
            shutil.rmtree(path, ignore_errors=True)
        else:
            path.unlink(missing_ok=True)


def _say(text: str) -> None:
    print(f"\n{printable(text)}", file=sys.stderr, flush=True)
