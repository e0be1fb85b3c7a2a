// Finished takes: the verdict on the last one and its outcome, an offer to redo, and the list.

import { h } from "../../dom.js";
import { count, outcome } from "../../format.js";
import { badge, button, card, episodeHref, segments, table } from "../../parts/blocks.js";
import { discard, keep, redo, setOutcome } from "./acts.js";
import { region } from "./region.js";
import { keyed } from "./stage.js";

const TONES = {
  ok: "good",
  quarantined: "bad",
  doubtful: "warn",
  missing: "warn",
  pending: "warn",
  unchecked: "warn",
};

const counts = (take) => !take.is_discarded && !take.is_missing;

function verdict(take, ...actions) {
  const faults = take.faults.join(", ") || (take.alerts && `Alerts: ${take.alerts}`);
  const why = take.is_missing ? "Its folder is gone" : faults;
  const word = take.standing === "checking" ? "checking…" : take.standing;
  return h(
    `.card.verdict.${TONES[take.standing] ?? ""}`,
    h("div", h("strong", `Take ${take.number}: ${word}`), why && h("p", why)),
    h(".row", actions),
  );
}

export function lastTake() {
  function draw({ session }) {
    if (!session) return null;
    const { latest, offer } = session;
    const again = offer && keyed("r", "Redo", redo, "primary");
    const isOffered = offer && offer.number === latest?.number;
    const choice = (key, success) => {
      const choose = () => setOutcome(success, latest.number);
      const made = keyed(key, success ? "Success" : "Failure", choose, success ? "good" : "bad");
      return Object.assign(made, { ariaPressed: String(latest.success === success) });
    };
    const asks = latest && counts(latest) && session.phase !== "recording";
    return [
      latest && verdict(latest, asks && [choice("s", true), choice("f", false)], isOffered && again),
      offer && !isOffered && verdict(offer, again),
    ];
  }

  const shown = ({ session }) => [session?.latest, session?.offer, session?.phase === "recording"];
  return region(shown, draw);
}

export function takes() {
  const outcomes = [true, false].map((success) => [success, outcome(success)]);
  const name = ({ number, episode_id }) =>
    episode_id
      ? h("a", { href: episodeHref(episode_id), target: "_blank" }, `Take ${number}`)
      : `Take ${number}`;
  const choice = ({ number, success, ...take }) =>
    counts(take)
      ? segments(outcomes, success, (chosen) =>
          setOutcome(chosen === success ? null : chosen, number),
        )
      : success !== null && h("span.muted", outcome(success));

  function change({ number, is_discarded, is_missing, redone_as, episode_id }) {
    if (is_missing) return !is_discarded && episode_id && button("Discard", () => discard(number));
    if (!is_discarded) return button("Redo", () => discard(number));
    return button(redone_as ? `Keep instead of take ${redone_as}` : "Keep", () => keep(number));
  }

  const alerts = (take) => take.alerts && h("span.muted", `Alerts: ${take.alerts}`);
  const columns = [
    ["Take", name],
    ["Condition", (take) => take.trial.condition, "text"],
    ["Trial", (take) => take.trial.number],
    ["Verdict", (take) => h(".row", [take.standing, ...take.faults].map(badge), alerts(take))],
    ["Outcome", choice, "narrow"],
    ["", change, "narrow"],
  ];

  function draw({ session }) {
    if (!session?.recorded) return null;
    const { takes, recorded } = session;
    const part = takes.length < recorded && `The latest ${takes.length} of ${count(recorded)}`;
    const list = card("Takes", table(columns, takes), part && h("span.muted", part));
    list.classList.add("takes");
    return list;
  }

  return region(({ session }) => session?.takes, draw);
}
