// All manifests, and one of them.

import { get } from "../api.js";
import { h } from "../dom.js";
import * as format from "../format.js";
import {
  badge, card, empty, episodeLink, facts, heading, note, pager, stat, table,
} from "../parts/blocks.js";
import { setQueue } from "../parts/queue.js";
import { manifestPath } from "../parts/saving.js";
import { go, linkTo } from "../route.js";

const manifestLink = (reference) => h("a", { href: linkTo(manifestPath(reference)) }, reference);

function changesLink({ name, version, reference }, selector) {
  const href = linkTo("diff", { before: `${name}@${version - 1}`, after: reference });
  return version > 1 && h(selector, { href }, `Changes since version ${version - 1}`);
}

export async function manifests({ signal }) {
  const all = await get("manifests", {}, signal);
  const compare = all.length > 1 && h("a.button", { href: linkTo("diff") }, "Compare two");
  const columns = [
    ["Manifest", (each) => h("strong", manifestLink(each.reference)), "text"],
    ["Episodes", (each) => format.count(each.episodes), "number"],
    ["Length", (each) => format.hours(each.hours), "number"],
    ["Splits", (each) => Object.keys(each.splits).join(", ") || format.NONE],
    ["Commit", (each) => each.commit, "number"],
    ["Pinned", (each) => format.time(each.created_at), "number"],
    ["", (each) => changesLink(each, "a"), "number"],
  ];
  const episodes = h("a", { href: linkTo("episodes") }, "episodes");
  const advice = ["Choose some ", episodes, " and save them."];
  return h(
    ".page",
    heading("Manifests", "A manifest pins a selection of episodes for good.", compare),
    all.length ? h(".card.flush", table(columns, all)) : empty("No manifests yet", advice),
  );
}

export async function manifest({ name, params, signal }) {
  const found = await get(manifestPath(name), { page: params.rows_page }, signal);
  const { recipe, rows } = found;
  const path = manifestPath(found.reference);
  const part = recipe.spans ? "span" : "clip";
  setQueue(found.queue, { more: { path } });
  const leftOut = Object.entries(found.left_out);
  const columns = [
    ["Episode", episodeLink],
    ["Task", (row) => format.value(row.task), "text"],
    ["Status", (row) => badge(row.status)],
    found.clips && [format.sentence(part), (row) => format.value(row.clip), "number"],
    rows.some((row) => row.split) && ["Split", (row) => format.value(row.split)],
    ["Length", (row) => format.duration(row.duration_s), "number"],
  ];
  const reasons = [
    ["Why", ([why]) => why, "text"],
    ["Episodes", ([, number]) => format.count(number), "number"],
  ];
  const clips = found.clips > 0 && format.plural(found.clips, part);
  return h(
    ".page",
    heading(
      found.reference,
      `Pinned ${format.time(found.created_at)} UTC, as of commit ${found.commit}`,
      changesLink(found, "a.button"),
    ),
    found.warnings.map((warning) => h("p.banner", `Warning: ${warning}`)),
    h(
      ".stats",
      stat("Episodes", format.count(found.episodes), clips),
      stat("Length", format.hours(found.hours)),
      stat("Left out", format.count(leftOut.reduce((sum, [, number]) => sum + number, 0))),
      Object.entries(found.splits).map(([split, size]) =>
        stat(`In ${split}`, format.count(size.episodes), format.hours(size.hours)),
      ),
    ),
    h(
      ".columns.wide-narrow",
      card("Recipe", h(".stack", recipe.sql && h("pre", recipe.sql), facts(optionsOf(found)))),
      card("Left out", leftOut.length ? table(reasons, leftOut) : note("Nothing was left out.")),
    ),
    card(
      found.clips ? `${format.sentence(part)}s` : "Episodes",
      rows.length ? table(columns.filter(Boolean), rows) : note("It is empty."),
      pager(found, (page) => go(path, { rows_page: page })),
    ),
  );
}

function optionsOf({ recipe, pipeline, uri }) {
  const { merges, include, exclude, drop_duplicates, clips, spans, split, balance, weight_by } = recipe;
  const links = (references) => references?.length && h(".row", references.map(manifestLink));
  const grouped = split?.group_by.length ? `, grouped by ${split.group_by.join(", ")}` : "";
  return [
    ["Merges", links(merges)],
    ["Statuses", include && ["ok", ...include].join(", ")],
    ["Excludes", links(exclude)],
    ["Duplicates", drop_duplicates && "one of each group"],
    ["Clips", clips && `${clips.shortest_s} s or more, avoiding ${clips.avoid.join(", ")}`],
    ["Spans", spans && `${spans.shortest_s} s or more, with ${spans.padding_s} s of padding`],
    ["Split", split && split.shares.map(format.percent).join(" / ") + grouped],
    ["Stratified by", split?.stratify],
    ["Balanced by", balance && balance.column + (balance.most ? `, at most ${balance.most} of each` : "")],
    ["Weighted by", weight_by],
    ["Pipeline", pipeline.name],
    ["File", h("code", uri)],
  ].filter(([, value]) => value);
}
