// Beeps, for an operator whose eyes are on the robot.

import { button } from "../../parts/blocks.js";
import { alertsOf } from "./diagnostics.js";

const SETTING = "hflow-silent";
const NOTE_S = 0.14;
const TUNES = { tick: [660], start: [990, 990], end: [660, 440], trouble: [220, 180, 220, 180] };

let audio;

function play(notes) {
  if (localStorage.getItem(SETTING) || !navigator.userActivation?.hasBeenActive) return;
  audio ??= new AudioContext();
  const tone = new OscillatorNode(audio, { type: "triangle" });
  const timeOf = (note) => audio.currentTime + note * NOTE_S;
  notes.forEach((hertz, note) => tone.frequency.setValueAtTime(hertz, timeOf(note)));
  tone.connect(new GainNode(audio, { gain: 0.25 })).connect(audio.destination);
  tone.start();
  tone.stop(timeOf(notes.length));
}

function cuesOf(state) {
  const { phase, elapsed_s, obstacle, offer } = state.session ?? {};
  const alerts = alertsOf(state).map(({ topic, code }) => topic + code);
  return {
    tick: phase === "countdown" && !obstacle ? [Math.floor(elapsed_s)] : [],
    start: phase === "recording" ? [phase] : [],
    end: ["saving", "rest", "done", "stopped"].includes(phase) ? ["over"] : [],
    trouble: [state.cut_off, state.script.trouble, offer?.number, ...alerts].filter(Boolean),
  };
}

export function sounds() {
  const label = () => (localStorage.getItem(SETTING) ? "Sound off" : "Sound on");
  const toggle = button(label(), flip, "quiet");
  let heard;

  function flip() {
    if (localStorage.getItem(SETTING)) localStorage.removeItem(SETTING);
    else localStorage.setItem(SETTING, "true");
    toggle.textContent = label();
  }

  function update(state) {
    const cues = cuesOf(state);
    const isNew = (name) => cues[name].some((cue) => !heard[name].includes(cue));
    const name = heard && state.session && Object.keys(cues).findLast(isNew);
    if (name) play(TUNES[name]);
    heard = cues;
  }

  return { button: toggle, update };
}
