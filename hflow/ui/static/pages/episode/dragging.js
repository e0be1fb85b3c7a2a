// The pointer on the lanes of spans: it selects one, moves it or an edge, or draws a new one.

import { SHORTEST_S } from "./spans.js";

const LEAST_DRAG_PX = 4;

const clamp = (value, low, high) => Math.min(Math.max(value, low), high);

/** `ondraft` is given the times that a drag has reached, and null when it ends. */
export function draggable(tracks, spans, ondraft) {
  const { player } = spans;
  let drag = null;
  let pressed = null;

  function timeAt({ clientX }) {
    const { left, width } = tracks.getBoundingClientRect();
    return clamp((clientX - left) / width, 0, 1) * player.duration;
  }

  /** An edge stops short of the span's other edge, and of the far edge of a neighbour. */
  function timesAt(event) {
    const { span, edge, from_s } = drag;
    const time = timeAt(event);
    if (!span) return { start_s: Math.min(from_s, time), end_s: Math.max(from_s, time) };
    const { before = [], after = [] } = event.shiftKey ? {} : spans.neighboursOf(span);
    const least_s = Math.max(player.frame, SHORTEST_S);
    const first_s = Math.max(0, ...before.map(({ start_s }) => start_s + least_s));
    const last_s = Math.min(player.duration, ...after.map(({ end_s }) => end_s - least_s));
    const { start_s, end_s } = span;
    const back = edge === "end" ? start_s + least_s - end_s : first_s - start_s;
    const on = edge === "start" ? end_s - least_s - start_s : last_s - end_s;
    const by = clamp(time - from_s, Math.min(back, 0), Math.max(on, 0));
    return {
      start_s: start_s + (edge === "end" ? 0 : by),
      end_s: end_s + (edge === "start" ? 0 : by),
    };
  }

  function stop() {
    drag = null;
    ondraft(null);
  }

  // The tracks hold the pointer, since a save that returns meanwhile draws the lanes anew.
  tracks.addEventListener("pointerdown", (event) => {
    const lane = event.target.closest(".editable");
    pressed = event.target.closest(".span")?.span;
    if (event.button || !lane) return;
    const edge = event.target.closest("i")?.className;
    drag = { name: lane.spanName, span: pressed, edge, from_s: timeAt(event), x: event.clientX };
    tracks.setPointerCapture(event.pointerId);
  });
  tracks.addEventListener("pointermove", (event) => {
    if (!drag || !(drag.hasMoved ||= Math.abs(event.clientX - drag.x) >= LEAST_DRAG_PX)) return;
    const times = timesAt(event);
    player.pause();
    player.seek(drag.span ? times[drag.edge === "end" ? "end_s" : "start_s"] : timeAt(event));
    ondraft(times);
  });
  tracks.addEventListener("pointerup", (event) => {
    if (!drag) return;
    const [{ name, span, hasMoved, from_s }, times] = [drag, timesAt(event)];
    stop();
    if (!hasMoved) {
      spans.select(span);
      if (!span) player.seek(from_s);
    } else if (span) spans.reshape(span, times, event.shiftKey);
    else if (times.end_s - times.start_s >= SHORTEST_S) spans.add(name, times);
  });
  tracks.addEventListener("pointercancel", stop);
  tracks.addEventListener("dblclick", () => {
    if (pressed && spans.selected) spans.reword(spans.selected);
  });
}
