// What keys and buttons do. Each names the take or the phase that was showing, so that one which
// is held up on its way cannot act on a later one.

import { act, current } from "./live.js";

const DOUBLE_PRESS_MS = 1000;

const session = () => current().session;
let redoneAt = -Infinity;

export const advance = () =>
  act("move on", "session/advance", { phase_number: session().phase_number });

export const rerecord = () =>
  act("discard the take", "session/rerecord", { take: session().current });

export const stop = () => act("stop", "session/stop");
export const resume = () => act("go on", "session/resume");
export const leave = () => act("leave the session", "leave");
export const restartScript = () => act("restart the script", "restart");
export const retryPipeline = () => act("try again", "retry");
export const discard = (take) => act(`discard take ${take}`, `takes/${take}/discard`);
export const keep = (take) => act(`keep take ${take}`, `takes/${take}/keep`);

export const setOutcome = (success, take = session().current) =>
  act(`save the outcome of take ${take}`, "outcome", { success, take });

/** The next offer appears at once, and a double press was not meant for that. */
export function redo() {
  const { offer } = session();
  if (!offer || Math.abs(Date.now() - redoneAt) < DOUBLE_PRESS_MS) return;
  redoneAt = Date.now();
  discard(offer.number);
}
