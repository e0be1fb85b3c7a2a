// The small pieces that every page is made of.

import { objectUrl } from "../api.js";
import { fill, h } from "../dom.js";
import { count, nameOf } from "../format.js";
import { linkTo } from "../route.js";

export const heading = (title, subtitle, ...actions) =>
  h("header.heading", h("div", h("h1", title), h("p.muted", subtitle)), h(".row", actions));

export const card = (title, body, ...tools) =>
  h("section.card", h("header", h("h2", title), tools), body);

export const empty = (title, ...advice) => h(".empty", h("h2", title), h(".muted", advice));

export const noEpisodes = () =>
  empty(
    "No episodes yet",
    h("p", "Process some recordings, and then reload this page."),
    h("code", "hflow run RECORDINGS -w WORKSPACE"),
  );

export const note = (text) => h("p.note", text);

export const stat = (label, figure, detail) =>
  h(".card.stat", h("span.muted", label), h("strong", figure), h("span.muted", detail));

export const button = (label, onclick, kind = "") =>
  h(`button.${kind}`, { type: "button", onclick }, label);

const TONES = {
  good: ["ok", "passed", "done", "added", "success"],
  bad: ["quarantined", "failed", "removed", "failure"],
  warn: ["pending", "doubtful", "changed"],
  info: ["released", "reviewed"],
};

export function badge(word) {
  const tone = Object.keys(TONES).find((each) => TONES[each].includes(word));
  return h(`span.badge.${tone ?? ""}`, word);
}

export const facts = (pairs) =>
  h("dl", pairs.map(([name, value]) => [h("dt", name), h("dd", value)]));

/** Options are values, or pairs of a value and its label. */
export function select(name, options, chosen, onchange) {
  const pairs = options.map((option) => (Array.isArray(option) ? option : [option, option]));
  if (chosen && !pairs.some(([value]) => value === chosen)) pairs.push([chosen, chosen]);
  return h(
    "select",
    { name, ariaLabel: name, value: chosen ?? "", onchange: (e) => onchange(e.target.value) },
    pairs.map(([value, label]) => h("option", { value }, label)),
  );
}

export const segments = (options, chosen, onchange) =>
  h(
    ".segments",
    options.map(([value, label]) =>
      h("button", { ariaPressed: String(value === chosen), onclick: () => onchange(value) }, label),
    ),
  );

/** A column is [title, cell of a row, class]. */
export function table(columns, rows) {
  const line = (tag, content) =>
    h("tr", columns.map((column) => h(`${tag}.${column[2] ?? ""}`, content(column))));
  const body = rows.map((row) => line("td", ([, cell]) => cell(row)));
  return h(".scroll", h("table", h("thead", line("th", ([title]) => title)), h("tbody", body)));
}

/** Nothing if one page has all the rows. `turn` is called with another page's number. */
export function pager({ page, pages, offset, rows, total }, turn) {
  if (pages < 2) return null;
  const to = (label, number) =>
    h("button", { disabled: number < 1 || number > pages, onclick: () => turn(number) }, label);
  const place = `${count(offset + 1)} to ${count(offset + rows.length)} of ${count(total)}`;
  return h(".row.pager", h("span.muted", place), to("Previous", page - 1), to("Next", page + 1));
}

/** A `moment` has the `topic` and `at_ns` of the frame to show. */
export function thumbnail({ sha256, reasons }, moment = null) {
  const frame = h("span.thumbnail");
  if (!sha256) return fill(frame, h("span", "no file"));
  const why = reasons?.includes("revoked") ? "revoked" : "no camera";
  const onerror = () => fill(frame, h("span", why));
  const src = objectUrl(`${sha256}.mcap/${moment ? "frame" : "thumbnail"}`, moment);
  return fill(frame, h("img", { loading: "lazy", alt: "", onerror, src }));
}

export const episodeHref = (id, params) => linkTo(`episodes/${encodeURIComponent(id)}`, params);

/** It opens at the log time `at_ns`, if the row has one. */
export const episodeLink = (episode) =>
  h(
    "a.episode",
    { href: episodeHref(episode.episode_id, { at_ns: episode.at_ns }) },
    thumbnail(episode),
    h("span", h("strong", nameOf(episode)), h("code.muted", episode.episode_id.slice(0, 8))),
  );

/** Stands in for a part of the page until its promise settles. */
export function later(promise, meanwhile = "Loading…") {
  const place = h(".later", note(meanwhile));
  promise.then(
    (content) => fill(place, content),
    (error) => fill(place, note(error.message)),
  );
  return place;
}
