// What the list's actions apply to: the ticked episodes, or all that are listed if none is.

import { fill, h } from "../../dom.js";
import * as format from "../../format.js";
import { button } from "../../parts/blocks.js";
import { saveAsCsv, saveAsManifest } from "../../parts/saving.js";
import { go } from "../../route.js";
import { filtersOf } from "./filters.js";

/** Ticks belong to one list. They last through its pages and orders, and end with its filters. */
const ticked = new Set();
let tickedIn = null;

/** Its `summary` is the list's `subtitle` while nothing is ticked, so that a tick moves no row. */
export function selection(found, params, subtitle, signal) {
  const list = `${filtersOf(params)} ${found.drawn_at}`;
  if (list !== tickedIn) ticked.clear();
  tickedIn = list;

  const ids = () => [...ticked].sort().map((id) => `  '${id}'`).join(",\n");
  const where = () => (ticked.size ? `\nWHERE episode_id IN (\n${ids()}\n)` : found.sql.where);
  const sql = () => found.sql.select + where() + found.sql.order;
  const summary = h("span");

  function tickedInWords() {
    const elsewhere = ticked.size - found.rows.filter((row) => ticked.has(row.episode_id)).length;
    const unseen = elsewhere ? ` (${format.count(elsewhere)} not on this page)` : "";
    return format.plural(ticked.size, "ticked episode") + unseen;
  }

  function count() {
    const words = `Saving takes the ${tickedInWords()}. `;
    const ticks = h("span.ticks", words, button("Untick all", untick));
    fill(summary, ticked.size ? ticks : subtitle);
  }

  function untick() {
    ticked.clear();
    for (const box of document.querySelectorAll(".tick")) box.checked = false;
    count();
  }

  const tick = (episode) =>
    h("input.tick", {
      type: "checkbox",
      ariaLabel: `Select ${format.nameOf(episode)}`,
      checked: ticked.has(episode.episode_id),
      onchange(event) {
        ticked[event.target.checked ? "add" : "delete"](episode.episode_id);
        count();
      },
    });

  const listed = format.plural(found.total, "listed episode");
  const save = () =>
    saveAsManifest(`SELECT episode_id\nFROM episodes${where()}`, {
      what: `From the ${ticked.size ? tickedInWords() : listed}.`,
      status: params.reason ? "quarantined" : params.status,
      onsaved: () => ticked.clear(),
    });

  const actions = [
    button("Edit as SQL", () => go("sql", { query: sql() })),
    button("Download CSV", () => saveAsCsv(sql(), "episodes.csv")),
    button("Save as manifest", save, "primary"),
  ];
  // This list stays in sight while the next one loads, under filters that are no longer its own.
  signal.addEventListener("abort", () => actions.forEach((action) => (action.disabled = true)));
  count();
  return { actions, summary, tick };
}
