"""Keeps Snakemake's own output off the terminal, for `transformerbench run`.

Snakemake finds this package by its name. Its log file still gets everything.
"""

import logging
import sys

from snakemake.common import NOTHING_TO_BE_DONE_MSG
from snakemake_interface_logger_plugins.base import LogHandlerBase
from snakemake_interface_logger_plugins.common import LogEvent

# A run says by itself which job failed and why. Snakemake would add each one's whole command.
ABOUT_A_FAILED_JOB = (
    "CalledProcessError",
    "At least one job did not complete successfully",
    "Exiting because a job execution failed",
)


class LogHandler(LogHandlerBase):
    """Passes on warnings, the errors that no job explains, and that there is nothing to do."""

    writes_to_stream = True
    writes_to_file = False
    has_filter = False
    has_formatter = False
    needs_rulegraph = False

    def emit(self, record: logging.LogRecord) -> None:
        if record.msg == NOTHING_TO_BE_DONE_MSG and not self.common_settings.dryrun:
            print("No job needs to run. What is in results/ is up to date.", file=sys.stderr)
        if record.levelno < logging.WARNING or getattr(record, "event", None) == LogEvent.JOB_ERROR:
            return
        text = self.format(record)
        if not any(words in text for words in ABOUT_A_FAILED_JOB):
            print(text, file=sys.stderr, flush=True)
