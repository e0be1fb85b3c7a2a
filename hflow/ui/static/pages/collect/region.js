// A part of a page that is polled. It is drawn again only if what it shows has changed, since a
// button that is replaced under the pointer loses its click.

import { fill, h } from "../../dom.js";

export function region(pick, draw) {
  const element = h(".region");
  let drawn;

  function update(state) {
    const picked = JSON.stringify(pick(state) ?? null);
    if (picked !== drawn) fill(element, draw(state));
    drawn = picked;
  }

  return { element, update };
}
