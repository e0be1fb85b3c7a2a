// Labels and decisions: what a person makes of the episode as a whole.

import { h } from "../../dom.js";
import * as format from "../../format.js";
import { card } from "../../parts/blocks.js";
import { refuse } from "../../parts/dialogs.js";
import { keyButtons } from "./keys.js";

const OWN_KEYS = { failure_cause: "c", note: "t" };

export class Review {
  constructor(acts, { fields, used }) {
    Object.assign(this, { acts, used, offered: new Map(fields) });
    const named = new Set([...this.offered.keys(), ...Object.keys(used.label)]);
    for (const name of ["success", ...Object.keys(OWN_KEYS)]) named.delete(name);
    this.fields = [
      ...Object.entries(OWN_KEYS),
      ...[...named].slice(0, 9).map((name, at) => [name, String(at + 1)]),
    ];
  }

  keys() {
    return [
      ["s", "Success", () => this.#label("success", "true")],
      ["f", "Failure", () => this.#label("success", "false")],
      ["u", "Withdraw the outcome's label", () => this.#label("success", null)],
      ...this.fields.map(([name, key]) => [key, format.sentence(name), () => this.#askFor(name)]),
      ["l", "Any other field", () => this.#askForField()],
      ["r", "Release", () => this.#release()],
      ["x", "Reject", () => this.#decide("reject", "Rejected", "It is kept.")],
    ];
  }

  panel() {
    const { story } = this.acts;
    const keyed = keyButtons(this.keys());
    const outcome = (key, label, value, tone) =>
      keyed(key, label, { ariaPressed: String(story.success === value) }, tone);
    const entry = (key, label, value) =>
      keyed(key, [h("span.muted", label), h("span", value)], {}, "entry");
    const field = ([name, key]) => entry(key, format.sentence(name), fieldOf(story, name));
    const body = h(
      ".review",
      h(".pair", outcome("s", "Success", true, "good"), outcome("f", "Failure", false, "bad")),
      h("div", this.fields.map(field), entry("l", "Another field")),
      h(
        ".pair",
        keyed("r", "Release", { disabled: !story.reasons.length || !!this.#whyNotReleased() }),
        keyed("x", "Reject", { disabled: story.reasons.includes("rejected") }),
      ),
    );
    return card("Review", body);
  }

  /** As it will be once the pending acts are saved. */
  #valueOf(name) {
    const pending = this.acts.pending.findLast(({ subject }) => subject === subjectOf(name));
    return pending ? (pending.typed ?? "") : (fieldOf(this.acts.story, name) ?? "");
  }

  #label(name, value) {
    const what = value ? `${name}: ${value}` : `the withdrawal of ${name}`;
    const body = { fields: { [name]: value } };
    const act = { subject: subjectOf(name), route: "labels", body, what, typed: value };
    this.acts.send(act, value ? undefined : withdrawalNews);
  }

  #askFor(name) {
    const recurs = name !== "note" && Object.hasOwn(this.used.label, name);
    const used = recurs ? this.used.label[name] : [];
    const suggestions = [...new Set([...(this.offered.get(name) ?? []), ...used])];
    const options = { value: this.#valueOf(name), suggestions, hint: "Empty withdraws the label." };
    this.acts.ask(subjectOf(name), format.sentence(name), options, (to) => this.#label(name, to));
  }

  #askForField() {
    const suggestions = Object.keys(this.acts.story.metadata).sort();
    const options = { suggestions, required: true, action: "Next" };
    this.acts.ask("field", "Which field?", options, (name) =>
      name ? this.#askFor(name) : refuse("A field needs a name."),
    );
  }

  /** A pending act may be about to quarantine it, so then the server is the judge. */
  #whyNotReleased() {
    const { story, pending } = this.acts;
    if (story.revocation) return "It is revoked for good.";
    if (!story.uri) return "It has no canonical file, so it cannot be released.";
    return !story.reasons.length && !pending.length && "It is not quarantined.";
  }

  #release() {
    const whyNot = this.#whyNotReleased();
    if (whyNot) return refuse(whyNot);
    const reasons = this.acts.story.reasons.join(", ") || "its quarantine";
    this.#decide("release", "Released", `It overrules ${reasons}.`);
  }

  #decide(verb, done, hint) {
    const action = format.sentence(verb);
    const options = { suggestions: this.used.decision[verb], hint, required: true, action };
    this.acts.ask(verb, `Why ${verb} it?`, options, (why) => {
      const what = `the decision to ${verb} it: ${why}`;
      this.acts.send({ subject: verb, route: verb, body: { why }, what, typed: why }, done);
    });
  }
}

/** However its name was typed. */
const subjectOf = (name) => `label ${name.toLowerCase().replace(/[^\p{L}\p{N}]+/gu, "_")}`;

function fieldOf({ metadata }, name) {
  return Object.entries(metadata).find(([field]) => subjectOf(field) === subjectOf(name))?.[1];
}

function withdrawalNews(story) {
  const { fields: [name], changed } = story.labelling;
  const news = changed ? `Withdrew the label ${name}.` : `There is no label ${name} to withdraw.`;
  const own = fieldOf(story, name);
  return own === undefined ? news : `${news} The recording's own value stands: ${own}.`;
}
