// One episode: watch it, see how it was judged, and say what you make of it.

import { get } from "../../api.js";
import { fill, h } from "../../dom.js";
import * as format from "../../format.js";
import { badge, button, card, empty, later } from "../../parts/blocks.js";
import { refuse } from "../../parts/dialogs.js";
import { placeInQueue } from "../../parts/queue.js";
import { go, linkTo } from "../../route.js";
import { forgetKeys, keepKeys, pressKeptKeys } from "./ahead.js";
import { curves } from "./curves.js";
import {
  duplicates,
  failures,
  gates,
  lineage,
  measurements,
  modelLabels,
  quality,
  similar,
} from "./evidence.js";
import { listen, showKeys } from "./keys.js";
import { Player } from "./player.js";
import { Review } from "./review.js";
import { Timeline } from "./timeline.js";

const FOXGLOVE = "https://app.foxglove.dev/~/view";

export async function episode({ name: id, params: { at_ns }, signal }) {
  const path = `episodes/${encodeURIComponent(id)}`;
  const [story, vocabulary] = await Promise.all([
    get(path, { at_ns }, signal),
    get("vocabulary", {}, signal),
  ]).catch((error) => {
    if (!signal.aborted) forgetKeys();
    throw error;
  });
  const player = story.player && new Player(story, signal);
  const timeline = player && new Timeline(player);
  const review = new Review(path, vocabulary, timeline, show);
  const place = placeInQueue(id);
  const [title, judgement, record] = [h("div"), h(".stack.judgement"), h(".stack")];

  function show(latest) {
    fill(title, titleOf(latest, place));
    fill(judgement, review.panel(latest), failures(latest), gates(latest));
    fill(record, lineage(latest));
    timeline?.show(latest);
  }

  function turn(to) {
    if (!place) return refuse("Open an episode from a list to go through that list.");
    if (!place[to]) return refuse(`This is the ${to === "next" ? "last" : "first"} of the list.`);
    go(`episodes/${place[to]}`, place.params?.[place[to]]);
    keepKeys();
  }

  const keys = {
    Playing: player ? player.keys() : [],
    Moving: [
      ["n", "Next episode", () => turn("next")],
      ["p", "Previous episode", () => turn("previous")],
      ["?", "These keys", () => showKeys(keys)],
    ],
    Annotating: review.keys(),
  };
  listen(Object.values(keys).flat(), signal);
  show(story);

  const turner = (to, key) =>
    h("button", { disabled: !place[to], onclick: () => turn(to) }, [
      format.sentence(to),
      h("kbd", key),
    ]);
  const actions = h(
    ".row",
    place && [
      h("span.muted", `${format.count(place.number)} of ${format.count(place.total)}`),
      turner("previous", "P"),
      turner("next", "N"),
    ],
    player && foxgloveLink(story.player.shared_path),
    button(["Keys", h("kbd", "?")], () => showKeys(keys), "quiet"),
  );
  const stage = player
    ? h(".card.stage", player.element, timeline.element, curves(path, story.player, player, signal))
    : empty("Nothing to play", troubleOf(story));
  const copies = card("Duplicates", later(get(`${path}/duplicates`, {}, signal).then(duplicates)));
  const rated = card("Quality", later(get(`${path}/quality`, {}, signal).then(quality)));
  const alike =
    story.has_embedding &&
    card("Similar episodes", later(get(`${path}/similar`, {}, signal).then(similar)));
  pressKeptKeys();
  return h(
    ".page",
    h("header.heading", title, actions),
    h(
      ".with-rail",
      h(".stack", stage, modelLabels(story), measurements(story), record),
      h(".stack", judgement, rated, copies, alike),
    ),
  );
}

function titleOf(story, place) {
  const { task, operator, recorded_at, duration_s } = story;
  const details = [
    task,
    operator,
    recorded_at && `${format.time(recorded_at)} UTC`,
    duration_s != null && format.duration(duration_s),
  ];
  return [
    h(
      ".row",
      h("a.back", { href: place?.list ?? linkTo("episodes"), title: "Back to the list" }, "←"),
      h("h1", format.nameOf(story)),
      badge(story.status),
      story.reasons.map(badge),
    ),
    h("p.muted", details.filter(Boolean).join(" · ")),
  ];
}

function troubleOf({ trouble, intervals }) {
  const damage = intervals.find((span) => span.is_fault)?.detail;
  return trouble ?? `This episode has no canonical file${damage ? `: ${damage}` : ""}.`;
}

function foxgloveLink(sharedPath) {
  const query = new URLSearchParams({ ds: "remote-file", "ds.url": location.origin + sharedPath });
  const link = { href: `${FOXGLOVE}?${query}`, target: "_blank", rel: "noreferrer" };
  return h("a.button", link, "Open in Foxglove");
}
