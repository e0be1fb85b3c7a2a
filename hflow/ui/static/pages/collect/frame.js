// What a session puts on every page: a sign in the bar, Esc, and word of an act that failed.

import { h } from "../../dom.js";
import { button } from "../../parts/blocks.js";
import { stop } from "./acts.js";
import { alertsOf } from "./diagnostics.js";
import { current, dismissFailure, follow, keepPolling } from "./live.js";
import { region } from "./region.js";
import { keyed, timeLeft, titleOf } from "./stage.js";

function sign() {
  const words = h("a", { href: "#/collect" });
  const element = h(".session-sign", { hidden: true }, words, keyed("Escape", "Stop", stop));

  function update(state) {
    const { session, script, cut_off } = state;
    const trouble = cut_off || script.trouble || session?.notice;
    element.hidden = !session?.is_running && !(session?.phase === "stopped" && trouble);
    if (element.hidden) return;
    element.dataset.phase = trouble || alertsOf(state).length ? "trouble" : session.phase;
    element.lastChild.hidden = !session.is_running;
    const text = cut_off ? "No answer" : `${titleOf(session)} ${timeLeft(session)}`.trim();
    if (words.textContent !== text) words.textContent = text;
  }

  return { element, update };
}

const remarks = () =>
  region(
    ({ refusal, failure }) => [refusal, failure],
    ({ refusal, failure }) =>
      h(
        ".remarks",
        failure && h(".failure", { role: "alert" }, failure, button("Dismiss", dismissFailure)),
        refusal && h(".refusal", { role: "status" }, refusal),
      ),
  );

/** In a dialog, or while a region is being drawn, Esc only ends that. */
function stopOnEscape(event) {
  if (event.key !== "Escape" || event.repeat) return;
  if (current()?.session && !document.querySelector("dialog, .drawing")) stop();
}

/** `onphase` is given the title of a running session's phase, or else null. */
export function frameSession(bar, onphase) {
  const parts = [sign(), remarks()];
  bar.querySelector("nav").after(parts[0].element);
  document.body.append(parts[1].element);
  addEventListener("keydown", stopOnEscape, { capture: true });
  follow((state) => {
    for (const part of parts) part.update(state);
    onphase(state.session?.is_running && !state.cut_off ? titleOf(state.session) : null);
  });
  keepPolling();
}
