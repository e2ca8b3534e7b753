"""Make the tables and the report again from the stored records, and measure nothing."""

import sys

from transformerbench.errors import UserError, printable
from transformerbench.experiments.registry import EXPERIMENTS
from transformerbench.jobs.manifest import Manifest
from transformerbench.pipeline.reruns import put_back
from transformerbench.pipeline.summary import summary_text
from transformerbench.reporting.aggregate import aggregate, report_sections, write_tables
from transformerbench.reporting.render import write_reports
from transformerbench.storage import files
from transformerbench.storage.records import read_stored
from transformerbench.system import can_write_pdf, missing_fonts, missing_pango


def main() -> None:
    if not files.MANIFEST.exists():
        raise UserError(f"There is no {files.MANIFEST} here. Go to the folder that holds results/.")
    sections = report_sections(EXPERIMENTS)
    with files.folder_lock():
        put_back()  # what a killed run has left
        aggregated = aggregate(sections, read_stored(files.MANIFEST, Manifest))
        pdf = can_write_pdf()
        write_tables(aggregated)
        rendered = write_reports(sections, aggregated, files.WORKFLOW / "report", pdf)
    if not pdf and files.PDF.exists():
        print(f"{files.PDF} is still the earlier one.")
    if not pdf or rendered.missing_characters:
        print(missing_fonts(rendered.missing_characters) if pdf else missing_pango())
    print(printable(summary_text(aggregated.summary, rendered.files)))


if __name__ == "__main__":
    try:
        main()
    except UserError as error:
        sys.exit(str(error))
