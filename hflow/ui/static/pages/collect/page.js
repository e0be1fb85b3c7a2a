// Collect. The session runs on the server: this shows its state, and passes on the keys.

import { get, record } from "../../api.js";
import { h } from "../../dom.js";
import { empty } from "../../parts/blocks.js";
import { toast } from "../../parts/dialogs.js";
import { listen } from "../episode/keys.js";
import { cameras, pipeline, streams, troubles } from "./diagnostics.js";
import { form } from "./form.js";
import { region } from "./region.js";
import { sounds } from "./sounds.js";
import { stage } from "./stage.js";
import { lastTake, takes } from "./takes.js";

const POLL_MS = 150;

const noScript = () =>
  empty(
    "No recording script",
    h("p", "To record episodes from this page, start it with your script."),
    h("code", "hflow ui -w WORKSPACE --collect rig.py"),
  );

export async function collect({ signal }) {
  let state = await get("collect", {}, signal);
  if (!state) return noScript();
  let acts = 0;

  async function act(path, body = {}) {
    acts += 1;
    try {
      show(await record(`collect/${path}`, body));
    } catch (error) {
      toast(error.message, "bad");
    }
  }

  const sound = sounds();
  const parts = {
    troubles: troubles(act),
    form: form(act),
    stage: stage(act, sound.button),
    lastTake: lastTake(act),
    pipeline: pipeline(),
    cameras: cameras(),
    streams: streams(),
    takes: takes(act),
  };
  const placed = (...names) => names.map((name) => parts[name].element);
  const front = h(".front", placed("troubles", "form", "stage", "lastTake"));
  const side = h(".side", placed("pipeline", "cameras", "streams"));
  const page = h(".collect", h(".floor", front, side), placed("takes"));

  function show(next) {
    state = next;
    for (const part of [sound, ...Object.values(parts)]) part.update(state);
    page.classList.toggle("in-session", Boolean(state.session));
    page.classList.toggle("cut-off", Boolean(state.cut_off));
    page.classList.toggle("unheard", Boolean(state.script.trouble));
  }

  async function poll() {
    while (!signal.aborted) {
      const before = acts;
      const lost = (error) => ({ ...state, cut_off: error.message });
      const next = await get("collect", {}, signal).catch(lost);
      if (acts === before && !signal.aborted) show(next);
      await new Promise((resolve) => setTimeout(resolve, POLL_MS));
    }
  }

  const inSession = (path, body) => () => state.session && act(path, body);
  const redo = () => state.session?.offer && act(`takes/${state.session.offer.number}/discard`);
  const keys = [
    ["ArrowRight", "End the take, or skip the rest", inSession("session/advance")],
    ["ArrowLeft", "Re-record", inSession("session/rerecord")],
    ["Escape", "Stop", inSession("session/stop")],
    [" ", "Go on after a stop", inSession("session/resume")],
    ["s", "Success", inSession("outcome", { success: true })],
    ["f", "Failure", inSession("outcome", { success: false })],
    ["u", "Withdraw the outcome", inSession("outcome", { success: null })],
    ["r", "Redo the take on offer", redo],
  ];
  listen(keys, signal);
  show(state);
  poll();
  return page;
}
