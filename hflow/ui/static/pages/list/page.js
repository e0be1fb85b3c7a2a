// The episode list. The server filters, sorts and pages it.

import { get, post } from "../../api.js";
import { fill, h } from "../../dom.js";
import * as format from "../../format.js";
import { button, empty, heading, noEpisodes, pager } from "../../parts/blocks.js";
import { ask } from "../../parts/dialogs.js";
import { setQueue } from "../../parts/queue.js";
import { go, here, linkTo } from "../../route.js";
import { days, filtersOf, measured, menus, withoutFilters } from "./filters.js";
import { layoutOf, looks, rows, tiles } from "./layouts.js";
import { selection } from "./selection.js";

const LARGEST_SAMPLE = 10_000;
const SCORING_TAKES = "That takes about 4 s for every 10,000 episodes.";

export async function episodes({ params, signal }) {
  const [found, choices] = await Promise.all([
    get("episodes", params, signal),
    get("choices", {}, signal),
  ]);
  signal.throwIfAborted();
  if (found.is_unscored) return h(".page", heading("Episodes"), unscored(signal));
  const isFiltered = filtersOf(params) !== "";
  if (!found.total && !isFiltered) return h(".page", heading("Episodes"), noEpisodes());
  if (params.sample) {
    params = { ...params, drawn_at: found.drawn_at };
    history.replaceState(null, "", linkTo("episodes", params));
  }
  setQueue(found.queue, { more: { path: "episodes", params: { ...params, as_of: found.commit } } });

  const size = `${format.plural(found.total, "episode")}, ${format.hours(found.hours)}`;
  const subtitle = params.sample ? `A random sample of ${size}` : size;
  const { actions, summary, tick } = selection(found, params, subtitle, signal);
  const listed = layoutOf(params) === "table" ? rows : tiles;
  const turn = (page) => change({ page });
  return h(
    ".page",
    heading("Episodes", summary, button("Random sample", () => sample(params)), actions),
    h(
      ".row.filters",
      menus(params, choices, change),
      isFiltered && button("Clear", () => go("episodes", withoutFilters(params)), "quiet"),
    ),
    h(".row.filters", days(params, change), measured(params, choices.columns, change)),
    h(".row.spread", h(".row", looks(params, change)), pager(found, turn)),
    found.has_old_scores && oldScores(signal),
    found.total
      ? listed(found.rows, tick, params, change)
      : empty("Nothing matches", "Loosen a filter, or clear them all."),
    found.pages > 1 && h(".row.spread", h("span"), pager(found, turn)),
  );
}

/** It starts from the address, since the list in sight may still await an earlier change. */
function change(changes) {
  const { path, name, params } = here();
  if (path !== "episodes" || name) return;
  const next = { ...params, page: null, ...changes };
  if (filtersOf(next) !== filtersOf(params)) next.drawn_at = null;
  go("episodes", next);
}

function sample(params) {
  const hint = "It is drawn from those that pass the filters, and stays the same as you label it.";
  const options = { value: params.sample ?? "20", hint, required: true, action: "Draw" };
  ask("How many episodes?", options, (size) => {
    if (!/^[1-9]\d*$/.test(size) || size > LARGEST_SAMPLE) {
      throw new Error(`Give a whole number, up to ${format.count(LARGEST_SAMPLE)}.`);
    }
    change({ sample: size, seed: Math.floor(Math.random() * 1e6) });
  });
}

const unscored = (signal) =>
  empty(
    "These episodes have yet to be scored",
    h("p", `A workspace of this size is scored only when you ask. ${SCORING_TAKES}`),
    h(
      ".row.choices",
      scoreButton("Score them", signal),
      button("List them without scores", () => change({ quality: null, sort: null, order: null })),
    ),
  );

const oldScores = (signal) =>
  h(
    ".banner.row.spread",
    `The workspace has changed since these scores were worked out. ${SCORING_TAKES}`,
    scoreButton("Score again", signal),
  );

function scoreButton(label, signal) {
  const element = button(label, async () => {
    fill(element, "Scoring…").disabled = true;
    try {
      await post("quality", {});
      if (!signal.aborted) dispatchEvent(new Event("hashchange"));
    } finally {
      fill(element, label).disabled = false;
    }
  }, "primary");
  return element;
}
