// A layer over a camera's picture, in its pixels: patches that follow the frame on show, and a
// rectangle that a person draws.

import { fill } from "../../dom.js";

const ROUNDING_S = 0.0002;
const LEAST_SIDE_PX = 3;

function svg(tag, attributes) {
  const element = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
  return element;
}

export class Overlay {
  #layers = [];
  #time = 0;
  #patches = svg("g", {});

  constructor(width, height) {
    Object.assign(this, { width, height });
    this.element = svg("svg", { class: "overlay", viewBox: `0 0 ${width} ${height}` });
    this.element.append(this.#patches);
  }

  /** A layer is a class name and its patches, each [from_s, until_s, left, top, right, bottom]. */
  show(layers) {
    this.#layers = layers;
    this.follow(this.#time);
  }

  /** `time` is that of the frame on show. */
  follow(time) {
    this.#time = time;
    const at_s = time + ROUNDING_S;
    const isShown = ([from_s, until_s]) => from_s <= at_s && at_s < until_s;
    const rectangles = ([kind, patches]) =>
      patches.filter(isShown).map((patch) => this.#rectangle(kind, patch.slice(2)));
    fill(this.#patches, this.#layers.map(rectangles));
  }

  /** Calls `ondrawn` with the edges of each rectangle that is dragged out. */
  listen(ondrawn) {
    const { element } = this;
    let [corner, draft] = [null, null];
    const pixelAt = ({ clientX, clientY }) => {
      const toPixels = element.getScreenCTM().inverse();
      const { x, y } = new DOMPoint(clientX, clientY).matrixTransform(toPixels);
      return [Math.min(Math.max(x, 0), this.width), Math.min(Math.max(y, 0), this.height)];
    };
    const boxTo = (event) => {
      const [[x, y], [toX, toY]] = [corner, pixelAt(event)];
      return [Math.min(x, toX), Math.min(y, toY), Math.max(x, toX), Math.max(y, toY)];
    };
    const stop = () => {
      draft?.remove();
      corner = null;
    };
    element.onpointerdown = (event) => {
      if (event.button) return;
      corner = pixelAt(event);
      element.setPointerCapture(event.pointerId);
    };
    element.onpointermove = (event) => {
      if (!corner) return;
      draft?.remove();
      element.append((draft = this.#rectangle("drawn", boxTo(event))));
    };
    element.onpointerup = (event) => {
      if (!corner) return;
      const box = boxTo(event);
      const [left, top, right, bottom] = box;
      stop();
      if (Math.min(right - left, bottom - top) >= LEAST_SIDE_PX) ondrawn(box);
    };
    element.onpointercancel = stop;
    element.onclick = (event) => event.stopPropagation(); // or it would start the player
  }

  #rectangle(kind, [x, y, right, bottom]) {
    const width = Math.max(Math.min(right, this.width) - x, 0);
    const height = Math.max(Math.min(bottom, this.height) - y, 0);
    return svg("rect", { class: kind, x, y, width, height });
  }
}
