// Typing ahead. Keys pressed while the next episode loads are kept for it.

const EDITING = ["Enter", "Escape", "Backspace", "ArrowUp", "ArrowDown", "ArrowLeft", "ArrowRight"];

let awaited = null;
let kept = [];

addEventListener(
  "keydown",
  (event) => {
    const { key, ctrlKey, metaKey, altKey, repeat } = event;
    if (location.hash !== awaited || ctrlKey || metaKey || altKey) return;
    if (key.length > 1 && !EDITING.includes(key)) return;
    event.preventDefault();
    event.stopPropagation();
    if (!repeat) kept.push(key);
  },
  { capture: true },
);
addEventListener("hashchange", () => location.hash !== awaited && forgetKeys());

/** From now until the page at this address has loaded. */
export function keepKeys() {
  awaited = location.hash;
}

export function forgetKeys() {
  [awaited, kept] = [null, []];
}

/** If one of them turns to yet another episode, the rest wait for that. */
export function pressKeptKeys() {
  awaited = null;
  while (kept.length && !awaited) press(kept.shift());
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
  else if (key.length === 1) document.execCommand("insertText", false, key);
}
