// Regions that a person draws for every export to cover, and a preview of what an export hides.

import { get } from "../../api.js";
import { fill, h } from "../../dom.js";
import { button, card, select } from "../../parts/blocks.js";
import { refuse, toast } from "../../parts/dialogs.js";
import { keyButtons } from "./keys.js";
import { timesOf } from "./spans.js";

/** So that a region takes in the frame that it was drawn on. */
const PAST_THE_CURSOR_S = 0.002;

export class Redaction {
  element = h("div");
  #isDrawing = false;
  #isPreviewing = false;
  /** By name, the boxes that are to be covered. Each gets its `patches` when they have loaded. */
  #covers = new Map();
  #blank = { name: "" };

  constructor(acts, player, spans) {
    Object.assign(this, { acts, player, spans, sha256: acts.story.sha256 });
    this.boxNames = acts.story.player.box_names;
    for (const { topic, overlay } of player.cameras) overlay.listen((box) => this.#add(topic, box));
    acts.watch((story) => {
      if (this.#blank.name && this.#blank.story !== story) this.#setBlank(this.#blank.name);
      this.#show();
    });
  }

  keys() {
    return [
      ["b", "Draw a region to cover", () => this.#setDrawing(!this.#isDrawing)],
      ["v", "Preview the redaction", () => this.#setPreviewing(!this.#isPreviewing)],
      ["Escape", null, () => this.#isDrawing && this.#setDrawing(false)],
    ];
  }

  #setDrawing(isDrawing) {
    if (!this.player.cameras.length) return refuse("This episode has no camera to draw on.");
    this.#isDrawing = isDrawing;
    this.player.element.classList.toggle("drawing", isDrawing);
    if (isDrawing) {
      this.player.pause();
      this.player.element.scrollIntoView({ block: "nearest" });
      toast("Drag over the part of a picture that is to be covered", "info");
    }
    this.#show();
  }

  /** The first preview covers all the boxes that steps have stored. */
  #setPreviewing(isPreviewing) {
    this.#isPreviewing = isPreviewing;
    if (isPreviewing && !this.#covers.size) this.boxNames.forEach((n) => this.#toggleCover(n));
    this.#show();
  }

  #toggleCover(name) {
    if (!this.#covers.delete(name)) this.#covers.set(name, this.#load("cover", name));
    this.#show();
  }

  #setBlank(name) {
    const earlier = this.#blank.name === name && this.#blank.patches;
    this.#blank = name ? this.#load("blank", name) : { name };
    Object.assign(this.#blank, { story: this.acts.story }, earlier && { patches: earlier });
    this.#show();
  }

  #load(option, name) {
    const layer = { name, flag: `--${option} ${name}`, isLoading: true };
    get(`${this.acts.path}/${option}`, { name }, this.acts.signal)
      .catch((error) => ({ problem: error.message }))
      .then((answer) => {
        Object.assign(layer, answer, { isLoading: false });
        this.#show();
      });
    return layer;
  }

  #add(topic, box) {
    const { marked } = this.spans;
    this.#setDrawing(false);
    const when = marked ? `from ${timesOf(marked)}` : "for the whole episode";
    const span = marked && { start: marked.start_s, end: marked.end_s + PAST_THE_CURSOR_S };
    const hint = `Every later export covers it ${when}.`;
    this.acts.ask("region", "What does it hide?", { hint, action: "Cover it" }, (note) => {
      if (marked) this.spans.startMark(null);
      const what = `a region of ${topic} ${when}${note ? `, “${note}”` : ""}`;
      const body = { sha256: this.sha256, topic, box, note, ...span };
      this.acts.send({ subject: `region ${topic} ${box}`, route: "regions", body, what });
    });
  }

  #withdraw({ topic, box, start, end }) {
    const body = { sha256: this.sha256, topic, box, start, end, withdraw: true };
    const what = `the withdrawal of a region of ${topic}`;
    const act = { subject: `region ${topic} ${box}`, route: "regions", body, what };
    this.acts.send(act, "Withdrew the region");
  }

  #show() {
    const { regions = [] } = this.acts.story;
    const saving = this.acts.pending
      .filter(({ route, body }) => route === "regions" && !body.withdraw)
      .map(({ body }) => body);
    const covers = [...this.#covers.values()];
    const blanks = this.#blank.name ? [this.#blank] : [];
    for (const { topic, overlay } of this.player.screens) {
      const patchesOf = ({ patches = {} }) => (Object.hasOwn(patches, topic) ? patches[topic] : []);
      overlay.show([
        ...covers.map((layer) => ["box", patchesOf(layer)]),
        ...regions.map((each) => ["region", (each.topic === topic && each.patches) || []]),
        ["drawn", saving.filter((r) => r.topic === topic).map(({ box }) => [0, Infinity, ...box])],
        ...(this.#isPreviewing ? blanks.map((layer) => ["blank", patchesOf(layer)]) : []),
      ]);
    }
    this.player.element.classList.toggle("previewing", this.#isPreviewing);
    const keyed = keyButtons(this.keys());
    const toggle = (key, label, isOn) => keyed(key, label, { ariaPressed: String(isOn) }, "info");
    const body = h(
      ".redaction",
      h(
        ".pair",
        toggle("b", "Draw a region", this.#isDrawing),
        toggle("v", "Preview", this.#isPreviewing),
      ),
      regions.map((region) => this.#regionLine(region)),
      (this.#isPreviewing || covers.length > 0) && this.#options([...covers, ...blanks]),
    );
    fill(this.element, card("Redaction", body));
    this.element.hidden = !this.player.screens.length && !regions.length;
  }

  #regionLine(region) {
    const { topic, note, author, start_s, end_s, problem } = region;
    const isWhole = start_s <= 0 && end_s >= this.player.duration;
    const withdraw = button("×", () => this.#withdraw(region), "quiet");
    withdraw.ariaLabel = `Withdraw the region ${note ?? topic}`;
    const when = h("span.muted", isWhole ? "throughout" : timesOf(region));
    return [
      h(".row.mark", h("span", { title: `${topic}, by ${author}` }, note ?? topic), when, withdraw),
      problem && h("p.problem", `${problem} Exports are refused until it is withdrawn.`),
    ];
  }

  #options(layers) {
    const { intervals, spans } = this.acts.story;
    const names = [...new Set([...intervals, ...spans].map(({ name }) => name))].sort();
    const cover = (name) => {
      const ariaPressed = String(this.#covers.has(name));
      const onclick = () => this.#toggleCover(name);
      return h("button.info", { ariaPressed, onclick }, `Cover ${name}`);
    };
    const choices = [["", "Blank nothing"], ...names.map((name) => [name, `Blank ${name}`])];
    const blank = select("blank", choices, this.#blank.name, (name) => this.#setBlank(name));
    const flags = layers.map(({ flag }) => flag).join(" ");
    const trouble = ({ flag, isLoading, problem, unsearched = [] }) => [
      isLoading && h("p.muted", `Loading ${flag}…`),
      problem && h("p.problem", `The preview lacks ${flag}: ${problem}`),
      unsearched.map((each) => h("p.problem", `${each} was not searched, so ${flag} is refused.`)),
    ];
    return [
      h(".row.options", this.boxNames.map(cover), blank),
      h("p.muted", flags ? ["As exported with ", h("code", flags)] : "As in every export."),
      layers.map(trouble),
      this.player.stills.length > 0 && h("p.muted", "Boxes and regions cover nothing in depth."),
    ];
  }
}
