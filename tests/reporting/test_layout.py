"""That sections earn their space: page breaks, heading rows, charts, and the HTML's behaviour."""

import os
import re
import shutil
import subprocess

import pytest
import weasyprint

from project import ROOT
from transformerbench.reporting import render

STYLE = (ROOT / "report" / "style.css").read_text()


def tags_by_page(body):
    document = weasyprint.HTML(string=f"<style>{STYLE}</style>{body}").render()
    for page in document.pages:
        boxes = page._page_box.descendants()
        yield [b.element_tag for b in boxes if type(b).__name__ in ("BlockBox", "TableRowBox")]


@pytest.mark.parametrize("room_mm", range(14, 52, 4))
def test_no_heading_is_left_alone_and_no_table_is_split_beside_its_first_or_last_row(room_mm):
    table = f"<table><thead><tr><th>a</thead><tbody>{'<tr><td>1' * 5}</table>"
    section = f"<section><h2>Title</h2><p>What it is.</p><h3>Part</h3>{table}</section>"
    pages = list(tags_by_page(f'<div style="height: {263 - room_mm}mm"></div>{section}'))
    assert len(pages) == 2
    for tags in pages:
        assert tags.count("tr") not in (1, 2)  # the header counts too
        assert "tr" in tags or not {"h2", "h3"} & set(tags)


def test_a_group_of_one_has_no_heading_row_and_one_bar_no_chart(run):
    run.inference("a", padded=[[1], [1]])
    run.finish()
    section = run.html.partition('<section id="inference">')[2].partition("</section>")[0]
    assert not re.search('class="group"|<figure>', section)
    assert re.search(
        r'class="alone">\s*<td class="text"><span class="swatch".*?>a: padded', section
    )
    run.inference("b", padded=[[1], [1]], packed=[[1], [1]])
    run.finish()
    assert re.findall(r'class="group">.*?</span>(\w+)<', run.html) == ["b", "b"]
    assert "Tokens per second for each model" in run.html


@pytest.mark.parametrize(
    "command",
    ["a predict " + "m" * 60 + " new.csv -o out.csv --dtype int8", "a '" + "x -y " * 20 + "'"],
)
def test_a_long_command_still_runs_when_it_is_copied(command):
    printed = [
        subprocess.check_output(["sh", "-c", f"printf '%s|' {text}"])
        for text in (command, render._shell_lines(command))
    ]
    assert printed[0] == printed[1]


CLICKS = """<script>
const table = document.querySelector("#inference table"), seen = [];
const column = [...table.tHead.rows[0].cells].find((cell) => cell.textContent.startsWith("Whole"));
for (const _ of [1, 2, 3]) {
  column.querySelector("button").click();
  seen.push([...table.tBodies[0].rows].map((row) => row.cells[0].textContent).join(" "));
}
window.scrollTo(0, 2000);
seen.push(Math.round(document.querySelector("#contents").getBoundingClientRect().top));
document.title = seen.join("|");
</script>"""


@pytest.mark.slow
def test_a_browser_sorts_a_long_table_within_its_groups_and_keeps_the_contents_in_view(run, here):
    if not shutil.which("chromium"):
        assert "REQUIRE_TOOLS" not in os.environ
        pytest.skip("needs `make test-tools`")

    def shown(html):
        (here / "page.html").write_text(html)
        options = ["--headless", "--no-sandbox", "--disable-gpu", f"--user-data-dir={here / 'own'}"]
        options += ["--host-resolver-rules=MAP * ~NOTFOUND", "--disable-background-networking"]
        command = ["chromium", *options, "--dump-dom", (here / "page.html").as_uri()]
        return subprocess.run(command, capture_output=True, text=True, check=True).stdout

    for model in "ab":  # the whole file takes 2 min, 600 ms and 12 s
        run.inference(model, padded=[[4]], packed=[[0.005]], sorted=[[0.1]])
    run.finish()
    assert "<button>" in shown(run.html)  # so the page's own policy lets its script run
    clicked = shown(re.sub("<meta http-equiv.*", "", run.html) + CLICKS)
    orders = ["packed sorted padded", "padded sorted packed", "padded packed sorted"]
    expected = "|".join([*(f"a {order} b {order}" for order in orders), "0"])
    assert f"<title>{expected}</title>" in clicked
