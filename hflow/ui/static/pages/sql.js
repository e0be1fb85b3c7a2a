// The SQL box.

import { get, post } from "../api.js";
import { fill, h } from "../dom.js";
import * as format from "../format.js";
import { button, card, episodeHref, heading, later, note, table } from "../parts/blocks.js";
import { queueOf, setQueue } from "../parts/queue.js";
import { saveAsCsv, saveAsManifest } from "../parts/saving.js";
import { linkTo } from "../route.js";

const EXAMPLE = `SELECT episode_id, task, operator, status, reasons, duration_s
FROM episodes
ORDER BY recorded_at DESC, episode_id`;
/** The columns that can give a row's moment, the preferred first. */
const TIMES = ["at_ns", "start_ns", "log_time_ns"];

/** The address has the query that was last run. What has been typed since is the draft. */
export function sql({ params: { query }, signal }) {
  const draft = !query || history.state?.isEdited ? sessionStorage.getItem("sql") : null;
  const value = draft ?? query ?? EXAMPLE;
  const box = h("textarea.sql", { value, name: "sql", ariaLabel: "SQL", spellcheck: false });
  const results = h("div", note("Run the query to see its rows."));
  const outdated = h("span.muted", { hidden: true }, "From the query as it was before your edits");
  let asked = null;

  function show(text) {
    const own = (asked = { text });
    outdated.hidden = text === box.value;
    const shown = post("sql", { sql: text }).then(
      (found) => own === asked && !signal.aborted && rows(found),
      (error) => h("pre.problem", error.message),
    );
    fill(results, later(shown));
  }

  function run() {
    history.replaceState(null, "", linkTo("sql", { query: box.value }));
    sessionStorage.setItem("sql", box.value);
    show(box.value);
  }

  function keepDraft() {
    sessionStorage.setItem("sql", box.value);
    if (!history.state?.isEdited) history.replaceState({ isEdited: true }, "");
    outdated.hidden = !asked || asked.text === box.value;
  }

  function save() {
    saveAsManifest(box.value, { what: "From the query in the box.", spans: false });
  }

  function insert(name) {
    box.setRangeText(name, box.selectionStart, box.selectionEnd, "end");
    keepDraft();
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
  box.oninput = keepDraft;
  if (query) show(query);
  const actions = h(
    ".row",
    button(["Run", h("kbd", "Ctrl Enter")], run, "primary"),
    button("Download CSV", () => saveAsCsv(box.value, "query.csv")),
    button("Save as manifest", save),
  );
  return h(
    ".page",
    heading("SQL", "One DuckDB SELECT or PIVOT over the catalog's views, or over messages('/topic')."),
    h(
      ".with-rail",
      h(".stack", h(".card.stack", box, actions), card("Rows", results, outdated)),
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
  const timeAt = TIMES.map((name) => columns.indexOf(name)).find((at) => at >= 0);
  const momentOf = (row) => (/^\d+$/.test(row[timeAt]) ? { at_ns: String(row[timeAt]) } : {});
  const size = format.plural(rows.length, "row");
  const linked = rows.filter((row) => row[idAt]);
  if (linked.length) {
    const entries = linked.map((row) => ({ episode_id: row[idAt], ...momentOf(row) }));
    const ending = more && `The query goes on beyond the ${size} that the SQL page showed.`;
    setQueue(queueOf(entries), { ending });
  }
  const link = (row) =>
    h("a", { href: episodeHref(row[idAt], momentOf(row)) }, h("code", row[idAt]));
  const shown = columns.map((name, at) => [
    name,
    (row) => (at === idAt && row[at] ? link(row) : cell(row[at])),
    rows.some((row) => typeof row[at] === "number") ? "number" : "cell",
  ]);
  const footer = h("footer.muted", more ? `The first ${size}. The CSV has them all.` : size);
  return [...doubts, table(shown, rows), footer];
}
