// Saving what a query selects as a manifest.

import { post } from "../api.js";
import { h } from "../dom.js";
import { go } from "../route.js";
import { dialog } from "./dialogs.js";

export const manifestPath = (reference) => `manifests/${encodeURIComponent(reference)}`;

/** `status` is the one that was filtered for, without which the manifest would be empty. */
export function saveAsManifest(sql, status = null) {
  const name = h("input", { required: true, autocomplete: "off", placeholder: "training" });
  const box = (checked) => h("input", { type: "checkbox", checked });
  const [quarantined, pending] = ["quarantined", "pending"].map((each) => box(each === status));
  const distinct = box(false);
  const body = [
    h("label.field", "Name", name),
    h("p.muted", "A name that exists gets a new version. Only ok episodes go in, unless you say."),
    h("label.row", quarantined, "Include quarantined episodes"),
    h("label.row", pending, "Include pending episodes"),
    h("label.row", distinct, "Keep one of each group of duplicates"),
    h("pre", sql),
  ];
  dialog("Save as a manifest", body, "Save", async () => {
    const { reference } = await post("manifests", {
      sql,
      name: name.value.trim(),
      include: [quarantined.checked && "quarantined", pending.checked && "pending"].filter(Boolean),
      drop_duplicates: distinct.checked,
    });
    go(manifestPath(reference));
  });
}
