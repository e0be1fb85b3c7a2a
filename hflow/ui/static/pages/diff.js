// How two manifests differ, and why.

import { get } from "../api.js";
import { h } from "../dom.js";
import * as format from "../format.js";
import {
  badge, card, empty, episodeLink, heading, note, pager, select, stat, table,
} from "../parts/blocks.js";
import { setQueue } from "../parts/queue.js";
import { go } from "../route.js";

export async function diff({ params, signal }) {
  const references = (await get("manifests", {}, signal)).map((each) => each.reference);
  const { before = references[1], after = references[0] } = params;
  if (!before) return h(".page", heading("Changes"), empty("It takes two manifests to compare"));
  const found = await get("diff", { before, after, page: params.rows_page }, signal);
  const { counts, reasons, settings, rows, total } = found;
  const turn = (page) => go("diff", { before, after, rows_page: page });
  setQueue(found.queue, { more: { path: "diff", params: { before, after } } });

  const side = (name, chosen) =>
    select(name, references, chosen, (value) => go("diff", { before, after, [name]: value }));
  const change = ["Change", (row) => badge(row.change)];
  const why = ["Why", (row) => row.why, "text"];
  const tally = [change, why, ["Episodes", (row) => format.count(row.count_all), "number"]];
  const columns = [["Episode", episodeLink], change, why, ["Detail", (row) => row.detail, "text"]];
  const sides = [side("before", before), "→", side("after", after)];
  const figure = ([name, number]) => stat(format.sentence(name), format.count(number));
  const lines = h(".settings", settings.map((line) => h("code", line)));
  return h(
    ".page",
    heading("Changes", `From ${before} to ${after}`, sides),
    h(".stats", Object.entries(counts).map(figure)),
    h(
      ".columns",
      card("Reasons", total ? table(tally, reasons) : note("They have the same episodes.")),
      card("Settings", settings.length ? lines : note("They are the same.")),
    ),
    total > 0 && card("Episodes", table(columns, rows), pager(found, turn)),
  );
}
