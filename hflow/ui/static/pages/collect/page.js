// Collect. The session runs on the server: this shows its state, and passes on the keys.

import { h } from "../../dom.js";
import { empty } from "../../parts/blocks.js";
import { listen } from "../episode/keys.js";
import { advance, redo, rerecord, resume, setOutcome } from "./acts.js";
import { banners, cameras, streams, troubles } from "./diagnostics.js";
import { form } from "./form.js";
import { current, followClosely, refresh } from "./live.js";
import { soundButton } from "./sounds.js";
import { stage } from "./stage.js";
import { lastTake, takes } from "./takes.js";

const noScript = () =>
  empty(
    "No recording script",
    h("p", "To record episodes from this page, start it with your script."),
    h("code", "hflow ui -w WORKSPACE --collect rig.py"),
  );

/** A button changes with its first click, so the second of a double click would hit another. */
function ignoreSecondClick(event) {
  if (event.detail > 1 && event.target.closest("button")) event.stopPropagation();
}

const inSession = (action) => () => current().session && action();

/** Esc works on every page, and is in frame.js. */
const KEYS = [
  ["ArrowRight", "End the take, or skip the rest", inSession(advance)],
  ["ArrowLeft", "Re-record", inSession(rerecord)],
  [" ", "Go on after a stop", inSession(resume)],
  ["s", "Success", inSession(() => setOutcome(true))],
  ["f", "Failure", inSession(() => setOutcome(false))],
  ["u", "Withdraw the outcome", inSession(() => setOutcome(null))],
  ["r", "Redo the take on offer", inSession(redo)],
];

export async function collect({ signal }) {
  await refresh(signal);
  signal.throwIfAborted();
  if (!current()) return noScript();

  const parts = {
    troubles: troubles(),
    form: form(),
    stage: stage(soundButton()),
    lastTake: lastTake(),
    banners: banners(),
    cameras: cameras(),
    streams: streams(),
    takes: takes(),
  };
  const placed = (...names) => names.map((name) => parts[name].element);
  const front = h(".front", placed("troubles", "form", "stage", "lastTake"));
  const side = h(".side", placed("banners", "cameras", "streams"));
  const page = h(".collect", h(".floor", front, side), placed("takes"));
  page.addEventListener("click", ignoreSecondClick, { capture: true });

  function show(state) {
    for (const part of Object.values(parts)) part.update(state);
    page.classList.toggle("in-session", Boolean(state.session));
    page.classList.toggle("cut-off", Boolean(state.cut_off));
    page.classList.toggle("unheard", Boolean(state.script.trouble));
  }

  listen(KEYS, signal);
  followClosely(show, signal);
  return page;
}
