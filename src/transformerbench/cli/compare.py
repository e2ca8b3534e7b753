"""`transformerbench compare`: one report over several folders of results."""

import json
import sys
from pathlib import Path

from transformerbench.cli.terminal import show_fact, show_table
from transformerbench.errors import StorageError, UserError, printable
from transformerbench.experiments.registry import EXPERIMENTS
from transformerbench.jobs.rows import grouped
from transformerbench.reporting.aggregate import as_table, report_sections, write_csv
from transformerbench.reporting.compare import INCONCLUSIVE, RunComparison, SpeedupRow, compare_runs
from transformerbench.reporting.machines import open_folder
from transformerbench.reporting.render import render_comparison, render_pdf
from transformerbench.reporting.sharing import path_hider, rewritten, short_names
from transformerbench.reporting.tables import ENDINGS
from transformerbench.storage.files import WORKFLOW, replacing, write_text
from transformerbench.system import can_write_pdf, missing_pango
from transformerbench.wording import counted, duration, figure

SLOWER = 3  # the exit status; 1 and 2 are errors


def compare(folders: list[Path], output: Path, as_json: bool, fail_if_slower: bool) -> None:
    if len({folder.resolve() for folder in folders}) < len(folders):
        raise UserError("A folder is named twice.")
    runs = [run for place, folder in enumerate(folders) for run in open_folder(folder, place)]
    if len(runs) < 2:
        raise UserError(f"{folders[0]} holds one device of one machine. Name a second folder.")
    comparison = compare_runs(report_sections(EXPERIMENTS), runs)
    if not comparison.speedups:
        said = ["There are no timings to compare.", *comparison.warnings]
        said.append("To compare saved models, use `transformerbench evaluate FILE MODEL...`.")
        raise UserError(" ".join(said))

    tables = {name: as_table(table) for name, table in comparison.as_section().tables.items()}
    models = list(dict.fromkeys(model.name for run in runs for model in run.manifest.models))
    hide = path_hider(short_names(folders))
    html = render_comparison(
        rewritten(comparison, hide), rewritten(models, hide), WORKFLOW / "report"
    )
    report, pdf = output / "comparison.html", output / "comparison.pdf"
    try:
        for name, table in tables.items():
            write_csv(output / f"{name}.csv", table)
        write_text(report, html)
        pdf.unlink(missing_ok=True)  # an earlier one must not pass for this comparison
        if can_write_pdf():
            with replacing(pdf) as scratch:
                scratch.write_bytes(render_pdf(html)[0])
            report = pdf
        else:
            print(missing_pango(), file=sys.stderr)
    except (StorageError, OSError) as error:
        cause = error if isinstance(error, OSError) else error.__cause__
        problem = cause.strerror if isinstance(cause, OSError) else None
        raise UserError(
            f"Cannot write the comparison to {output}: {problem or cause}. Name another folder "
            "with --output."
        ) from error

    if as_json:
        sentences = {
            "findings": comparison.findings,
            "warnings": comparison.warnings,
            "regressions": comparison.regressions(),
        }
        rows = {name: table.records() for name, table in tables.items()}
        print(json.dumps({**sentences, **rows, "report": str(report)}, indent=2))
    else:
        _show(comparison)
        show_fact("Report", str(report))
    if fail_if_slower:
        _fail_if_slower(comparison, [run.name for run in runs if run.folder])


def _fail_if_slower(comparison: RunComparison, later: list[str]) -> None:
    """`later` are the runs outside the first folder. Lack of evidence must not pass either."""
    if slower := comparison.regressions():
        print(printable("\n  ".join(["Significantly slower:", *slower])), file=sys.stderr)
        sys.exit(SLOWER)
    tested = {row.side for row in comparison.speedups if row.p_adjusted is not None}
    untested = [name for name in later if name not in tested]
    if untested or not tested:
        raise UserError(
            f"Whether {untested[0] if untested else 'it'} became slower cannot be told: none of "
            "its measurements has a match with an interval."
        )
    unclear = [row for row in comparison.speedups if row.verdict == INCONCLUSIVE]
    if slower_ones := [row for row in unclear if (row.speedup or 1) < 1]:
        print(
            f"The check is inconclusive: {counted(len(slower_ones), 'measurement')} took longer, "
            "but the machine itself was slower or busy. Measure again on an idle machine.",
            file=sys.stderr,
        )


def _show(comparison: RunComparison) -> None:
    for rows in grouped(comparison.speedups, lambda row: row.side):
        header = [f"{rows[0].side} against {rows[0].baseline}", "Before", "Now", "Speed"]
        show_table([*header, "95% interval", "Verdict"], list(map(_cells, rows)))
    print()
    differing = (row for row in comparison.environments if row.differs)
    for same in grouped(differing, lambda row: row.property):
        values = " | ".join(row.value or "none" for row in same)
        show_fact("Differs", f"{same[0].property}: {values}")
    print()
    show_fact("Finding", *comparison.findings)
    show_fact("Warning", *comparison.warnings)


def _cells(row: SpeedupRow) -> list[str]:
    what = " on ".join(filter(None, [row.model, row.dataset]))
    return [
        "; ".join(filter(None, [row.title(), what])),
        duration(row.baseline_seconds),
        duration(row.seconds),
        figure(row.speedup),
        f"{figure(row.speedup_low)} to {figure(row.speedup_high)}" if row.speedup_low else "",
        (row.verdict or ENDINGS[row.status]).replace("not enough evidence", "unclear"),
    ]
