// Annotating. Each act is sent at once, in order, and becomes a row of the catalog.

import { record } from "../../api.js";
import { h } from "../../dom.js";
import * as format from "../../format.js";
import { button, card } from "../../parts/blocks.js";
import { ask, refuse, toast } from "../../parts/dialogs.js";
import { keyName } from "./keys.js";

const OWN_KEYS = { failure_cause: "c", note: "t" };

const spanOf = (start_s, end_s) => `${format.clock(start_s)} to ${format.clock(end_s)}`;

export class Review {
  /** `onchange` is given the episode's story after each act. */
  constructor(path, { fields, used }, timeline, onchange) {
    Object.assign(this, { path, used, timeline, onchange, offered: new Map(fields) });
    const named = new Set([...this.offered.keys(), ...Object.keys(used.label)]);
    for (const name of ["success", ...Object.keys(OWN_KEYS)]) named.delete(name);
    this.fields = [
      ...Object.entries(OWN_KEYS),
      ...[...named].slice(0, 9).map((name, at) => [name, String(at + 1)]),
    ];
  }

  keys() {
    const marking = [
      ["i", "Start an interval here", () => this.#startMark()],
      ["o", "End it here, and name it", () => this.#endMark()],
    ];
    return [
      ["s", "Success", () => this.#label("success", "true")],
      ["f", "Failure", () => this.#label("success", "false")],
      ["u", "Withdraw the outcome's label", () => this.#label("success", null)],
      ...this.fields.map(([name, key]) => [key, format.sentence(name), () => this.#askFor(name)]),
      ["l", "Any other field", () => this.#askForField()],
      ...(this.timeline ? marking : []),
      ["r", "Release", () => this.#decide("release", "Released")],
      ["x", "Reject", () => this.#decide("reject", "Rejected")],
    ];
  }

  panel(story) {
    this.story = story;
    const actions = new Map(this.keys().map(([key, , action]) => [key, action]));
    const keyed = (key, label, more = {}, kind = "") =>
      h(`button.${kind}`, { onclick: actions.get(key), ...more }, label, keyName(key));
    const outcome = (key, label, value, tone) =>
      keyed(key, label, { ariaPressed: String(story.success === value) }, tone);
    const entry = (key, label, value) =>
      keyed(key, [h("span.muted", label), h("span", value)], {}, "entry");
    const field = ([name, key]) => entry(key, format.sentence(name), this.#valueOf(name));
    const isRevoked = Boolean(story.revocation);
    const body = h(
      ".review",
      h(".pair", outcome("s", "Success", true, "good"), outcome("f", "Failure", false, "bad")),
      h("div", this.fields.map(field), entry("l", "Another field")),
      this.timeline && h(".pair", keyed("i", "Mark from"), keyed("o", "Mark to")),
      story.marks.filter((mark) => mark.current).map((mark) => this.#markLine(mark)),
      h(
        ".pair",
        keyed("r", "Release", { disabled: !story.reasons.length || !story.uri || isRevoked }),
        keyed("x", "Reject", { disabled: story.reasons.includes("rejected") }),
      ),
    );
    return card("Review", body);
  }

  #markLine({ name, start_s = 0, end_s = 0, commit }) {
    const withdraw = () => this.#send("marks/withdrawal", { commit }, `Withdrew ${name}`);
    return h(
      ".row.mark",
      h("span", name),
      h("span.muted", spanOf(start_s, end_s)),
      Object.assign(button("×", withdraw, "quiet"), { ariaLabel: `Withdraw ${name}` }),
    );
  }

  async #send(route, body, done) {
    toast("Saving…", "info");
    try {
      this.onchange(await record(`${this.path}/${route}`, body));
      toast(done);
    } catch (error) {
      toast(`Not saved for ${format.nameOf(this.story)}: ${error.message}`, "bad");
    }
  }

  #valueOf(name) {
    return Object.hasOwn(this.story.metadata, name) ? this.story.metadata[name] : "";
  }

  #label(name, value) {
    const done = value ? `Saved ${name}: ${value}` : `Withdrew the label ${name}`;
    this.#send("labels", { fields: { [name]: value } }, done);
  }

  #askFor(name) {
    const recurs = name !== "note" && Object.hasOwn(this.used.label, name);
    const used = recurs ? this.used.label[name] : [];
    const suggestions = [...new Set([...(this.offered.get(name) ?? []), ...used])];
    const options = { value: this.#valueOf(name), suggestions, hint: "Empty withdraws the label." };
    ask(format.sentence(name), options, (value) => this.#label(name, value));
  }

  #askForField() {
    const suggestions = Object.keys(this.story.metadata).sort();
    const options = { suggestions, required: true, action: "Next" };
    ask("Which field?", options, (name) => name && this.#askFor(name));
  }

  #decide(verb, done) {
    const { reasons } = this.story;
    if (verb === "release" && !reasons.length) return refuse("It is not quarantined.");
    if (verb === "release" && this.story.revocation) return refuse("It is revoked for good.");
    const hint = verb === "release" ? `It overrules ${reasons.join(", ")}.` : "It is kept.";
    const action = format.sentence(verb);
    const options = { suggestions: this.used.decision[verb], hint, required: true, action };
    ask(`Why ${verb} it?`, options, (why) => this.#send(verb, { why }, done));
  }

  #startMark() {
    this.timeline.startMark(this.timeline.player.time);
  }

  #endMark() {
    const { markStart, player } = this.timeline;
    if (markStart === null || markStart === player.time) {
      return refuse("Press I where the interval starts, and O where it ends.");
    }
    if (player.isPlaying) player.toggle();
    const [start_s, end_s] = [markStart, player.time].sort((a, b) => a - b);
    const hint = `${spanOf(start_s, end_s)}. Clips can avoid it by this name.`;
    const options = { suggestions: this.used.mark.name, hint, required: true };
    ask("What happens here?", options, (name) => {
      this.timeline.startMark(null);
      this.#send("marks", { name, start_s, end_s }, `Marked ${name}`);
    });
  }
}
