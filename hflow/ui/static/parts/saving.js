// Saving what a query selects, as a manifest or as CSV.

import { post } from "../api.js";
import { fill, h } from "../dom.js";
import * as format from "../format.js";
import { go } from "../route.js";
import { dialog, toast } from "./dialogs.js";

/** Without it, Excel does not take a file for UTF-8. */
const BYTE_ORDER_MARK = "\ufeff";

export const manifestPath = (reference) => `manifests/${encodeURIComponent(reference)}`;

export async function saveAsCsv(sql, name) {
  const { text, warnings } = await post("sql/csv", { sql });
  const href = URL.createObjectURL(new Blob([BYTE_ORDER_MARK, text], { type: "text/csv" }));
  h("a", { href, download: name }).click();
  URL.revokeObjectURL(href);
  for (const warning of warnings) toast(`Warning about ${name}: ${warning}`, "bad");
}

/**
 * `what` says in words what the query selects. `status` is the one that was filtered for, without
 * which the manifest would be empty. `spans` is given only if the rows can be spans, and says
 * whether they are to be at first.
 */
export function saveAsManifest(sql, { what, status, spans, onsaved }) {
  const name = h("input", { required: true, autocomplete: "off", placeholder: "training" });
  const box = (checked) => h("input", { type: "checkbox", checked, onchange: () => preview.ask() });
  const [quarantined, pending] = ["quarantined", "pending"].map((each) => box(each === status));
  const [distinct, cut] = [box(false), box(Boolean(spans))];
  const recipe = () => ({
    sql,
    include: [quarantined.checked && "quarantined", pending.checked && "pending"].filter(Boolean),
    drop_duplicates: distinct.checked,
    spans: cut.checked,
  });
  const preview = new Preview(recipe);
  const body = [
    h("p.source", what),
    h("label.field", "Name", name),
    h("p.muted", "A name that exists gets a new version. Only ok episodes go in, unless you say."),
    h("label.row", quarantined, "Include quarantined episodes"),
    h("label.row", pending, "Include pending episodes"),
    h("label.row", distinct, "Keep one of each group of duplicates"),
    spans != null && h("label.row", cut, "Pin only the spans, from start_ns to end_ns"),
    preview.element,
    h("details", h("summary.muted", "The query"), h("pre", sql)),
  ];
  dialog("Save as a manifest", body, "Save", async () => {
    const { reference } = await post("manifests", { ...recipe(), name: name.value.trim() });
    onsaved?.();
    go(manifestPath(reference));
  });
  preview.ask();
}

/** What a recipe would pin. The server works on one at a time, and only the latest is shown. */
class Preview {
  element = h(".preview", { role: "status" });
  #recipe;
  #asked = 0;
  #work = Promise.resolve();

  constructor(recipe) {
    this.#recipe = recipe;
  }

  ask() {
    const number = ++this.#asked;
    const isWanted = () => number === this.#asked && this.element.isConnected;
    fill(this.element, h("p.muted", "Working out what it will pin…"));
    this.#work = this.#work.then(async () => {
      if (!isWanted()) return;
      const content = await post("manifests/preview", this.#recipe()).then(pinned, (error) =>
        h("p.problem", `What it will pin could not be worked out: ${error.message}`),
      );
      if (isWanted()) fill(this.element, content);
    });
  }
}

function pinned({ episodes, spans, hours, first, left_out, warnings }) {
  const parts = spans ? `${format.plural(spans, "span")} of ` : "";
  const size = parts + format.plural(episodes, "episode");
  const unnamed = episodes - first.length;
  const others = unnamed ? ` and ${format.count(unnamed)} more` : "";
  return [
    episodes
      ? [
          h("p", h("strong", `It will pin ${size}, ${format.hours(hours)} in all.`)),
          h("p.muted", first.map(format.nameOf).join(", ") + others),
        ]
      : h("p.problem", "It will pin no episode."),
    left_out.map(([why, number]) => h("p", `Left out: ${format.count(number)} ${why}`)),
    warnings.map((warning) => h("p.problem", `Warning: ${warning}`)),
  ];
}
