// A depth camera in colour. It has no video, so the picture at the cursor is fetched as time moves.

import { get, objectUrl } from "../../api.js";
import { fill, h } from "../../dom.js";
import * as format from "../../format.js";
import { Overlay } from "./overlay.js";

export class DepthCamera {
  #wanted = null;
  #asked = null;
  #isLoading = false;

  constructor({ episode_id, sha256 }, topic, signal) {
    Object.assign(this, { sha256, topic, overlay: new Overlay(1, 1) });
    this.overlay.element.setAttribute("preserveAspectRatio", "none");
    const [caption, scale] = [h("figcaption", topic), h("div")];
    const settle = (isShown) => () => {
      this.#isLoading = false;
      this.picture.style.visibility = isShown ? "" : "hidden";
      fill(caption, topic, !isShown && " has no picture to show here");
      this.overlay.follow(this.#asked);
      if (!signal.aborted) this.follow(this.#wanted);
    };
    this.picture = h("img", { alt: "", onload: settle(true), onerror: settle(false) });
    this.element = h("figure.depth", this.picture, this.overlay.element, caption, scale);
    get(`episodes/${encodeURIComponent(episode_id)}/depth`, { topic }, signal).then(
      (legend) => fill(scale, legend && scaleOf(legend)),
      (error) => fill(scale, h(".scale", error.message)),
    );
  }

  /** One picture is on its way at a time, so playback skips frames and never waits. */
  follow(time) {
    this.#wanted = time;
    if (this.#isLoading || time === this.#asked) return;
    [this.#isLoading, this.#asked] = [true, time];
    this.picture.src = objectUrl(`${this.sha256}.mcap/depth`, { topic: this.topic, at_s: time });
  }
}

function scaleOf({ near, far, colours }) {
  const background = `linear-gradient(90deg, ${colours.map((rgb) => `rgb(${rgb})`)})`;
  const title = "From near to far, in the recording's own unit. Black has no reading.";
  const bar = h("i", { style: { background } });
  return h(".scale", { title }, format.value(near), bar, format.value(far));
}
