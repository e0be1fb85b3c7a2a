// All cameras in step. The player keeps the time, and each video follows it.

import { objectUrl } from "../../api.js";
import { h } from "../../dom.js";
import { clock } from "../../format.js";
import { button, note, select } from "../../parts/blocks.js";
import { DepthCamera } from "./depth.js";
import { Overlay } from "./overlay.js";

const SPEEDS = [0.25, 0.5, 1, 2, 4];
const LARGEST_DRIFT_S = 0.3;
const INTO_FRAME_S = 0.001;

class Camera {
  constructor(sha256, { topic, width, height, anchors, last_s, period_s }) {
    Object.assign(this, { topic, anchors, last_s, period_s });
    const caption = h("figcaption", topic);
    this.video = h("video", {
      muted: true,
      playsInline: true,
      preload: "auto",
      src: objectUrl(`${sha256}.mcap/video`, { topic }),
      onerror: () => caption.append(" cannot be played in this browser"),
    });
    this.overlay = new Overlay(width + (width % 2), height + (height % 2)); // as it is padded
    const style = { "--aspect": width / height };
    this.element = h("figure", { style }, this.video, this.overlay.element, caption);

    const onframe = (_, { mediaTime }) => {
      this.overlay.follow(mediaTime);
      this.video.requestVideoFrameCallback(onframe);
    };
    this.video.requestVideoFrameCallback?.(onframe);
    this.video.onseeked = () => this.overlay.follow(this.video.currentTime);
    if (!this.video.requestVideoFrameCallback) this.video.ontimeupdate = this.video.onseeked;
  }

  get isWaiting() {
    const { error, seeking, readyState } = this.video;
    return !error && (seeking || readyState < HTMLMediaElement.HAVE_CURRENT_DATA);
  }

  /** A small drift is made up by playing a little faster or slower, since a seek stutters. */
  follow(time, speed) {
    const { video, anchors } = this;
    const [shown, own] = anchors.findLast(([seconds]) => seconds <= time) ?? anchors[0];
    const wanted = own + Math.max(Math.min(time, this.last_s) - shown, 0) + INTO_FRAME_S;
    const runs = speed > 0 && anchors[0][0] <= time && time < this.last_s;
    const isAbsent = time < anchors[0][0] - 0.25 || time > this.last_s + this.period_s + 0.25;
    this.element.classList.toggle("absent", isAbsent);
    if (!runs) video.pause();
    if (this.isWaiting || video.error) return;
    const behind = wanted - video.currentTime;
    if (Math.abs(behind) > (runs ? LARGEST_DRIFT_S * Math.max(speed, 1) : INTO_FRAME_S / 2)) {
      if (runs || wanted !== this.sought) video.currentTime = wanted;
      this.sought = runs ? null : wanted;
    } else if (runs) {
      this.sought = null;
      const haste = Math.abs(behind) < this.period_s / 2 ? 0 : 0.1 * Math.sign(behind);
      video.playbackRate = speed * (1 + haste);
      if (video.paused && !video.ended) video.play().catch(() => {}); // a pause may overtake it
    }
  }

  /** Browsers allow only so many players, and are slow to collect them. */
  release() {
    this.video.onerror = null;
    this.video.removeAttribute("src");
    this.video.load();
  }
}

export class Player {
  isPlaying = false;
  speed = Number(sessionStorage.getItem("speed") ?? 1);
  #watchers = [];

  constructor(story, signal) {
    const { duration_s, start_s, cameras, stills } = story.player;
    this.time = start_s;
    this.duration = duration_s;
    this.cameras = cameras.map((camera) => new Camera(story.sha256, camera));
    this.stills = stills.map((topic) => new DepthCamera(story, topic, signal));
    this.screens = [...this.cameras, ...this.stills];
    this.frame = Math.min(0.1, ...cameras.map((camera) => camera.period_s));
    this.element = h("div", this.#screens(), this.#controls());

    let last = performance.now();
    const tick = (now) => {
      if (signal.aborted) return this.cameras.forEach((camera) => camera.release());
      this.#advance(Math.min(Math.max(now - last, 0) / 1000, 0.25));
      last = now;
      requestAnimationFrame(tick);
    };
    requestAnimationFrame(tick);
  }

  /** Calls `watcher` with the time, now and whenever it changes. */
  watch(watcher) {
    this.#watchers.push(watcher);
    watcher(this.time);
  }

  seek(time) {
    this.time = Math.min(Math.max(time, 0), this.duration);
    for (const watcher of this.#watchers) watcher(this.time);
  }

  toggle() {
    this.isPlaying = !this.isPlaying;
    this.seek(this.isPlaying && this.time >= this.duration ? 0 : this.time);
  }

  pause() {
    if (this.isPlaying) this.toggle();
  }

  keys() {
    const step = (frames) => {
      this.isPlaying = false;
      this.seek(this.time + frames * this.frame);
    };
    const shift = (by) => this.#setSpeed(SPEEDS[SPEEDS.indexOf(this.speed) + by] ?? this.speed);
    return [
      [" ", "Play or pause", () => this.toggle()],
      ["ArrowLeft", "Back a second", () => this.seek(this.time - 1), true],
      ["ArrowRight", "On a second", () => this.seek(this.time + 1), true],
      [",", "Back a frame", () => step(-1), true],
      [".", "On a frame", () => step(1), true],
      ["-", "Slower", () => shift(-1)],
      ["=", "Faster", () => shift(1)],
    ];
  }

  /** Time stands still while any camera is loading or seeking. */
  #advance(seconds) {
    const runs = this.isPlaying && !this.cameras.some((camera) => camera.isWaiting);
    if (runs) {
      const time = this.time + seconds * this.speed;
      this.isPlaying = time < this.duration;
      this.seek(time);
    }
    for (const camera of this.cameras) camera.follow(this.time, runs ? this.speed : 0);
    for (const still of this.stills) still.follow(this.time + INTO_FRAME_S);
  }

  #setSpeed(speed) {
    this.speed = speed;
    sessionStorage.setItem("speed", speed);
    this.seek(this.time);
  }

  #screens() {
    const { length } = this.screens;
    if (!length) return note("This episode has no camera.");
    const style = { "--across": length === 4 ? 2 : Math.min(length, 3) };
    const screens = this.screens.map((screen) => screen.element);
    return h(".screens", { style, onclick: () => this.toggle() }, screens);
  }

  #controls() {
    const [play, readout] = [button("", () => this.toggle(), "primary.play"), h("output")];
    const options = SPEEDS.map((speed) => [String(speed), `${speed}×`]);
    const speed = select("speed", options, String(this.speed), (to) => this.#setSpeed(Number(to)));
    this.watch((time) => {
      play.ariaLabel = this.isPlaying ? "Pause" : "Play";
      readout.value = clock(time);
      if (speed.value !== String(this.speed)) speed.value = this.speed;
    });
    return h(".row.transport", play, readout, h("span.muted", `/ ${clock(this.duration)}`), speed);
  }
}
