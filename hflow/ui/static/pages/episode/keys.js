// Keyboard shortcuts. Each is [key, what it does, action, whether holding the key repeats it].
// One with no words for what it does is left out of the list of keys.

import { h } from "../../dom.js";
import { facts } from "../../parts/blocks.js";
import { dialog } from "../../parts/dialogs.js";

const NAMES = { " ": "Space", ArrowLeft: "←", ArrowRight: "→", Escape: "Esc", Delete: "Del" };

export const keyName = (key) => h("kbd", NAMES[key] ?? key.toUpperCase());

/** Gives a maker of buttons, each of which does what one of these keys does. */
export function keyButtons(keys) {
  const actions = new Map(keys.map(([key, , action]) => [key, action]));
  return (key, label, more = {}, kind = "") =>
    h(`button.${kind}`, { onclick: actions.get(key), ...more }, label, keyName(key));
}

/** `onother` is called with any letter or digit that is not among the keys. */
export function listen(keys, signal, onother = null) {
  const { hash } = location;

  function onkeydown(event) {
    if (location.hash !== hash) return; // it is meant for an episode that has yet to load
    if (event.ctrlKey || event.metaKey || event.altKey || document.querySelector("dialog")) return;
    if (event.target.matches("input, textarea, select")) return;
    if (event.key === " " && event.target.matches(":is(button, summary):focus-visible")) return;
    const pressed = event.key.toLowerCase();
    const [, , action, repeats] = keys.find(([key]) => key.toLowerCase() === pressed) ?? [];
    if (!action && !(onother && /^[\p{L}\p{N}]$/u.test(pressed))) return;
    event.preventDefault();
    if (!action) onother(pressed);
    else if (repeats || !event.repeat) action();
  }

  // A control that was clicked gives the keys back to the page.
  const letGo = (event) => event.target.closest("main :is(button, summary, select)")?.blur();
  addEventListener("keydown", onkeydown, { signal });
  addEventListener("change", letGo, { signal });
  addEventListener("click", (e) => e.detail && !e.target.closest("select") && letGo(e), { signal });
}

export function showKeys(groups) {
  const lists = Object.entries(groups)
    .map(([title, keys]) => [title, keys.filter(([, what]) => what)])
    .filter(([, keys]) => keys.length)
    .map(([title, keys]) =>
      h("section", h("h3", title), facts(keys.map(([key, what]) => [keyName(key), what]))),
    );
  dialog("Keys", h(".keys", lists));
}
