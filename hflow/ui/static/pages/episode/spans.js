// The spans that people mark and steps propose, and every change to them. A change is the spans
// that it removes and adds. It shows at once, and is saved as one commit.
//
// A span's `start` and `end` are log times as text, or seconds where a person has just set them.
// `start_s` and `end_s` are always seconds on the timeline.

import { fill, h } from "../../dom.js";
import * as format from "../../format.js";
import { refuse, toast } from "../../parts/dialogs.js";
import { keyButtons } from "./keys.js";

export const USUAL_NAME = "subtask";
export const SHORTEST_S = 0.001;
const ROUNDING_S = 1e-6;

export const timesOf = ({ start_s, end_s }) => `${format.clock(start_s)} to ${format.clock(end_s)}`;
export const isNear = (one, other) => Math.abs(one - other) < ROUNDING_S;

const isSameEdge = (one, other, edge) =>
  typeof one[edge] === "string" && typeof other[edge] === "string"
    ? one[edge] === other[edge]
    : isNear(one[`${edge}_s`], other[`${edge}_s`]);
export const isSame = (one, other) =>
  one.name === other?.name && isSameEdge(one, other, "start") && isSameEdge(one, other, "end");

const startingAt = (seconds) => ({ start: seconds, start_s: seconds });
const endingAt = (seconds) => ({ end: seconds, end_s: seconds });
const described = (span) => `${span.name} ${timesOf(span)}${span.text ? `, “${span.text}”` : ""}`;

export class Spans {
  /** Where the span that is being marked starts, if one is. */
  markStart = null;
  #chosen = null;
  #history = [];
  #watchers = [];

  constructor(acts, { used }, player) {
    Object.assign(this, { acts, used, player, sha256: acts.story.sha256 });
    acts.watch(() => this.#changed());
  }

  watch(watcher) {
    this.#watchers.push(watcher);
    watcher();
  }

  /** As they will be once the pending changes are saved, by name and then by time. */
  get all() {
    let { spans } = this.acts.story;
    for (const { route, body } of this.acts.pending) {
      if (route !== "spans") continue;
      const stays = (span) => !body.removed.some((removed) => isSame(removed, span));
      spans = [...spans.filter(stays), ...body.added];
    }
    return spans.toSorted((a, b) => a.name.localeCompare(b.name) || a.start_s - b.start_s);
  }

  get selected() {
    return this.all.find((span) => isSame(span, this.#chosen));
  }

  select(span) {
    this.#chosen = span;
    if (span) this.player.seek(span.start_s);
    this.#changed();
  }

  startMark(time) {
    this.markStart = time;
    this.#changed();
  }

  /** From the mark to the cursor, if that is a span. */
  get marked() {
    const { markStart, player } = this;
    if (markStart === null || Math.abs(markStart - player.time) < SHORTEST_S) return null;
    const [start_s, end_s] = [markStart, player.time].sort((a, b) => a - b);
    return { start_s, end_s };
  }

  keys() {
    const onSelected = (action) => () =>
      this.selected ? action(this.selected) : refuse("Select a span first: click it, or press K.");
    const moveEdge = (edge) => (span) => this.reshape(span, { [edge]: this.player.time });
    const withdraw = onSelected((span) => this.#withdraw(span));
    return [
      ["i", "Start a span here", () => this.startMark(this.player.time)],
      ["w", "End it here, and give it words", () => this.#endWithWords()],
      ["o", "End it here, and name it", () => this.#endWithName()],
      ["j", "Select the previous span", () => this.#step(-1)],
      ["k", "Select the next span", () => this.#step(1)],
      ["e", "Edit its words", onSelected((span) => this.reword(span))],
      ["m", "Rename it", onSelected((span) => this.#rename(span))],
      ["[", "Move its start here", onSelected(moveEdge("start_s"))],
      ["]", "Move its end here", onSelected(moveEdge("end_s"))],
      ["d", "Split it here", onSelected((span) => this.#split(span))],
      ["a", "Accept it, and select the next", onSelected((span) => this.#accept(span))],
      ["y", "Accept all of its name", onSelected((span) => this.#acceptAll(span))],
      ["Delete", "Withdraw it", withdraw],
      ["Backspace", null, withdraw],
      ["z", "Undo the last change", () => this.#undo()],
    ];
  }

  toolbar() {
    const [keyed, element] = [keyButtons(this.keys()), h(".span-tools")];
    this.watch(() => {
      const span = this.selected;
      const ending = [keyed("w", "End with words"), keyed("o", "End with a name")];
      const undo = keyed("z", "Undo", { disabled: !this.#history.length });
      const selected = span && [
        h(
          "p",
          h("strong", span.text ?? span.name),
          h("span.muted", ` ${span.text ? `${span.name}, ` : ""}${timesOf(span)}`, makerOf(span)),
        ),
        h(
          ".row",
          span.is_proposal && [keyed("a", "Accept"), keyed("y", "Accept all")],
          [keyed("e", "Words"), keyed("d", "Split"), keyed("[", "Start here")],
          [keyed("]", "End here"), keyed("m", "Rename"), keyed("Delete", "Withdraw")],
        ),
      ];
      const next = keyed("k", "Next span", { disabled: !this.all.length });
      fill(element, h(".row", keyed("i", "Start"), ending, next, undo), selected);
    });
    return element;
  }

  /** Asks for its words first. */
  add(name, { start_s, end_s }, edges = {}) {
    const span = { name, ...startingAt(start_s), ...endingAt(end_s), ...edges };
    this.#askForWords(span, (text) => {
      this.markStart = null;
      this.#change([], [{ ...span, text }], { typed: text });
    });
  }

  reword(span) {
    this.#askForWords(span, (text) => this.#change([span], [{ ...span, text }], { typed: text }));
  }

  /** The spans of its name that end where it starts, and those that start where it ends. */
  neighboursOf(span) {
    const lane = this.all.filter(({ name }) => name === span.name);
    return {
      before: lane.filter(({ end_s }) => isNear(end_s, span.start_s)),
      after: lane.filter(({ start_s }) => isNear(start_s, span.end_s)),
    };
  }

  /** Unless it moves `alone`, a neighbour's edge goes with it, so that no gap or overlap opens. */
  reshape(span, { start_s = span.start_s, end_s = span.end_s }, alone = false) {
    const { before = [], after = [] } = alone ? {} : this.neighboursOf(span);
    const [startMoves, endMoves] = [!isNear(start_s, span.start_s), !isNear(end_s, span.end_s)];
    if (!startMoves && !endMoves) return;
    const edges = { ...(startMoves && startingAt(start_s)), ...(endMoves && endingAt(end_s)) };
    const moves = [
      [span, edges],
      ...(startMoves ? before.map((each) => [each, endingAt(start_s)]) : []),
      ...(endMoves ? after.map((each) => [each, startingAt(end_s)]) : []),
    ];
    const added = moves.map(([each, to]) => ({ ...each, ...to }));
    if (added.some((each) => each.end_s - each.start_s < SHORTEST_S / 2)) {
      return refuse("That would leave nothing of this span, or of the one beside it.");
    }
    this.#change(moves.map(([each]) => each), added);
  }

  /** With no mark, it starts where the one before it ended. */
  #endWithWords() {
    const [name, end_s] = [this.selected?.name ?? USUAL_NAME, this.player.time];
    if (this.marked) return this.add(name, this.marked);
    const earlier = this.all.filter((span) => span.name === name && span.start_s < end_s);
    const last = earlier.toSorted((a, b) => a.end_s - b.end_s).at(-1);
    const start_s = last?.end_s ?? 0;
    if (this.markStart !== null || end_s - start_s < SHORTEST_S) {
      return refuse("Press I where the span starts, and W where it ends.");
    }
    this.add(name, { start_s, end_s }, last && { start: last.end });
  }

  #endWithName() {
    const { marked } = this;
    if (!marked) return refuse("Press I where the span starts, and O where it ends.");
    this.player.pause();
    const span = { ...startingAt(marked.start_s), ...endingAt(marked.end_s) };
    const hint = `${timesOf(span)}. Clips can avoid it by this name.`;
    const options = { suggestions: this.used.mark.name, hint, required: true };
    const subject = `name ${timesOf(span)}`;
    this.acts.ask(subject, "What happens here?", options, (name) => {
      this.markStart = null;
      this.#change([], [{ ...span, name }], { subject, typed: name, selects: this.#chosen });
    });
  }

  #askForWords(span, answer) {
    this.player.pause();
    const suggestions = this.used.mark.text;
    const options = { value: span.text ?? "", suggestions, hint: timesOf(span) };
    const title = `Words for this ${span.name}`;
    this.acts.ask(subjectOf(span), title, options, (text) => answer(text || null));
  }

  #rename(span) {
    const hint = "Spans of one name share a lane, and a curation picks them by it.";
    const options = { value: span.name, suggestions: this.used.mark.name, hint, required: true };
    const subject = `name of ${subjectOf(span)}`;
    this.acts.ask(subject, "Rename this span", options, (name) =>
      this.#change([span], [{ ...span, name }], { subject, typed: name }),
    );
  }

  #split(span) {
    const { time } = this.player;
    if (Math.min(time - span.start_s, span.end_s - time) < SHORTEST_S) {
      return refuse("Move the cursor into the selected span, to where it should be split.");
    }
    this.#change([span], [{ ...span, ...startingAt(time) }, { ...span, ...endingAt(time) }]);
  }

  #withdraw(span) {
    this.#change([span], [], { what: `the withdrawal of ${described(span)}` });
  }

  #accept(span) {
    if (span.is_proposal) this.#change([span], [span], { isFinal: true });
    const lane = this.all.filter(({ name }) => name === span.name);
    const next = lane[lane.findIndex((each) => isSame(each, span)) + 1];
    if (next) this.select(next);
  }

  #acceptAll({ name }) {
    const proposed = this.all.filter((span) => span.name === name && span.is_proposal);
    const spans = proposed.filter((span, at) => !isSame(span, proposed[at - 1]));
    if (!spans.length) return refuse(`No span of ${name} is still a proposal.`);
    const what = `${format.plural(spans.length, "span")} of ${name}`;
    this.#change(proposed, spans, { what, selects: this.#chosen, isFinal: true });
  }

  #step(by) {
    const { all, selected } = this;
    if (!all.length) return refuse("This episode has no spans yet.");
    const underCursor = Math.max(all.findIndex(({ end_s }) => end_s > this.player.time), 0);
    const at = all.findLastIndex((span) => isSame(span, selected));
    const first = all.findIndex((span) => isSame(span, selected));
    this.select(all.at(selected ? ((by > 0 ? at : first) + by) % all.length : underCursor));
  }

  #undo() {
    const last = this.#history.pop();
    if (!last) return refuse("There is no change of a span to undo.");
    const what = "the undoing of a change";
    if (!last.isFinal) return this.#send(last.added, last.removed, { what });
    toast("An accepted span stays yours. You can still change or withdraw it.", "info");
    this.#changed();
  }

  async #change(removed, added, options = {}) {
    const change = { removed, added, isFinal: options.isFinal };
    this.#history.push(change);
    if (await this.#send(removed, added, options)) return;
    this.#history = this.#history.filter((each) => each !== change);
    this.#changed();
  }

  #send(removed, added, { subject, typed, what, selects = added[0] }) {
    what ??= added.length > 1 ? `${added.length} spans of ${added[0].name}` : described(added[0]);
    const change = [...removed, ...added].map(described).join();
    subject ??= typed === undefined ? change : subjectOf(added[0]);
    const own = added.map((span) => ({ ...span, is_proposal: false, made_by: null }));
    const body = { sha256: this.sha256, removed, added: own };
    this.#chosen = selects;
    return this.acts.send({ subject, route: "spans", body, what, typed });
  }

  #changed() {
    for (const watcher of this.#watchers) watcher();
  }
}

const subjectOf = (span) => `words of ${span.name} ${timesOf(span)}`;

export function makerOf({ made_by, is_proposal }) {
  return made_by ? `, ${is_proposal ? "proposed by" : "by"} ${made_by}` : "";
}
