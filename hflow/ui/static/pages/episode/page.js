// One episode: watch it, see how it was judged, and say what you make of it.

import { get } from "../../api.js";
import { fill, h } from "../../dom.js";
import * as format from "../../format.js";
import { badge, button, card, empty, later } from "../../parts/blocks.js";
import { refuse } from "../../parts/dialogs.js";
import { placeInQueue } from "../../parts/queue.js";
import { go, linkTo } from "../../route.js";
import { Acts } from "./acts.js";
import { keepKeys, pressKeptKeys, unusedKeys } from "./ahead.js";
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
import { log } from "./log.js";
import { notices } from "./notices.js";
import { Player } from "./player.js";
import { Redaction } from "./redaction.js";
import { Review } from "./review.js";
import { Spans } from "./spans.js";
import { Timeline } from "./timeline.js";

const FOXGLOVE = "https://app.foxglove.dev/~/view";
const NO_FILE = "This episode has no canonical file.";

export async function episode({ name: id, params, signal }) {
  const [{ hash }, path] = [location, `episodes/${encodeURIComponent(id)}`];
  keepKeys();
  const answers = await Promise.allSettled([
    get(path, { at_ns: params.at_ns }, signal),
    get("vocabulary", {}, signal),
    placeInQueue(id, params),
  ]);
  if (signal.aborted || location.hash !== hash) return h("div"); // another page is on its way
  const [story, vocabulary, place] = answers.map(({ value }) => value);
  const [unread, unlisted] = [answers[0].reason ?? answers[1].reason, answers[2].reason];
  if (unread) return failure(unread, place);

  const acts = new Acts(story, path, signal);
  const review = new Review(acts, vocabulary);
  const playing = story.player && playingParts(acts, vocabulary);
  const keys = {
    Playing: playing?.player.keys() ?? [],
    Moving: [
      ["n", "Next episode", () => turn(place, "next", unlisted)],
      ["p", "Previous episode", () => turn(place, "previous", unlisted)],
      ["?", "These keys", () => showKeys(keys)],
    ],
    Labelling: review.keys(),
    Spans: playing?.spans.keys() ?? [],
    Redaction: playing?.redaction.keys() ?? [],
  };
  // A refusal takes the words that follow, which would otherwise run as shortcuts.
  listen(Object.values(keys).flat(), signal, (key) => {
    const why = playing ? "here. Press ? for the keys" : "on an episode that has nothing to play";
    refuse(`${key.toUpperCase()} does nothing ${why}.`);
  });

  const [title, news] = [h("div"), h(".notices")];
  const [judgement, findings, record] = [h(".stack.judgement"), h(".stack"), h(".stack")];
  acts.watch(() => {
    fill(news, acts.banners(), notices(acts.story));
    fill(judgement, review.panel(), playing?.redaction.element);
  });
  acts.watch(
    ifChanged((latest) => {
      fill(title, titleOf(latest, place));
      fill(findings, failures(latest), gates(latest));
      fill(record, lineage(latest));
    }),
  );

  const actions = h(
    ".row",
    turners(place),
    playing && foxgloveLink(story.player.shared_path),
    button(["Keys", h("kbd", "?")], () => showKeys(keys), "quiet"),
  );
  const stage = playing?.stage ?? empty("Nothing to play", story.trouble ?? NO_FILE);
  const copies = card("Duplicates", later(get(`${path}/duplicates`, {}, signal).then(duplicates)));
  const rated = card("Quality", later(get(`${path}/quality`, {}, signal).then(quality)));
  const alike =
    story.has_embedding &&
    card("Similar episodes", later(get(`${path}/similar`, {}, signal).then(similar)));
  const isOk = story.status === "ok";
  pressKeptKeys();
  return h(
    ".page",
    h("header.heading", title, actions),
    news,
    h(
      ".with-rail",
      h(".stack", stage, modelLabels(story), measurements(story), record),
      h(".stack", judgement, isOk ? [rated, findings] : [findings, rated], copies, alike),
    ),
  );
}

function playingParts(acts, vocabulary) {
  const { story, path, signal } = acts;
  const player = new Player(story, signal);
  const spans = new Spans(acts, vocabulary, player);
  const lines = story.player.has_logs ? log(path, player, signal) : null;
  const stage = h(
    ".card.stage",
    player.element,
    new Timeline(player, spans, lines?.lane).element,
    spans.toolbar(),
    curves(path, story.player, player, signal),
    lines?.element,
  );
  return { player, spans, stage, redaction: new Redaction(acts, player, spans) };
}

function ifChanged(watcher) {
  let last = null;
  return (story) => story !== last && watcher((last = story));
}

/** It has no shortcuts, since what is being typed was meant for the episode. */
function failure(error, place) {
  const again = button("Try again", () => location.reload());
  const actions = h(".row.recovery", again, turners(place, false));
  return empty("This episode did not open", h("p", error.message), unusedKeys(), actions);
}

function turn(place, to, unlisted) {
  if (unlisted) return refuse(`The list could not be read: ${unlisted.message}`);
  if (!place) return refuse("Open an episode from a list to go through that list.");
  if (!place[to]) return refuse(`This is the ${to === "next" ? "last" : "first"} of the list.`);
  const { hash } = location;
  go(`episodes/${place[to]}`, place[`${to}Params`] ?? place.params?.[place[to]]);
  if (location.hash !== hash) keepKeys();
  else refuse(`The ${to} row of the list is this same moment. Go back to the list to pass it.`);
}

function turners(place, hasKeys = true) {
  const turner = (to, key) =>
    h("button", { disabled: !place[to], onclick: () => turn(place, to) }, [
      format.sentence(to),
      hasKeys && h("kbd", key),
    ]);
  return (
    place && [
      h("span.muted", `${format.count(place.number)} of ${format.count(place.total)}`),
      turner("previous", "P"),
      turner("next", "N"),
    ]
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

function foxgloveLink(sharedPath) {
  const query = new URLSearchParams({ ds: "remote-file", "ds.url": location.origin + sharedPath });
  const link = { href: `${FOXGLOVE}?${query}`, target: "_blank", rel: "noreferrer" };
  return h("a.button", link, "Open in Foxglove");
}
