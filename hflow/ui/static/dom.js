// Builds elements. A string only ever becomes a text node, so nothing in a recording is markup.

/** h("a.button.primary", { href, onclick, style: { left } }, "text", child, [more]) */
export function h(selector, ...children) {
  const [tag, ...classes] = selector.split(".");
  const element = document.createElement(tag || "div");
  element.classList.add(...classes.filter(Boolean));
  const { style = {}, ...properties } = children[0]?.constructor === Object ? children.shift() : {};
  for (const [name, value] of Object.entries(style)) element.style.setProperty(name, value);
  fill(element, children);
  for (const [name, value] of Object.entries(properties)) if (value != null) element[name] = value;
  return element;
}

/** Replaces an element's children. Null, undefined and false are left out. */
export function fill(element, ...children) {
  element.replaceChildren(...children.flat(Infinity).filter((c) => c != null && c !== false));
  return element;
}
