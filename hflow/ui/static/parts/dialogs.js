// Dialogs, which all work by keyboard alone, and passing notices.

import { fill, h } from "../dom.js";
import { button } from "./blocks.js";

const SHOWN_MS = 2500;

/** Bad news stays until it is clicked. Any other notice passes, or gives way to the next. */
export function toast(text, tone = "good") {
  const notice = h(`.toast.${tone}`, { onclick: () => notice.remove() }, text);
  const toasts = document.getElementById("toasts");
  const kept = [...toasts.querySelectorAll(".bad")].filter((each) => each.textContent !== text);
  fill(toasts, kept, notice);
  if (tone !== "bad") setTimeout(() => notice.remove(), SHOWN_MS);
}

/** Enter calls `confirm`. If that fails, the dialog stays open and says why. */
export function dialog(title, body, action = null, confirm = null) {
  const problem = h("p.problem");
  const submit = action && h("button.primary", action);
  const close = () => element.remove();

  async function onsubmit(event) {
    event.preventDefault();
    submit.disabled = true;
    problem.textContent = "";
    try {
      const work = confirm();
      if (work instanceof Promise) await work;
      close();
    } catch (error) {
      problem.textContent = error.message;
      submit.disabled = false;
    }
  }

  const footer = h("footer", button(action ? "Cancel" : "Close", close), submit);
  const form = h("form", { onsubmit }, h("h2", title), body, problem, footer);
  const element = h("dialog", { oncancel: close }, form);
  document.body.append(element);
  element.showModal();
  addEventListener("hashchange", close, { once: true });
  return element;
}

/** Says why a key did nothing, and takes the words that follow it, which are no shortcuts. */
export function refuse(why) {
  dialog(why, null).onkeydown = (event) => {
    if (event.key === " ") event.preventDefault();
  };
}

/** Asks for a line of text. Typing narrows the suggestions, and the arrow keys pick one. */
export function ask(title, { value = "", suggestions = [], hint, required, action }, answer) {
  const input = h("input", { value, required, ariaLabel: title, autocomplete: "off" });
  const list = h(".suggestions");
  let offered = [];

  function offer(typed) {
    offered = suggestions.filter((word) => word.toLowerCase().includes(typed.toLowerCase()));
    fill(list, offered.map((word) => button(word, () => pick(word).form.requestSubmit(), "quiet")));
  }

  function pick(word) {
    [...list.children].forEach((each, at) => (each.ariaCurrent = offered[at] === word || null));
    list.querySelector("[aria-current]").scrollIntoView({ block: "nearest" });
    return Object.assign(input, { value: word });
  }

  input.oninput = () => offer(input.value);
  input.onkeydown = (event) => {
    const step = { ArrowDown: 1, ArrowUp: -1 }[event.key];
    if (!step || !offered.length) return;
    event.preventDefault();
    const at = [...list.children].findIndex((each) => each.ariaCurrent);
    pick(offered.at((at < 0 ? Math.min(step, 0) : at + step) % offered.length));
  };
  offer("");
  const body = [input, list, hint && h("p.muted", hint)];
  dialog(title, body, action ?? "Save", () => void answer(input.value.trim()));
  input.select();
}
