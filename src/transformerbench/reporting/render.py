"""One self-contained HTML page, and the PDF made from it."""

import base64
import hashlib
import os
import re
import shlex
import sys
from collections.abc import Iterable, Sequence
from importlib import import_module
from itertools import accumulate
from logging.handlers import BufferingHandler
from pathlib import Path
from typing import Any

import yaml
from jinja2 import Environment, FileSystemLoader, StrictUndefined, pass_environment
from markupsafe import Markup

from transformerbench import wording
from transformerbench.classify.registry import METHODS
from transformerbench.data.records import PADDING_BATCH
from transformerbench.jobs.manifest import Manifest
from transformerbench.jobs.rows import grouped
from transformerbench.pipeline.summary import Aggregated, Rendered, ResultTable
from transformerbench.reporting import (
    answer_figures,
    classifier_figures,
    compare,
    datasets,
    figures,
    telemetry,
)
from transformerbench.reporting.answer import handover
from transformerbench.reporting.answer.building import ChoiceRow
from transformerbench.reporting.answer.score_words import shown_score
from transformerbench.reporting.answer.speed_words import setting
from transformerbench.reporting.sharing import without_paths
from transformerbench.reporting.tables import ReportSection
from transformerbench.storage.files import HTML, PDF, replacing, write_text
from transformerbench.tasks.kinds import TASKS

# The type of the rows of each table that belongs to no section.
SHARED_TABLES = datasets.TABLES | telemetry.TABLES | compare.TABLES | {"choices": ChoiceRow}
SHARED_TABLES |= handover.TABLES
COMMAND_WIDTH = 78
MISSING_GLYPH = re.compile(r"\.notdef glyph.*U\+([0-9A-F]+)", re.DOTALL)


@pass_environment
def _sharing(environment: Environment, rows: Iterable[Any], *columns: str) -> list[list[Any]]:
    """Unlike Jinja's `groupby`, this keeps the study's order."""
    return grouped(rows, lambda row: tuple(environment.getattr(row, name) for name in columns))


def _rows(
    sections: Sequence[ReportSection], tables: dict[str, ResultTable]
) -> dict[str, list[Any]]:
    """Each table's rows, as the type that its section declares."""
    kinds = SHARED_TABLES | {name: kind for each in sections for name, kind in each.tables.items()}
    return {name: [kinds[name](**row) for row in table.records()] for name, table in tables.items()}


def _headings(sections: str) -> list[tuple[Markup, Markup]]:
    """Each section's id and title. Users' text is escaped by now, so it cannot pass for one."""
    found = re.findall(r'<section id="([^"]+)"[^>]*>.*?<h2>(.*?)</h2>', sections, re.DOTALL)
    return [(Markup(name), Markup(title)) for name, title in found]


def _within_words(texts: Sequence[str], most: int) -> list[str]:
    """As many of the first texts as fit, and at least one."""
    totals = accumulate(len(text.split()) for text in texts)
    return list(texts[: max(1, sum(total <= most for total in totals))])


def _shell_lines(command: str) -> str:
    """Broken between its arguments, so that it still runs when it is copied from the page."""
    lines = [""]
    parts: list[str] = []  # each option with its value
    for word in shlex.split(command):
        parts += [""] * (word.startswith("-") or not parts)
        parts[-1] = f"{parts[-1]} {shlex.quote(word)}".lstrip()
    for part in parts:
        if lines[-1] and len(lines[-1]) + len(part) >= COMMAND_WIDTH:
            lines.append("   ")
        lines[-1] += f" {part}"
    return " \\\n".join(lines).lstrip()


def _reproducing(manifest: Manifest) -> dict[str, Any]:
    """The study, with the commits that its hub models had."""
    pins = {model.name: {"revision": model.revision} for model in manifest.models if model.on_hub}
    models = [model | pins.get(model["name"], {}) for model in manifest.study.get("models", [])]
    return manifest.study | ({"models": models} if models else {})


def _whole(count: int | None) -> str:
    return wording.MISSING if count is None else f"{count:,}"


def _environment(templates: Path, models: list[str]) -> Environment:
    environment = Environment(
        loader=FileSystemLoader(templates),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {
        "figure": wording.figure,
        "money": wording.money,
        "beside": wording.beside,
        "percent": wording.percent,
        "duration": wording.duration,
        "counted": wording.counted,
        "listing": wording.listing,
        "quoted": wording.quoted,
        "signed": wording.signed,
        "shortened": wording.shortened,
        "whole": _whole,
        "shown_score": shown_score,
        "setting": setting,
        "rounded": lambda value: _whole(None if value is None else round(value)),
        "sharing": _sharing,
        "headings": _headings,
        "shell_lines": _shell_lines,
        "within_words": _within_words,
    }
    environment.tests["varied"] = figures.varies
    # The page's policy lets only this script run, whatever a user's text may hold.
    script = (templates / "sorting.js").read_text("utf-8")
    digest = base64.b64encode(hashlib.sha256(script.encode()).digest()).decode()
    environment.globals |= {"script": Markup(script), "script_digest": digest}
    environment.globals |= {"figures": figures, "colours": figures.model_colours(models)}
    return environment


def render_comparison(comparison: compare.RunComparison, models: list[str], templates: Path) -> str:
    page = _environment(templates, models).get_template("comparison.html")
    return page.render(
        tables={"speedups": comparison.speedups, "environments": comparison.environments},
        findings=comparison.findings,
        warnings=comparison.warnings,
    )


def render_html(
    sections: Sequence[ReportSection],
    aggregated: Aggregated,
    templates: Path,
    fonts_lack: bool = False,
) -> str:
    aggregated = without_paths(aggregated)
    manifest = aggregated.manifest
    environment = _environment(templates, [model.name for model in manifest.models])
    environment.globals |= {
        "methods": METHODS,
        "task_of": lambda dataset: TASKS[manifest.label_kind(dataset)],
    }
    # `at` ends the ids of a machine's sections, and `on` their titles.
    views = [
        dict(view)
        | {"tables": _rows(sections, view.tables), "at": f"-{view.name}" if place else ""}
        | {"on": f", on {view.name}" if len(aggregated.views) > 1 else ""}
        for place, view in enumerate(aggregated.views)
    ]
    return environment.get_template("report.html").render(
        manifest=manifest,
        report_sections=sections,
        section_figures={s.name: import_module(s.figures) for s in sections if s.figures},
        classifier_figures=classifier_figures,
        answer_figures=answer_figures,
        headlines=aggregated.headlines,
        padding_batch=PADDING_BATCH,
        fonts_lack=fonts_lack,
        summary=aggregated.summary,
        days=aggregated.days,
        libraries=aggregated.libraries,
        tables=_rows(sections, aggregated.tables),
        views=views,
        places={view["name"]: view["at"] for view in views},
        study=yaml.safe_dump(
            _reproducing(manifest),
            sort_keys=False,
            allow_unicode=True,
            default_flow_style=None,
            width=95,
        ),
    )


def render_pdf(html: str) -> tuple[bytes, str]:
    """The PDF, and the characters that it could not draw."""
    # Importing WeasyPrint fails without Pango, and the HTML must not.
    import weasyprint
    from weasyprint import LOGGER
    from weasyprint.urls import URLFetcher

    os.environ["SOURCE_DATE_EPOCH"] = "0"  # or each embedded font would hold the time
    only_embedded = URLFetcher(allowed_protocols={"data"}, fail_on_errors=True)
    LOGGER.addHandler(log := BufferingHandler(sys.maxsize))
    try:
        pdf = bytes(weasyprint.HTML(string=html, url_fetcher=only_embedded).write_pdf())
    finally:
        LOGGER.removeHandler(log)
    # WeasyPrint draws a box for a character that no font has, and tells only its log.
    found = (MISSING_GLYPH.match(record.getMessage()) for record in log.buffer)
    return pdf, "".join(sorted({chr(int(glyph[1], 16)) for glyph in found if glyph}))


def write_reports(
    sections: Sequence[ReportSection], aggregated: Aggregated, templates: Path, as_pdf: bool
) -> Rendered:
    html = render_html(sections, aggregated, templates)
    write_text(HTML, html)
    if not as_pdf:
        return Rendered(files=[HTML])
    pdf, missing = render_pdf(html)
    if missing:
        pdf, _ = render_pdf(render_html(sections, aggregated, templates, fonts_lack=True))
    with replacing(PDF) as scratch:
        scratch.write_bytes(pdf)
    return Rendered(files=[HTML, PDF], missing_characters=missing)
