// Beeps, for an operator whose eyes are on the robot. They begin with the first visit to Collect and
// go on in other pages, so a second browser tab that only shows an episode does not double them.

import { button } from "../../parts/blocks.js";
import { alertsOf } from "./diagnostics.js";
import { follow } from "./live.js";

const SETTING = "hflow-silent";
const NOTE_S = 0.14;
const TUNES = { tick: [660], start: [990, 990], end: [660, 440], trouble: [220, 180, 220, 180] };

let audio, toggle, heard;

const isOff = () => Boolean(localStorage.getItem(SETTING));
/** After a reload, a browser makes no sound until a key is pressed or the page is clicked. */
const isBlocked = () => !isOff() && audio?.state !== "running";

function play(notes) {
  if (isOff() || isBlocked()) return;
  const tone = new OscillatorNode(audio, { type: "triangle" });
  const timeOf = (note) => audio.currentTime + note * NOTE_S;
  notes.forEach((hertz, note) => tone.frequency.setValueAtTime(hertz, timeOf(note)));
  tone.connect(new GainNode(audio, { gain: 0.25 })).connect(audio.destination);
  tone.start();
  tone.stop(timeOf(notes.length));
}

function cuesOf(state) {
  const { phase, elapsed_s, obstacle, offers = [] } = state.session ?? {};
  const alerts = alertsOf(state).map(({ topic, code }) => topic + code);
  return {
    tick: phase === "countdown" && !obstacle ? [Math.floor(elapsed_s)] : [],
    start: phase === "recording" ? [phase] : [],
    end: ["saving", "rest", "done", "stopped"].includes(phase) ? ["over"] : [],
    trouble: [state.cut_off, state.failure, state.script.trouble, ...offers, ...alerts],
  };
}

function relabel() {
  const label = isOff() ? "Sound off" : isBlocked() ? "No sound: click here" : "Sound on";
  if (toggle.textContent !== label) toggle.textContent = label;
  toggle.classList.toggle("blocked", isBlocked());
}

function update(state) {
  if (state.session) audio ??= Object.assign(new AudioContext(), { onstatechange: relabel });
  const cues = cuesOf(state);
  const isNew = (name) => cues[name].some((cue) => cue !== null && !heard[name].includes(cue));
  const name = heard && state.session && Object.keys(cues).findLast(isNew);
  if (name) play(TUNES[name]);
  heard = cues;
  relabel();
}

/** A click on "No sound" has only to unblock it, as any click does. */
function flip() {
  if (isOff()) localStorage.removeItem(SETTING);
  else if (!isBlocked()) localStorage.setItem(SETTING, "true");
  relabel();
}

export function soundButton() {
  if (!toggle) {
    toggle = button("", flip, "quiet");
    for (const type of ["keydown", "click"]) addEventListener(type, () => audio?.resume());
    follow(update);
  }
  return toggle;
}
