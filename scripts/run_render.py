"""Write the report from the tables and findings."""

from transformerbench.experiments.job import main
from transformerbench.reporting.render import render_html, render_pdf
from transformerbench.results.files import HTML, PDF, replacing, write_text
from transformerbench.results.progress import Progress
from transformerbench.results.record import read_record
from transformerbench.results.summary import Aggregated, Rendered
from transformerbench.study.spec import Spec


def work(spec: Spec, progress: Progress) -> Rendered:
    assert spec.source
    progress.report(0, "drawing the report")
    aggregated = read_record(spec.inputs["aggregated"], Aggregated).result
    html = render_html(aggregated, spec.source)
    write_text(HTML, html)
    if not spec.settings["pdf"]:
        return Rendered(files=[HTML])
    pdf, missing = render_pdf(html)
    if missing:
        pdf, _ = render_pdf(render_html(aggregated, spec.source, fonts_lack=True))
    with replacing(PDF) as scratch:
        scratch.write_bytes(pdf)
    return Rendered(files=[HTML, PDF], missing_characters=missing)


if __name__ == "__main__":
    main(work)
