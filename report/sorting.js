// A click on a column's heading sorts a long table by it: up, then down, then as it was.
// Rows stay under their heading row, and cells without a value come last.
const FEWEST_ROWS = 6;
const SECONDS = { ms: 0.001, s: 1, min: 60, h: 3600 };

function valueOf(row, column) {
  let position = 0;
  for (const cell of row.cells) {
    position += cell.colSpan;
    if (position <= column) continue;
    const text = cell.textContent.trim();
    if (cell.colSpan > 1 || text === "" || text === "–") return null;
    if (cell.matches(".text, .word, .words")) return text;
    const found = text.replaceAll(",", "").match(/([-+]?\d[\d.]*(?:e[-+]\d+)?)\s*(ms|s|min|h)?\b/);
    return found ? Number(found[1]) * (SECONDS[found[2]] ?? 1) : null;
  }
  return null;
}

function compare(a, b, direction) {
  if (a === null || b === null) return (a === null) - (b === null);
  const areNumbers = typeof a === "number" && typeof b === "number";
  return direction * (areNumbers ? a - b : `${a}`.localeCompare(`${b}`, "en", { numeric: true }));
}

// Each run of rows that may change places. A heading row is a run by itself.
function runsOf(body) {
  const runs = [];
  let kind = null;
  for (const row of body.rows) {
    const own = row.matches(".group") ? "heading" : row.matches(".alone") ? "alone" : "member";
    if (own !== kind || own === "heading") runs.push([]);
    runs.at(-1).push(row);
    kind = own;
  }
  return runs;
}

function makeSortable(table) {
  const headings = [...table.tHead.rows[0].cells];
  const bodies = [...table.tBodies].map((body) => [body, runsOf(body)]);
  headings.forEach((heading, column) => {
    if (!heading.textContent.trim()) return;
    const button = document.createElement("button");
    button.append(...heading.childNodes);
    heading.append(button);
    button.addEventListener("click", () => {
      const order = { ascending: "descending", descending: null }[heading.ariaSort ?? ""];
      const next = order === undefined ? "ascending" : order;
      for (const other of headings) other.ariaSort = other === heading ? next : null;
      const direction = next === "ascending" ? 1 : -1;
      const byColumn = (a, b) => compare(valueOf(a, column), valueOf(b, column), direction);
      for (const [body, runs] of bodies) {
        for (const run of runs) body.append(...(next ? [...run].sort(byColumn) : run));
      }
    });
  });
}

for (const table of document.querySelectorAll("table:not(.tree, .counts)")) {
  if (table.tHead && table.rows.length > FEWEST_ROWS) makeSortable(table);
}
