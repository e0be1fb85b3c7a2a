// Typing ahead. Keys pressed while an episode loads are kept for it, and for no other.

import { h } from "../../dom.js";
import { toast } from "../../parts/dialogs.js";

/** The keys with long names that are kept too, each as it is shown. */
const EDITING = {
  Enter: "⏎", Escape: "⎋", Backspace: "⌫", Delete: "⌦",
  ArrowUp: "↑", ArrowDown: "↓", ArrowLeft: "←", ArrowRight: "→",
};

let awaited = null;
let kept = [];
/** Where the kept keys are shown, once their episode has failed to load. */
let notice = null;

addEventListener(
  "keydown",
  (event) => {
    const { key, ctrlKey, metaKey, altKey, repeat, target } = event;
    if (location.hash !== awaited || ctrlKey || metaKey || altKey) return;
    if (key.length > 1 && !Object.hasOwn(EDITING, key)) return;
    if (notice && target.matches("a, button")) return;
    event.preventDefault();
    event.stopPropagation();
    if (!repeat) kept.push(key);
    if (notice) notice.textContent = unused();
  },
  { capture: true },
);
addEventListener("hashchange", () => location.hash !== awaited && dropKeys());

/** From now until the page at this address has loaded. */
export function keepKeys() {
  if (notice) dropKeys();
  awaited = location.hash;
}

/** For an episode that failed to load: an element that shows what was typed, and what still is. */
export function unusedKeys() {
  notice = h("p.problem.unused", unused());
  return notice;
}

/** If one of them turns to yet another episode, the rest wait for that. */
export function pressKeptKeys() {
  awaited = null;
  while (kept.length && !awaited) press(kept.shift());
}

function unused() {
  const typed = kept.map((key) => EDITING[key] ?? key).join("");
  return typed && `The episode did not open, so nothing was done with what you typed: ${typed}`;
}

function dropKeys() {
  if (kept.length) toast(unused(), "bad");
  [awaited, kept, notice] = [null, [], null];
}

/** A browser runs listeners for a key that a script presses, but types nothing. */
function press(key) {
  const dialog = document.querySelector("dialog");
  const input = dialog?.querySelector("input");
  (input ?? document.body).dispatchEvent(new KeyboardEvent("keydown", { key, bubbles: true }));
  if (!dialog) return;
  if (key === "Escape" || (key === "Enter" && !input)) dialog.remove();
  else if (key === "Enter") input.form.requestSubmit();
  else if (key === "Backspace") document.execCommand("delete");
  else if (key === "Delete") document.execCommand("forwardDelete");
  else if (key.length === 1) document.execCommand("insertText", false, key);
}
