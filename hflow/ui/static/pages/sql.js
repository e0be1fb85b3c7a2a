// The SQL box.

import { downloadCsv, get, post } from "../api.js";
import { fill, h } from "../dom.js";
import * as format from "../format.js";
import { button, card, episodeHref, heading, later, note, table } from "../parts/blocks.js";
import { setQueue } from "../parts/queue.js";
import { saveAsManifest } from "../parts/saving.js";
import { linkTo } from "../route.js";

const EXAMPLE = `SELECT episode_id, task, operator, status, reasons, duration_s
FROM episodes
ORDER BY recorded_at DESC, episode_id`;

export function sql({ params: { query }, signal }) {
  const value = query ?? EXAMPLE;
  const box = h("textarea.sql", { value, name: "sql", ariaLabel: "SQL", spellcheck: false });
  const results = h("div", note("Run the query to see its rows."));

  function run() {
    history.replaceState(null, "", linkTo("sql", { query: box.value }));
    const shown = post("sql", { sql: box.value }).then(
      (found) => !signal.aborted && rows(found),
      (error) => h("pre.problem", error.message),
    );
    fill(results, later(shown));
  }

  function insert(name) {
    box.setRangeText(name, box.selectionStart, box.selectionEnd, "end");
    box.focus();
  }

  const views = (found) =>
    found.map(({ view, columns }) =>
      h(
        "details",
        h("summary", view),
        columns.map((name) => button(name, () => insert(name), "quiet")),
      ),
    );

  box.onkeydown = (event) => {
    if (event.key === "Enter" && (event.ctrlKey || event.metaKey)) run();
  };
  if (query) run();
  const actions = h(
    ".row",
    button(["Run", h("kbd", "Ctrl Enter")], run, "primary"),
    button("Download CSV", () => downloadCsv(box.value, "query.csv")),
    button("Save as manifest", () => saveAsManifest(box.value)),
  );
  return h(
    ".page",
    heading("SQL", "One DuckDB SELECT over the catalog's views, or over messages('/topic')."),
    h(
      ".with-rail",
      h(".stack", h(".card.stack", box, actions), card("Rows", results)),
      card("Views", h(".views", later(get("sql/views", {}, signal).then(views)))),
    ),
  );
}

/** More digits than elsewhere, since the query says how to round. */
const cell = (value) =>
  typeof value === "number" && !Number.isInteger(value)
    ? String(Number(value.toPrecision(12)))
    : format.value(value);

function rows({ columns, rows, more, warnings }) {
  const doubts = warnings.map((warning) => h("p.problem", `Warning: ${warning}`));
  if (!rows.length) return [note("The query gives no rows."), ...doubts];
  const idAt = columns.indexOf("episode_id");
  if (idAt >= 0) setQueue([...new Set(rows.map((row) => row[idAt]))]);
  const link = (id) => h("a", { href: episodeHref(id) }, h("code", id));
  const shown = columns.map((name, at) => [
    name,
    (row) => (at === idAt && row[at] ? link(row[at]) : cell(row[at])),
    rows.some((row) => typeof row[at] === "number") ? "number" : "cell",
  ]);
  const size = format.plural(rows.length, "row");
  const footer = h("footer.muted", more ? `The first ${size}. The CSV has them all.` : size);
  return [...doubts, table(shown, rows), footer];
}
