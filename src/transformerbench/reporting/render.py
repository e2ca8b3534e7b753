"""One self-contained HTML page, and the PDF made from it."""

from collections.abc import Iterable
from operator import itemgetter
from pathlib import Path
from typing import Any

import yaml
from jinja2 import Environment, FileSystemLoader, StrictUndefined

from transformerbench.analysis import wording
from transformerbench.analysis.part import grouped
from transformerbench.reporting.figures import Figures
from transformerbench.results.summary import Aggregated


def _sharing(rows: Iterable[dict[str, Any]], *columns: str) -> list[list[dict[str, Any]]]:
    """Unlike Jinja's `groupby`, this keeps the study's order."""
    return grouped(rows, itemgetter(*columns))


def _whole(count: int | None) -> str:
    return wording.MISSING if count is None else f"{count:,}"


def render_html(aggregated: Aggregated, templates: Path) -> str:
    environment = Environment(
        loader=FileSystemLoader(templates),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {
        "figure": wording.figure,
        "percent": wording.percent,
        "duration": wording.duration,
        "counted": wording.counted,
        "whole": _whole,
        "sharing": _sharing,
    }
    manifest = aggregated.manifest
    environment.globals["figures"] = Figures([model.name for model in manifest.models])
    return environment.get_template("report.html").render(
        manifest=manifest,
        summary=aggregated.summary,
        days=aggregated.days,
        libraries=aggregated.libraries,
        tables={name: table.records() for name, table in aggregated.tables.items()},
        study=yaml.safe_dump(
            manifest.study, sort_keys=False, allow_unicode=True, default_flow_style=None, width=95
        ),
    )


def render_pdf(html: str) -> bytes:
    # Importing WeasyPrint fails without Pango, and the HTML must not.
    from weasyprint import HTML
    from weasyprint.urls import URLFetcher

    only_embedded = URLFetcher(allowed_protocols={"data"}, fail_on_errors=True)
    return bytes(HTML(string=html, url_fetcher=only_embedded).write_pdf())
