"""The generated files, and the types and glossaries that each is made from."""

import textwrap
from collections.abc import Iterable
from pathlib import Path

from jinja2 import Environment, FileSystemLoader, StrictUndefined

from generate.editor_schema import editor_schema
from generate.glossary import Glossary
from generate.study import study_page
from generate.tables import tables_page
from transformerbench.experiments.registry import EXPERIMENTS, STUDY_SCHEMA
from transformerbench.reporting.aggregate import report_sections
from transformerbench.reporting.render import SHARED_TABLES

HERE = Path(__file__).parent
REFERENCE, ROOT = HERE.parent, HERE.parents[2]
LINE_WIDTH = 120


def generated_files(glossaries: Path = HERE) -> dict[Path, str]:
    """`glossaries` is the folder of study.yaml and tables.yaml."""
    schema = STUDY_SCHEMA.model_json_schema()
    sections = [experiment.name for experiment in EXPERIMENTS if experiment.section]
    study = study_page(schema, sections, Glossary(glossaries / "study.yaml"))
    of_sections = (each for s in report_sections(EXPERIMENTS) for each in s.tables.items())
    tables = tables_page(SHARED_TABLES | dict(of_sections), Glossary(glossaries / "tables.yaml"))
    return {
        REFERENCE / "study.md": _render("study.md.jinja", study),
        REFERENCE / "tables.md": _render("tables.md.jinja", tables),
        ROOT / "study.schema.json": editor_schema(schema, study.descriptions),
    }


def _render(template: str, page: object) -> str:
    environment = Environment(
        loader=FileSystemLoader(HERE),
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {"code": _code, "cell": _cell, "paragraph": _paragraph}
    return environment.get_template(template).render(page=page)


def _code(names: Iterable[str]) -> str:
    return ", ".join(f"`{name}`" for name in names)


def _cell(values: Iterable[str]) -> str:
    """One value for each name of a row, or just one if they all agree."""
    values = list(values)
    return values[0] if len(set(values)) == 1 else ", ".join(values)


def _paragraph(text: str) -> str:
    return textwrap.fill(" ".join(text.split()), LINE_WIDTH, break_on_hyphens=False)
