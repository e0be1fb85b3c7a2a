// The listed episodes as tiles or as a table, and the controls for their look and order.

import { h } from "../../dom.js";
import * as format from "../../format.js";
import {
  badge, button, episodeHref, episodeLink, segments, select, table, thumbnail,
} from "../../parts/blocks.js";

const ORDERS = [
  ["recorded_at desc", "Newest first"], ["recorded_at asc", "Oldest first"],
  ["quality_score asc", "Worst first"], ["quality_score desc", "Best first"],
  ["duration_s desc", "Longest first"], ["duration_s asc", "Shortest first"],
  ["source_uri asc", "By name"],
];
const TITLES = { status: "status", task: "task", operator: "operator", success: "outcome" };
const UNSCORED = "A score takes a measured motion, and ten such episodes of one task and robot.";

const showsQuality = ({ quality, sort }) => Boolean(quality) || sort === "quality_score";

export const layoutOf = (params) =>
  params.view ?? (params.column || showsQuality(params) ? "table" : "grid");

export function looks(params, change) {
  const { sort = "recorded_at", order = "desc", column } = params;
  const orders = new Map(ORDERS);
  if (column) orders.set("value desc", `Highest ${column}`).set("value asc", `Lowest ${column}`);
  const chosen = `${sort} ${order}`;
  if (!orders.has(chosen)) {
    orders.set(chosen, `By ${TITLES[sort] ?? "name"}${order === "desc" ? ", reversed" : ""}`);
  }
  const unsorted = sort === "quality_score" ? { sort: null, order: null } : {};
  const quality = h("input", {
    type: "checkbox",
    name: "quality",
    checked: showsQuality(params),
    onchange: () => change(quality.checked ? { quality: true } : { quality: null, ...unsorted }),
  });
  return [
    segments([["grid", "Grid"], ["table", "Table"]], layoutOf(params), (view) =>
      change({ view, page: params.page }),
    ),
    select("sort", [...orders], chosen, (value) => change(sortedBy(...value.split(" "), params))),
    h("label.row.muted.option", quality, "Show quality"),
  ];
}

/** Scores that are showing stay in sight under another order. */
const sortedBy = (sort, order, params) => ({ sort, order, quality: showsQuality(params) || null });

const standing = (episode) =>
  h(
    ".row.standing",
    badge(episode.status),
    episode.success === false && badge("failure"),
    episode.reviewed && badge("reviewed"),
    episode.reasons.length > 0 && h("span.muted", episode.reasons.join(", ")),
  );

function quality({ quality_score, task_rank, task_episodes, why }) {
  if (quality_score == null) return h(".score.muted", { title: UNSCORED }, "No score");
  const rank = `rank ${format.count(task_rank)} of ${format.count(task_episodes)}`;
  return h(
    ".score",
    h("p", h("strong", quality_score.toFixed(2)), " ", h("span.muted", rank)),
    why.map((reason) => h("p", `${format.sentence(reason)}.`)),
  );
}

export function tiles(episodes, tick, params) {
  const tile = (episode) =>
    h(
      "a",
      { href: episodeHref(episode.episode_id) },
      thumbnail(episode),
      episode.duration_s != null && h("span.length", format.duration(episode.duration_s)),
      h("strong", { title: episode.source_uri }, format.nameOf(episode)),
      h("span.muted", [episode.task ?? "no task", episode.operator].filter(Boolean).join(" · ")),
      params.column && h("span.muted", `${params.column}: ${format.value(episode.value)}`),
      showsQuality(params) && quality(episode),
      standing(episode),
    );
  return h(".tiles", episodes.map((episode) => h(".card.tile", tile(episode), tick(episode))));
}

export function rows(episodes, tick, params, change) {
  const { sort = "recorded_at", order = "desc", column } = params;

  function sortable(title, name, cell, kind) {
    const arrow = name === sort ? { asc: " ↑", desc: " ↓" }[order] : "";
    const turn = () => change(sortedBy(name, arrow === " ↑" ? "desc" : "asc", params));
    return [button(title + arrow, turn, "sorter"), (row) => cell(row[name], row), kind];
  }

  const columns = [
    ["", tick, "narrow"],
    sortable("Episode", "source_uri", (_, row) => episodeLink(row)),
    sortable("Status", "status", (_, row) => standing({ ...row, success: null })),
    showsQuality(params) && sortable("Quality", "quality_score", (_, row) => quality(row), "text"),
    column && sortable(column, "value", format.value, "number"),
    sortable("Task", "task", format.value, "text"),
    sortable("Operator", "operator", format.value, "text"),
    sortable("Outcome", "success", format.outcome),
    sortable("Length", "duration_s", format.duration, "number"),
    sortable("Recorded", "recorded_at", format.time, "number"),
  ];
  return h(".card.flush", table(columns.filter(Boolean), episodes));
}
