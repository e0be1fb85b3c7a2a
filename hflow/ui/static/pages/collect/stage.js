// What the operator reads from across the room: the phase, the time left, and what to do.

import { h } from "../../dom.js";
import { count, plural } from "../../format.js";
import { button } from "../../parts/blocks.js";
import { keyName } from "../episode/keys.js";
import { region } from "./region.js";

const FULL_SIZE_LETTERS = 30;
const TITLES = {
  countdown: "Get ready",
  recording: "Recording",
  saving: "Saving",
  rest: "Rest",
  done: "Done",
  stopped: "Stopped",
};

export const keyed = (key, label, onclick, kind) => button([keyName(key), label], onclick, kind);

function timeLeft({ phase, elapsed_s, limit_s, obstacle }) {
  if (limit_s == null || obstacle) return "";
  const seconds = Math.max(Math.ceil(limit_s - elapsed_s), 0);
  if (phase === "countdown") return String(seconds);
  return `${Math.floor(seconds / 60)}:${String(seconds % 60).padStart(2, "0")}`;
}

function controls({ session, script }, act) {
  const { phase, obstacle, latest, done, total } = session;
  const steer = (key, label, what, kind) => keyed(key, label, () => act(`session/${what}`), kind);
  const isOn = phase === "recording" || phase === "saving";
  const canRerecord = isOn || (latest && !latest.is_discarded);
  const rerecord = canRerecord && steer("ArrowLeft", "Re-record", "rerecord");
  const leave = button("New session", () => act("leave"));
  if (phase === "done") return [rerecord, leave];
  const canGoOn = done < total && script.is_ready;
  if (phase === "stopped") return [canGoOn && steer(" ", "Go on", "resume", "primary"), leave];
  const start = obstacle ? "Start anyway" : "Start now";
  const next = isOn ? "End take" : phase === "rest" ? "Skip rest" : start;
  return [rerecord, steer("Escape", "Stop", "stop"), steer("ArrowRight", next, "advance")];
}

function brief({ phase, trial, obstacle, done, total, ...session }) {
  if (phase === "done" || phase === "stopped") {
    const notes = [
      session.quarantined && `${count(session.quarantined)} quarantined`,
      session.doubtful && `${count(session.doubtful)} doubtful`,
      session.without_outcome && `${count(session.without_outcome)} with no outcome`,
      session.discarded && `${plural(session.discarded, "take")} discarded`,
    ];
    const tally = `${count(done)} of ${plural(total, "episode")}`;
    return [h("p.order", tally), h("p.aside", notes.filter(Boolean).join(" · "))];
  }
  if (obstacle) return [h("p.order", "It starts once the fault is gone")];
  const place = trial.of < total && `trial ${trial.number} of ${trial.of}`;
  const aside = [trial.instruction && trial.condition, place].filter(Boolean).join(" · ");
  const order = trial.instruction || trial.condition;
  const style = { "--shrink": Math.min(Math.sqrt(FULL_SIZE_LETTERS / order.length), 1) };
  const lead = phase === "rest" && h("span.muted", "Next: ");
  return [h("p.order", { style }, lead, order), h("p.aside", aside)];
}

export function stage(act, soundButton) {
  const [title, place, time, bar] = [h("h1"), h("span.place"), h("time"), h(".bar-left")];
  const steady = ({ session }) => session && { ...session, elapsed_s: null, takes: null };
  const words = region(steady, ({ session }) => session && brief(session));
  const keys = region(
    (state) => state.session && controls(state, act).map((each) => each?.textContent),
    (state) => state.session && controls(state, act),
  );
  const element = h(
    "section",
    h("header", title, place, soundButton),
    h(".middle", time, words.element),
    bar,
    h("footer", keys.element),
  );

  function update(state) {
    const { session, settings } = state;
    element.hidden = !session;
    words.update(state);
    keys.update(state);
    if (!session) return void (title.textContent = "Collect");
    const { phase, obstacle, done, total, elapsed_s, limit_s } = session;
    const isOver = phase === "done" || phase === "stopped";
    element.className = `card podium ${phase}`;
    title.textContent = obstacle ? "Waiting" : TITLES[phase];
    place.textContent = isOver ? settings.dataset : `Episode ${done + 1} of ${total}`;
    time.textContent = timeLeft(session);
    const share = limit_s && !obstacle ? 1 - elapsed_s / limit_s : 0;
    bar.style.setProperty("--share", `${100 * Math.max(share, 0)}%`);
  }

  return { element, update };
}
