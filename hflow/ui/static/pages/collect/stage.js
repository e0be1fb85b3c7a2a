// What the operator reads from across the room: the phase, the time left, and what to do.

import { h } from "../../dom.js";
import { count, plural } from "../../format.js";
import { button } from "../../parts/blocks.js";
import { keyName } from "../episode/keys.js";
import { advance, leave, rerecord, resume, stop } from "./acts.js";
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

const lackVerdicts = ({ standings }) => (standings.unchecked ?? 0) + (standings.pending ?? 0);

/** A session is not done until each take that counts has its verdict. */
export function titleOf(session) {
  const { phase, obstacle, standings } = session;
  if (phase === "done" && standings.checking) return "Checking";
  if (phase === "done" && lackVerdicts(session)) return "Not all checked";
  return obstacle ? "Waiting" : TITLES[phase];
}

export function timeLeft({ phase, elapsed_s, limit_s, obstacle }) {
  if (limit_s == null || obstacle) return "";
  const seconds = Math.max(Math.ceil(limit_s - elapsed_s), 0);
  if (phase === "countdown") return String(seconds);
  return `${Math.floor(seconds / 60)}:${String(seconds % 60).padStart(2, "0")}`;
}

function controls({ session, script }) {
  const { phase, obstacle, latest, done, total } = session;
  const isOn = phase === "recording" || phase === "saving";
  const canRerecord = isOn || (latest && !latest.is_discarded && !latest.is_missing);
  const again = canRerecord && keyed("ArrowLeft", "Re-record", rerecord);
  if (!session.is_running) {
    const canGoOn = done < total && script.is_ready;
    return [again, canGoOn && keyed(" ", "Go on", resume, "primary"), button("New session", leave)];
  }
  const start = obstacle ? "Start anyway" : "Start now";
  const next = isOn ? "End take" : phase === "rest" ? "Skip rest" : start;
  return [again, keyed("Escape", "Stop", stop), keyed("ArrowRight", next, advance)];
}

function tally(session) {
  const { kept, done, total, standings, uncatalogued, without_outcome } = session;
  const some = (number, words) => number && `${count(number)} ${words}`;
  const outstanding = (standings.checking ?? 0) + lackVerdicts(session);
  const notes = [
    outstanding && `${plural(outstanding, "verdict")} outstanding`,
    !outstanding && uncatalogued && `the catalog is behind on ${plural(uncatalogued, "take")}`,
    some(kept - done, "more than planned"),
    kept > done && some(total - done, "still to record"),
    some(standings.quarantined, "quarantined"),
    some(standings.doubtful, "doubtful"),
    some(without_outcome, "with no outcome"),
    standings.missing && `${plural(standings.missing, "take")} missing`,
    standings.discarded && `${plural(standings.discarded, "take")} discarded`,
  ];
  const unbroken = notes.filter(Boolean).map((note) => note.replaceAll(" ", "\u00a0"));
  const figure = `${count(kept)} of ${plural(total, "episode")}`;
  return [h("p.order", figure), h("p.aside", unbroken.join("\u00a0· "))];
}

function brief({ phase, trial, obstacle, total }) {
  if (obstacle) return [h("p.order", "It starts once the fault is gone")];
  const place = trial.of < total && `trial ${trial.number} of ${trial.of}`;
  const aside = [trial.instruction && trial.condition, place].filter(Boolean).join(" · ");
  const order = trial.instruction || trial.condition;
  const style = { "--shrink": Math.min(Math.sqrt(FULL_SIZE_LETTERS / order.length), 1) };
  const lead = phase === "rest" && h("span.muted", "Next: ");
  return [h("p.order", { style }, lead, order), h("p.aside", aside)];
}

export function stage(soundButton) {
  const [title, place, time, bar] = [h("h1"), h("span.place"), h("time"), h(".bar-left")];
  const steady = ({ session }) => session && { ...session, elapsed_s: null, takes: null };
  const say = ({ session }) => session && (session.is_running ? brief : tally)(session);
  const words = region(steady, say);
  const keys = region(
    (state) => state.session && controls(state).map((each) => each?.textContent),
    (state) => state.session && controls(state),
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
    const { phase, is_running, obstacle, done, total, elapsed_s, limit_s } = session;
    title.textContent = titleOf(session);
    const isUnfinished = phase === "done" && title.textContent !== TITLES.done;
    element.className = `card podium ${isUnfinished ? "unfinished" : phase}`;
    const episode = `Episode ${Math.min(done + 1, total)} of ${total}`;
    place.textContent = is_running ? episode : settings.dataset;
    time.textContent = timeLeft(session);
    const share = limit_s && !obstacle ? 1 - elapsed_s / limit_s : 0;
    bar.style.setProperty("--share", `${100 * Math.max(share, 0)}%`);
  }

  return { element, update };
}
