// The scrubber, with a lane for each kind of finding, and for each name of editable spans.

import { fill, h } from "../../dom.js";
import { clock } from "../../format.js";
import { draggable } from "./dragging.js";
import { isNear, isSame, makerOf, timesOf, USUAL_NAME } from "./spans.js";

const STEPS_S = [0.1, 0.2, 0.5, 1, 2, 5, 10, 15, 30, 60, 120, 300, 600, 1800, 3600];
const MOST_TICKS = 10;
const MOST_ROWS = 4;

/** Makes an element's width stand for the episode: it shows the cursor, and dragging seeks. */
export function scrubbable(element, player) {
  const cursor = h(".cursor");
  player.watch((time) => (cursor.style.left = `${(100 * time) / (player.duration || 1)}%`));

  function seek(event) {
    const { left, width } = element.getBoundingClientRect();
    player.seek(((event.clientX - left) / width) * player.duration);
  }

  let isScrubbing = false;
  element.addEventListener("pointerdown", (event) => {
    isScrubbing = !event.button && !event.target.closest("button, .editable");
    if (!isScrubbing) return;
    element.setPointerCapture(event.pointerId);
    seek(event);
  });
  element.addEventListener("pointermove", (event) => {
    if (isScrubbing && element.hasPointerCapture(event.pointerId)) seek(event);
  });
  element.append(cursor);
  return element;
}

/** The style that puts an element over a span of the episode. */
export function placed({ start_s, end_s }, { duration }) {
  const share = (seconds) => `${(100 * seconds) / (duration || 1)}%`;
  return { left: share(start_s), width: share(end_s - start_s) };
}

export class Timeline {
  #names = h(".lane-names");
  #lanes = h("div");
  #draft = h(".draft");
  #dragged = null;

  /** `logLane` is an element to show beneath the other lanes, if the episode has a log. */
  constructor(player, spans, logLane) {
    Object.assign(this, { player, spans, logLane });
    const tracks = scrubbable(h(".tracks", this.#ruler(), this.#lanes, this.#draft), player);
    draggable(tracks, spans, (dragged) => {
      this.#dragged = dragged;
      this.#showDraft();
    });
    this.element = h(".timeline", this.#names, tracks);
    player.watch(() => this.#showDraft());
    spans.watch(() => this.#show());
  }

  #show() {
    const found = this.spans.acts.story.intervals.filter((span) => !span.is_proposal);
    const named = (spans) => [...Map.groupBy(spans, (span) => span.name)];
    const lanesOf = (spans, kind) =>
      named(spans).map(([name, own]) => [name, h(".lane", own.map((s) => this.#found(s, kind)))]);
    const editable = named(this.spans.all);
    if (!editable.some(([name]) => name === USUAL_NAME)) editable.push([USUAL_NAME, []]);
    const { selected } = this.spans;
    const lanes = [
      ...lanesOf(found.filter((span) => span.is_fault), "flagged"),
      ...lanesOf(found.filter((span) => !span.is_fault), "plain"),
      ...(this.logLane ? [["log", this.logLane]] : []),
      ...editable.flatMap(([name, own]) =>
        inRows(own).map((row, at) => [at ? "" : name, this.#editableLane(name, row, selected)]),
      ),
    ];
    const label = ([name, lane]) =>
      h(lane.matches(".editable") ? ".editable" : "div", { title: name }, name);
    fill(this.#names, lanes.map(label));
    fill(this.#lanes, lanes.map(([, lane]) => lane));
    this.#showDraft();
  }

  #showDraft() {
    const { markStart, marked } = this.spans;
    const mark = markStart !== null && (marked ?? { start_s: markStart, end_s: markStart });
    const draft = this.#dragged ?? mark;
    this.#draft.hidden = !draft;
    if (draft) Object.assign(this.#draft.style, placed(draft, this.player));
  }

  #found(span, kind) {
    const lines = [`${span.name}, ${timesOf(span)}`, span.topic, span.detail];
    return h(`button.span.${kind}`, {
      title: lines.filter(Boolean).join("\n"),
      ariaLabel: lines[0],
      style: placed(span, this.player),
      onclick: () => this.player.seek(span.start_s),
    });
  }

  #editableLane(name, row, selected) {
    const element = (span) => {
      const label = `${name}, ${timesOf(span)}${span.text ? `: ${span.text}` : ""}`;
      const properties = {
        span,
        title: label + makerOf(span),
        ariaLabel: label,
        ariaPressed: String(isSame(span, selected)),
        style: placed(span, this.player),
        onclick: (event) => event.detail || this.spans.select(span), // by keyboard
      };
      const kind = span.is_proposal ? "proposed" : "marked";
      return h(`button.span.${kind}`, properties, h("i.start"), h("span", span.text), h("i.end"));
    };
    const hint = !row.length && h("span.muted", "Drag here to add one");
    return h(".lane.editable", { spanName: name }, row.map(element), hint);
  }

  #ruler() {
    const { duration } = this.player;
    const step = STEPS_S.find((each) => duration / each <= MOST_TICKS) ?? duration / MOST_TICKS;
    const ticks = Array.from({ length: Math.ceil((0.96 * duration) / step) }, (_, n) => n * step);
    const label = (at) => clock(at).slice(0, step < 1 ? -1 : -3);
    const tick = (at) =>
      h("span", { style: placed({ start_s: at, end_s: at }, this.player) }, label(at));
    return h(".ruler", ticks.map(tick));
  }
}

/** Spans in order of time, dealt into rows so that one does not hide another. */
function inRows(spans) {
  const rows = [[]];
  for (const span of spans) {
    const hasRoom = (row) => {
      const end_s = row.at(-1)?.end_s ?? 0;
      return end_s < span.start_s || isNear(end_s, span.start_s);
    };
    if (!rows.some(hasRoom) && rows.length < MOST_ROWS) rows.push([]);
    (rows.find(hasRoom) ?? rows.at(-1)).push(span);
  }
  return rows;
}
