"""The last report, its tables and its summary stay until new ones replace them, but are marked."""

import json
import shutil
from collections.abc import Collection
from io import BytesIO
from pathlib import Path
from typing import Any

from transformerbench.storage import files

WARNING = "OUT OF DATE: a later run has started since these results were made."
MARK = files.TABLES / "OUT_OF_DATE.txt"  # below the warning, it lists the tables that it is about
LAST_COMPLETE = files.EARLIER / "report"
BANNER = f'<p class="incomplete"><b>{WARNING}</b></p>'
STAMP_FONT = b"<< /Font << /Stamp << /Type /Font /Subtype /Type1 /BaseFont /Helvetica-Bold >> >> >>"


def mark_outdated(tables: Collection[Path]) -> None:
    """`tables` are all that a study can write. A complete report is also copied."""
    summary = files.read_mapping(files.SUMMARY)
    present = [path for path in tables if path.exists()]
    page = files.HTML.read_text("utf-8", "replace") if files.HTML.exists() else ""
    if present:
        files.write_text(MARK, "\n".join([WARNING, *(path.name for path in present), ""]))
    if page and BANNER not in page:
        files.write_text(files.HTML, page.replace("<header>", f"{BANNER}<header>", 1))
    if files.PDF.exists():
        _stamp(files.PDF)
    if summary and not summary.get("out_of_date"):
        warnings = [{"section": "method", "text": WARNING}, *summary.get("warnings", [])]
        summary |= {"out_of_date": True, "warnings": warnings}
        # A run that was stopped before its report has left new tables beside a marked report.
        if summary.get("complete") and BANNER not in page:
            _keep([files.HTML, files.PDF, MARK, *present], summary)
        files.write_text(files.SUMMARY, _as_json(summary | {"complete": False}))


def _as_json(summary: dict[str, Any]) -> str:
    return json.dumps(summary, indent=2, ensure_ascii=False) + "\n"


def clear_mark(kept: Collection[Path]) -> None:
    """Once the tables `kept` are new. The other tables that were marked are of another study."""
    if MARK.exists():
        listed = MARK.read_text("utf-8").splitlines()[1:]
        for path in set(files.TABLES.iterdir()) - set(kept):
            if path.name in listed:
                path.unlink()
        MARK.unlink()


def _keep(paths: list[Path], summary: dict[str, Any]) -> None:
    scratch = LAST_COMPLETE.with_name(f".{LAST_COMPLETE.name}{files.PARTIAL}")
    (scratch / files.TABLES.name).mkdir(parents=True, exist_ok=True)
    for path in filter(Path.exists, paths):
        shutil.copy2(path, scratch / path.relative_to(files.RESULTS))
    files.write_text(scratch / files.SUMMARY.name, _as_json(summary))
    shutil.rmtree(LAST_COMPLETE, ignore_errors=True)
    scratch.rename(LAST_COMPLETE)


def _stamp(path: Path) -> None:
    """At the top of page one. Rendering the report again would delay each run."""
    from pypdf import PageObject, PdfWriter, errors
    from pypdf.generic import ContentStream, NameObject, read_object

    try:
        pdf = PdfWriter(path)
    except errors.PyPdfError:  # nobody can read it anyway
        return
    if pdf.metadata and pdf.metadata.subject == WARNING:
        return
    size = pdf.pages[0].mediabox
    stamp = PageObject.create_blank_page(None, size.width, size.height)
    line = ContentStream(None, None)
    stamp[NameObject("/Resources")] = read_object(BytesIO(STAMP_FONT), None)
    line.set_data(
        f"0.7 0 0.1 rg BT /Stamp 12 Tf 48 {size.height - 26:.0f} Td ({WARNING}) Tj ET".encode()
    )
    stamp[NameObject("/Contents")] = line
    pdf.pages[0].merge_page(stamp)
    pdf.add_metadata({"/Subject": WARNING})
    with files.replacing(path) as scratch:
        pdf.write(scratch)
