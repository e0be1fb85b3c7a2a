// Search by text: the moments that look most like a description.

import { get } from "../api.js";
import { h } from "../dom.js";
import * as format from "../format.js";
import {
  badge, button, empty, episodeHref, heading, later, segments, select, thumbnail,
} from "../parts/blocks.js";
import { queueOf, setQueue } from "../parts/queue.js";
import { saveAsManifest } from "../parts/saving.js";
import { go, linkTo } from "../route.js";

const SUBTITLE = "Describe what a camera sees, and open the episode at that moment.";
const NEAREST = "These are the nearest, even if none shows what you asked for.";
const WAITING = "Searching… The first search also loads the model.";

export async function search({ params, signal }) {
  const steps = await get("search/steps", {}, signal);
  if (!steps.length) {
    const advice = h("p", "Add this step to your pipeline, run it, and then reload this page.");
    const code = h("code", "pipeline.add(hflow.models.moments())");
    return h(".page", heading("Search", SUBTITLE), empty("Nothing to search yet", advice, code));
  }
  const { per = "episode", step = steps.length > 1 ? steps[0] : null } = params;
  const box = (name, ariaLabel, placeholder) =>
    h("input", { type: "search", name, value: params[name], ariaLabel, placeholder });
  const text = box("text", "What to find", "a hand opening a drawer");
  const where = box("where", "Condition on episodes", "Only where (SQL), such as status = 'ok'");

  function ask(changes = {}) {
    const asked = { text: text.value.trim(), where: where.value.trim(), per, step, ...changes };
    if (linkTo("search", asked) === location.hash) dispatchEvent(new Event("hashchange"));
    else go("search", asked);
  }

  function onsubmit(event) {
    event.preventDefault();
    ask();
  }

  const controls = h(
    ".row.filters.search",
    h("form.row", { onsubmit }, text, where, h("button.primary", "Search")),
    segments([["episode", "Episodes"], ["moment", "Moments"]], per, (per) => ask({ per })),
    steps.length > 1 && select("step", steps, step, (step) => ask({ step })),
  );
  const problem = (error) => h("pre.problem", error.message);
  const show = (found) => matches(found, params.text);
  const results = params.text
    ? later(get("search", { ...params, step }, signal).then(show, problem), WAITING)
    : null;
  return h(".page", heading("Search", SUBTITLE), controls, results);
}

function matches({ rows, model, warnings, sql }, text) {
  setQueue(queueOf(rows.map((row) => ({ ...row, at_ns: row.start_ns }))));
  const what = `From the ${format.plural(rows.length, "moment")} found for “${text}”.`;
  const tile = (row) =>
    h(
      "a",
      { href: episodeHref(row.episode_id, { at_ns: row.start_ns }) },
      thumbnail(row, { topic: row.topic, at_ns: row.start_ns }),
      h("span.length", format.clock(row.at_s)),
      h("strong", { title: row.source_uri }, format.nameOf(row)),
      h("span.muted", { title: row.topic }, row.topic),
      h("span.muted", row.task ?? "no task"),
      h(".row.standing", badge(row.status), h("span.muted", `score ${row.score.toFixed(3)}`)),
    );
  return h(
    ".stack",
    warnings.map((warning) => h("p.banner", `Warning: ${warning}`)),
    h(
      ".row.spread",
      h("p.muted", `${NEAREST} Scored by ${model}.`),
      button("Save as manifest", () => saveAsManifest(sql, { what, spans: true })),
    ),
    h(".tiles", rows.map((row) => h(".card.tile", tile(row)))),
  );
}
