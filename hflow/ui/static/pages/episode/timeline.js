// The scrubber, and a lane for each kind of flagged or marked interval.

import { fill, h } from "../../dom.js";
import { clock } from "../../format.js";

const STEPS_S = [0.1, 0.2, 0.5, 1, 2, 5, 10, 15, 30, 60, 120, 300, 600, 1800, 3600];
const MOST_TICKS = 10;

/** Makes an element's width stand for the episode: it shows the cursor, and dragging seeks. */
export function scrubbable(element, player) {
  const cursor = h(".cursor");
  player.watch((time) => (cursor.style.left = `${(100 * time) / (player.duration || 1)}%`));

  function seek(event) {
    const { left, width } = element.getBoundingClientRect();
    player.seek(((event.clientX - left) / width) * player.duration);
  }

  element.addEventListener("pointerdown", (event) => {
    if (event.button || event.target.closest("button")) return;
    element.setPointerCapture(event.pointerId);
    seek(event);
  });
  element.addEventListener("pointermove", (e) => element.hasPointerCapture(e.pointerId) && seek(e));
  element.append(cursor);
  return element;
}

export class Timeline {
  /** Where the interval that is being marked starts, if one is. */
  markStart = null;
  #names = h(".lane-names");
  #lanes = h("div");
  #draft = h(".draft");

  constructor(player) {
    this.player = player;
    const tracks = scrubbable(h(".tracks", this.#ruler(), this.#lanes, this.#draft), player);
    this.element = h(".timeline", this.#names, tracks);
    player.watch((time) => {
      this.#draft.hidden = this.markStart === null;
      const [start_s, end_s] = [this.markStart ?? 0, time].sort((a, b) => a - b);
      Object.assign(this.#draft.style, this.#place({ start_s, end_s }));
    });
  }

  startMark(time) {
    this.markStart = time;
    this.player.seek(this.player.time);
  }

  show({ intervals, marks }) {
    const lanesOf = (spans, kind) =>
      [...Map.groupBy(spans, (span) => span.name)].map((lane) => [...lane, kind]);
    const lanes = [
      ...lanesOf(intervals.filter((span) => span.is_fault), "flagged"),
      ...lanesOf(intervals.filter((span) => !span.is_fault), "plain"),
      ...lanesOf(marks.filter((mark) => mark.current), "marked"),
    ];
    const label = ([name]) => h("div", { title: name }, name);
    fill(this.#names, lanes.map(label));
    fill(
      this.#lanes,
      lanes.map(([, spans, kind]) => h(".lane", spans.map((span) => this.#span(span, kind)))),
    );
  }

  #span(span, kind) {
    const { name, topic, start_s, end_s, detail, note, author } = span;
    const lines = [`${name}, ${clock(start_s)} to ${clock(end_s)}`, topic, detail, note, author];
    return h(`button.span.${kind}`, {
      title: lines.filter(Boolean).join("\n"),
      ariaLabel: lines[0],
      style: this.#place(span),
      onclick: () => this.player.seek(start_s),
    });
  }

  #place({ start_s, end_s }) {
    const share = (seconds) => `${(100 * seconds) / (this.player.duration || 1)}%`;
    return { left: share(start_s), width: share(end_s - start_s) };
  }

  #ruler() {
    const { duration } = this.player;
    const step = STEPS_S.find((each) => duration / each <= MOST_TICKS) ?? duration / MOST_TICKS;
    const ticks = Array.from({ length: Math.ceil((0.96 * duration) / step) }, (_, n) => n * step);
    const label = (at) => clock(at).slice(0, step < 1 ? -1 : -3);
    const tick = (at) => h("span", { style: this.#place({ start_s: at, end_s: at }) }, label(at));
    return h(".ruler", ticks.map(tick));
  }
}
