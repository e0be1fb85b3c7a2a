// The rig and its session as the server last told of them. Every page follows them, since a
// session goes on whichever page is showing.

import { getAtOnce, record } from "../../api.js";

const [QUICK_MS, SLOW_MS, SILENCE_MS, REFUSAL_MS] = [150, 1000, 3000, 6000];
const REFUSED = 400;

const listeners = new Set();
/** Undefined until the server has answered, and null if it has no recording script. */
let told;
let [cutOff, refusal, failure] = [null, null, null];
let passing;
let closeWatchers = 0;

export const current = () => told && { ...told, cut_off: cutOff, refusal, failure };

const announce = () => told && listeners.forEach((listener) => listener(current()));

/** Calls the listener now and with each new state, until the signal aborts. */
export function follow(listener, signal = null) {
  listeners.add(listener);
  signal?.addEventListener("abort", () => listeners.delete(listener));
  if (told) listener(current());
}

/** Between sessions too, as the cameras' pictures need. */
export function followClosely(listener, signal) {
  closeWatchers += 1;
  signal.addEventListener("abort", () => (closeWatchers -= 1));
  follow(listener, signal);
}

/** Answers can overtake each other, so an older one is dropped. */
function hear(state) {
  if (!told || state.at_s > told.at_s) told = state;
  cutOff = null;
  announce();
}

function lose(why) {
  cutOff = why;
  announce();
}

export const refresh = async (signal) => hear(await getAtOnce("collect", signal));

export async function keepPolling() {
  while (told !== null) {
    const silence = setTimeout(lose, SILENCE_MS, "hflow ui does not answer.");
    await refresh().catch((error) => lose(error.message));
    clearTimeout(silence);
    const isBusy = closeWatchers || told?.session?.is_running;
    await new Promise((resolve) => setTimeout(resolve, isBusy ? QUICK_MS : SLOW_MS));
  }
}

/** Acts reach the server in order. This one throws if it fails. */
export const send = async (path, body = {}) => hear(await record(`collect/${path}`, body));

function refuse(why) {
  refusal = why;
  clearTimeout(passing);
  if (why) passing = setTimeout(refuse, REFUSAL_MS, null);
  announce();
}

/** A refusal is shown for a moment. A failure stays, as the operator may be looking elsewhere. */
export async function act(what, path, body) {
  refuse(null);
  try {
    await send(path, body);
  } catch (error) {
    if (error.status === REFUSED) return refuse(error.message);
    failure = `Could not ${what}. ${error.message}`;
    announce();
  }
}

export function dismissFailure() {
  failure = null;
  announce();
}
