// Finished takes: the verdict on the last one and its outcome, an offer to redo, and the list.

import { h } from "../../dom.js";
import { NONE, outcome } from "../../format.js";
import { badge, button, card, episodeHref, segments, table } from "../../parts/blocks.js";
import { region } from "./region.js";
import { keyed } from "./stage.js";

const TONES = {
  ok: "good",
  quarantined: "bad",
  doubtful: "warn",
  pending: "warn",
  unchecked: "warn",
};

function verdict(take, ...actions) {
  const why = take.faults.join(", ") || (take.alerts && `Alerts: ${take.alerts}`);
  const word = take.standing === "checking" ? "checking…" : take.standing;
  return h(
    `.card.verdict.${TONES[take.standing] ?? ""}`,
    h("div", h("strong", `Take ${take.number}: ${word}`), why && h("p", why)),
    h(".row", actions),
  );
}

export function lastTake(act) {
  function draw({ session }) {
    if (!session) return null;
    const { latest, offer } = session;
    const redo = offer && keyed("r", "Redo", () => act(`takes/${offer.number}/discard`), "primary");
    const isOffered = offer && offer.number === latest?.number;
    const choice = (key, success) => {
      const choose = () => act("outcome", { success, take: latest.number });
      const made = keyed(key, success ? "Success" : "Failure", choose, success ? "good" : "bad");
      return Object.assign(made, { ariaPressed: String(latest.success === success) });
    };
    const asks = latest && !latest.is_discarded && session.phase !== "recording";
    return [
      latest && verdict(latest, asks && [choice("s", true), choice("f", false)], isOffered && redo),
      offer && !isOffered && verdict(offer, redo),
    ];
  }

  const shown = ({ session }) => [session?.latest, session?.offer, session?.phase === "recording"];
  return region(shown, draw);
}

export function takes(act) {
  const outcomes = [true, false].map((success) => [success, outcome(success)]);
  const name = ({ number, episode_id }) =>
    episode_id
      ? h("a", { href: episodeHref(episode_id), target: "_blank" }, `Take ${number}`)
      : `Take ${number}`;
  const choice = ({ number, success }) =>
    segments(outcomes, success, (chosen) =>
      act("outcome", { take: number, success: chosen === success ? null : chosen }),
    );
  const change = ({ number, is_discarded }) =>
    button(is_discarded ? "Keep" : "Redo", () =>
      act(`takes/${number}/${is_discarded ? "keep" : "discard"}`),
    );
  const columns = [
    ["Take", name],
    ["Condition", (take) => take.trial.condition, "text"],
    ["Trial", (take) => take.trial.number],
    ["Verdict", (take) => h(".row", [take.standing, ...take.faults].map(badge))],
    ["Alerts", (take) => take.alerts ?? NONE, "text"],
    ["Outcome", choice, "narrow"],
    ["", change, "narrow"],
  ];
  return region(
    ({ session }) => session?.takes,
    ({ session }) => session?.takes.length > 0 && card("Takes", table(columns, session.takes)),
  );
}
