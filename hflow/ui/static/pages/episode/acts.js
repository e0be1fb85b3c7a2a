// Saving what a person does on an episode. Acts are sent at once and in order. One that fails is
// kept for this tab, with its text, until it is saved or discarded.

import { record } from "../../api.js";
import { h } from "../../dom.js";
import * as format from "../../format.js";
import { button } from "../../parts/blocks.js";
import { ask, toast } from "../../parts/dialogs.js";

/**
 * An act has a `route` and a `body` to post, and `what` says it in words. It takes the place of an
 * unsaved one with the same `subject`. `typed` is what the person wrote for it.
 */
export class Acts {
  /** Those that the server has yet to answer, oldest first. */
  pending = [];
  #watchers = [];

  constructor(story, path, signal) {
    Object.assign(this, { story, path, signal });
  }

  /** Calls `watcher` with the episode's story, now and whenever it or an act changes. */
  watch(watcher) {
    this.#watchers.push(watcher);
    watcher(this.story);
  }

  /** Says whether it was saved. `done` is the news of that, or makes it from the new story. */
  async send(act, done = `Saved ${act.what}`) {
    this.pending.push(act);
    this.#forget(act.subject);
    toast("Saving…", "info");
    try {
      this.story = await record(`${this.path}/${act.route}`, act.body);
      this.#forget(act.subject);
      const news = typeof done === "string" ? done : done(this.story);
      toast(this.signal.aborted ? `${format.nameOf(this.story)}: ${news}` : news);
      return true;
    } catch (error) {
      this.#keep(act, error.message);
      return false;
    } finally {
      this.pending.shift();
      this.#changed();
    }
  }

  /** Asks for text, starting from any that was typed for this subject and not saved. */
  ask(subject, title, options, answer) {
    const value = this.#unsaved.find((act) => act.subject === subject)?.typed ?? options.value;
    ask(title, { ...options, value }, answer);
    const input = document.querySelector("dialog:last-of-type input");
    const onleaving = () => {
      const typed = input.value.trim();
      if (!input.isConnected || !typed || typed === value) return;
      this.#keep({ subject, typed, what: `“${typed}”` }, "you left the page before pressing Enter");
    };
    this.signal.addEventListener("abort", onleaving);
  }

  banners() {
    const discard = (act) => {
      this.#forget(act.subject);
      toast("Discarded", "info");
    };
    return this.#unsaved.map((act) =>
      h(
        ".notice.bad.unsaved",
        h("p", h("strong", "Not saved: "), act.what, h("span.muted", ` (${act.why})`)),
        act.route && button("Try again", () => this.send(act)),
        button("Discard", () => discard(act), "quiet"),
      ),
    );
  }

  get #unsaved() {
    return JSON.parse(sessionStorage.getItem(`unsaved ${this.path}`)) ?? [];
  }

  set #unsaved(acts) {
    sessionStorage.setItem(`unsaved ${this.path}`, JSON.stringify(acts));
  }

  #keep(act, why) {
    const news = `Not saved for ${format.nameOf(this.story)}: ${act.what} (${why})`;
    const others = this.#unsaved.filter(({ subject }) => subject !== act.subject);
    this.#unsaved = [...others, { ...act, why, news }];
    toast(news, "bad");
  }

  #forget(subject) {
    const { news } = this.#unsaved.find((act) => act.subject === subject) ?? {};
    for (const each of document.querySelectorAll(".toast")) {
      if (each.textContent === news) each.remove();
    }
    this.#unsaved = this.#unsaved.filter((act) => act.subject !== subject);
    this.#changed();
  }

  #changed() {
    if (!this.signal.aborted) for (const watcher of this.#watchers) watcher(this.story);
  }
}
