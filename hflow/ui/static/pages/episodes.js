// The episode list. The server filters, sorts and pages it.

import { downloadCsv, get } from "../api.js";
import { h } from "../dom.js";
import * as format from "../format.js";
import {
  badge, button, empty, episodeHref, episodeLink, heading, noEpisodes, segments, select, table,
  thumbnail,
} from "../parts/blocks.js";
import { ask } from "../parts/dialogs.js";
import { setQueue } from "../parts/queue.js";
import { saveAsManifest } from "../parts/saving.js";
import { go } from "../route.js";

const LOOKS = ["view", "sort", "order", "column", "page"];
const ORDERS = [
  ["recorded_at desc", "Newest first"], ["recorded_at asc", "Oldest first"],
  ["duration_s desc", "Longest first"], ["duration_s asc", "Shortest first"],
  ["source_uri asc", "By name"],
];

/** Ticks last from page to page, and from filter to filter. */
const ticked = new Set();

export async function episodes({ params, signal }) {
  const [found, choices] = await Promise.all([
    get("episodes", params, signal),
    get("choices", {}, signal),
  ]);
  const isFiltered = Object.keys(params).some((name) => !LOOKS.includes(name));
  if (!found.total && !isFiltered) return h(".page", heading("Episodes"), noEpisodes());
  setQueue(found.queue, found);

  const change = (changes) => go("episodes", { ...params, page: null, ...changes });
  const clear = () => go("episodes", { view: params.view, column: params.column });
  const { actions, tick } = selection(found.sql, params.reason ? "quarantined" : params.status);
  const size = `${format.plural(found.total, "episode")}, ${format.hours(found.hours)}`;
  const listed = layoutOf(params) === "table" ? rows : tiles;
  return h(
    ".page",
    heading(
      "Episodes",
      params.sample ? `A random sample of ${size}` : size,
      button("Random sample", () => sample(params, change)),
      actions,
    ),
    h(
      ".row.filters",
      filters(params, choices.filters, change),
      isFiltered && button("Clear", clear, "quiet"),
    ),
    h(
      ".row.spread",
      h(".row", days(params, change), looks(params, choices.columns, change)),
      pager(found, change),
    ),
    found.total
      ? listed(found.rows, tick, params, change)
      : empty("Nothing matches", "Loosen a filter, or clear them all."),
    found.pages > 1 && h(".row.spread", h("span"), pager(found, change)),
  );
}

const layoutOf = ({ view, column }) => view ?? (column ? "table" : "grid");

function sample(params, change) {
  const hint = "Drawn from the episodes that pass the filters.";
  const options = { value: params.sample ?? "20", hint, required: true, action: "Draw" };
  ask("How many episodes?", options, (size) => {
    if (!/^[1-9]\d*$/.test(size)) throw new Error("Give a whole number.");
    change({ sample: size, seed: Math.floor(Math.random() * 1e6) });
  });
}

/** The actions apply to the ticked episodes, or to all that pass the filters if none is. */
function selection(filtered, status) {
  const ids = () => [...ticked].sort().map((id) => `  '${id}'`).join(",\n");
  const [selected, ...clauses] = filtered.split("\n");
  const source = () =>
    ticked.size ? ["FROM episodes", "WHERE episode_id IN (", ids(), ")"] : clauses;
  const sql = (first = selected) => [first, ...source()].join("\n");
  const untick = button("", () => {
    ticked.clear();
    for (const box of document.querySelectorAll(".tick")) box.checked = false;
    count();
  }, "quiet");

  function count() {
    untick.hidden = !ticked.size;
    untick.textContent = `${format.count(ticked.size)} ticked ×`;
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
  count();
  const actions = [
    button("Edit as SQL", () => go("sql", { query: sql() })),
    button("Download CSV", () => downloadCsv(sql(), "episodes.csv")),
    untick,
    button("Save as manifest", () => saveAsManifest(sql("SELECT episode_id"), status), "primary"),
  ];
  return { actions, tick };
}

function filters(params, choices, change) {
  const options = {
    status: ["ok", "quarantined", "pending"],
    ...choices,
    outcome: ["success", "failure", "unknown"],
    reviewed: [["no", "not reviewed"], ["yes", "reviewed"]],
  };
  const menus = Object.entries(options)
    .filter(([name, values]) => params[name] || values.some((value) => value !== format.NONE))
    .map(([name, values]) =>
      select(name, [["", format.sentence(name)], ...values], params[name], (value) =>
        change({ [name]: value }),
      ),
    );
  const search = h("input", {
    type: "search",
    name: "search",
    value: params.search,
    ariaLabel: "Search",
    placeholder: "Name, id, task, operator",
    onchange: () => change({ search: search.value }),
  });
  return [search, menus];
}

/** A picked date applies at once. A typed one waits for Enter or the focus to leave. */
function days(params, change) {
  const day = (name) => h("input", { type: "date", name, value: params[name], min: "1970-01-01" });
  const [since, until] = [day("since"), day("until")];
  const yesterday = format.daysAgo(1);
  const element = h(
    ".row.days",
    button("Yesterday", () => change({ since: yesterday, until: yesterday })),
    h("label.row.muted", "From", since),
    h("label.row.muted", "to", until),
  );
  let isTyping = false;

  function apply() {
    isTyping = false;
    if (!since.validity.valid || !until.validity.valid) return;
    change({ since: since.value, until: until.value });
  }

  for (const input of [since, until]) {
    input.onkeydown = ({ key }) => {
      if (key === "Enter") apply();
      else if (key !== "Tab") isTyping = true;
    };
    input.onchange = () => {
      if (!isTyping) apply();
    };
    input.onblur = ({ relatedTarget }) => {
      if (isTyping && !element.contains(relatedTarget)) apply();
    };
  }
  return element;
}

function looks(params, columns, change) {
  const { sort = "recorded_at", order = "desc", column } = params;
  const byColumn = [["value desc", `Highest ${column}`], ["value asc", `Lowest ${column}`]];
  return h(
    ".row",
    segments([["grid", "Grid"], ["table", "Table"]], layoutOf(params), (view) =>
      change({ view, page: params.page }),
    ),
    select("sort", ORDERS.concat(column ? byColumn : []), `${sort} ${order}`, (chosen) => {
      const [sort, order] = chosen.split(" ");
      change({ sort, order });
    }),
    select("column", [["", "Show a column"], ...columns], column, (chosen) =>
      change({ column: chosen, sort: chosen ? "value" : null, order: null }),
    ),
  );
}

function pager({ page, pages }, change) {
  if (pages < 2) return null;
  const turn = (label, to) =>
    h("button", { disabled: to < 1 || to > pages, onclick: () => change({ page: to }) }, label);
  const place = h("span.muted", `Page ${format.count(page)} of ${format.count(pages)}`);
  return h(".row", place, turn("Previous", page - 1), turn("Next", page + 1));
}

const standing = (episode) =>
  h(
    ".row.standing",
    badge(episode.status),
    episode.success === false && badge("failure"),
    episode.reviewed && badge("reviewed"),
    episode.reasons.length > 0 && h("span.muted", episode.reasons.join(", ")),
  );

function tiles(episodes, tick, { column }) {
  const tile = (episode) =>
    h(
      "a",
      { href: episodeHref(episode.episode_id) },
      thumbnail(episode),
      episode.duration_s != null && h("span.length", format.duration(episode.duration_s)),
      h("strong", { title: episode.source_uri }, format.nameOf(episode)),
      h("span.muted", [episode.task ?? "no task", episode.operator].filter(Boolean).join(" · ")),
      column && h("span.muted", `${column}: ${format.value(episode.value)}`),
      standing(episode),
    );
  return h(".tiles", episodes.map((episode) => h(".card.tile", tile(episode), tick(episode))));
}

function rows(episodes, tick, { sort = "recorded_at", order = "desc", column }, change) {
  function sortable(title, name, cell, kind) {
    const arrow = name === sort ? { asc: " ↑", desc: " ↓" }[order] : "";
    const turn = () => change({ sort: name, order: arrow === " ↑" ? "desc" : "asc" });
    return [button(title + arrow, turn, "sorter"), (row) => cell(row[name], row), kind];
  }

  const columns = [
    ["", tick, "narrow"],
    sortable("Episode", "source_uri", (_, row) => episodeLink(row)),
    sortable("Status", "status", (_, row) => standing({ ...row, success: null })),
    column && sortable(column, "value", format.value, "number"),
    sortable("Task", "task", format.value, "text"),
    sortable("Operator", "operator", format.value, "text"),
    sortable("Outcome", "success", format.outcome),
    sortable("Length", "duration_s", format.duration, "number"),
    sortable("Recorded", "recorded_at", format.time, "number"),
  ];
  return h(".card.flush", table(columns.filter(Boolean), episodes));
}
