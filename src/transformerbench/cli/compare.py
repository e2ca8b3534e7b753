"""`transformerbench compare`: one report over several folders of results."""

import json
import sys
from pathlib import Path

from transformerbench.cli.terminal import show_fact, show_table
from transformerbench.errors import UserError, printable
from transformerbench.experiments.registry import EXPERIMENTS
from transformerbench.pipeline.files import WORKFLOW, replacing, write_text
from transformerbench.pipeline.system import can_write_pdf, missing_pango
from transformerbench.reporting.aggregate import as_table, report_sections, write_csv
from transformerbench.reporting.compare import analyse, regressions
from transformerbench.reporting.machines import open_folder
from transformerbench.reporting.render import render_comparison, render_pdf
from transformerbench.reporting.tables import ENDINGS, Row, grouped
from transformerbench.reporting.wording import duration, figure

SLOWER = 3  # the exit status; 1 and 2 are errors


def compare(folders: list[Path], output: Path, as_json: bool, fail_if_slower: bool) -> None:
    if len({folder.resolve() for folder in folders}) < len(folders):
        raise UserError("A folder is named twice.")
    sides = [side for place, folder in enumerate(folders) for side in open_folder(folder, place)]
    if not sides[1:]:
        raise UserError(f"{folders[0]} holds one device of one machine. Name a second folder.")
    part = analyse(report_sections(EXPERIMENTS), sides)
    tables = {name: as_table(table) for name, table in part.tables.items()}
    rows = {name: table.records() for name, table in tables.items()}
    if not rows["speedups"]:
        raise UserError(" ".join(["There is nothing to compare.", *part.warnings]))

    for name, table in tables.items():
        write_csv(output / f"{name}.csv", table)
    models = list(dict.fromkeys(model.name for side in sides for model in side.manifest.models))
    html = render_comparison(rows, part.findings, part.warnings, models, WORKFLOW / "report")
    write_text(report := output / "comparison.html", html)
    report.with_suffix(".pdf").unlink(missing_ok=True)
    if can_write_pdf():
        with replacing(report := report.with_suffix(".pdf")) as scratch:
            scratch.write_bytes(render_pdf(html)[0])
    else:
        print(missing_pango(), file=sys.stderr)

    slower = regressions(rows["speedups"])
    if as_json:
        said = {"findings": part.findings, "warnings": part.warnings, "regressions": slower}
        print(json.dumps(said | rows | {"report": str(report)}, indent=2))
    else:
        _show(rows)
        print()
        for title, texts in (("Finding", part.findings), ("Warning", part.warnings)):
            for text in texts:
                show_fact(title, text)
        show_fact("Report", str(report))
    if fail_if_slower:
        _judge(slower, rows["speedups"], [side.name for side in sides if side.folder])


def _judge(slower: list[str], speedups: list[Row], later: list[str]) -> None:
    if slower:
        print(printable("\n  ".join(["Significantly slower:", *slower])), file=sys.stderr)
        sys.exit(SLOWER)
    tested = {row["side"] for row in speedups if row["p_adjusted"] is not None}
    if untested := [name for name in later if name not in tested] or ([] if tested else ["it"]):
        raise UserError(
            f"Whether {untested[0]} became slower cannot be told: none of its measurements has a "
            "match with an interval."
        )


def _show(rows: dict[str, list[Row]]) -> None:
    for same in grouped(rows["speedups"], lambda row: row["side"]):
        header = [f"{same[0]['side']} against {same[0]['baseline']}", "Before", "Now", "Speed"]
        show_table([*header, "95% interval", "Verdict"], list(map(_line, same)))
    print()
    for same in grouped((r for r in rows["environments"] if r["differs"]), lambda r: r["property"]):
        values = " | ".join(row["value"] or "none" for row in same)
        show_fact("Differs", f"{same[0]['property']}: {values}")


def _line(row: Row) -> list[str]:
    what = " on ".join(filter(None, [row["model"], row["dataset"]]))
    ends = row["speedup_low"] and f"{figure(row['speedup_low'])} to {figure(row['speedup_high'])}"
    return [
        f"{row['quantity']}: {row['setting']}; {what}",
        duration(row["baseline_seconds"]),
        duration(row["seconds"]),
        figure(row["speedup"]),
        ends or "",
        (row["verdict"] or ENDINGS[row["status"]]).replace("not enough evidence", "unclear"),
    ]
