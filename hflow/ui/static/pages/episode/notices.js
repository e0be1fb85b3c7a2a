// What a reviewer must know first: damage, people's decisions, and a run that is due.

import { h } from "../../dom.js";
import * as format from "../../format.js";

const notice = (tone, title, ...text) =>
  h(`.notice.${tone}`, h("p", h("strong", title), " ", text));

export const notices = (story) => [damage(story), decisions(story), outdated(story)];

function damage({ intervals }) {
  const found = intervals.filter(({ step, is_fault }) => step === "ingest" && is_fault);
  return [...Map.groupBy(found, ({ name }) => name)].map(([name, [first, ...more]]) =>
    notice(
      "warn",
      `${format.sentence(name)}:`,
      [first.topic, first.detail].filter(Boolean).join(", "),
      more.length > 0 && h("span.muted", ` (and ${format.count(more.length)} more)`),
    ),
  );
}

/** One decision may overrule several reasons. */
function decisions({ decisions }) {
  const standing = Map.groupBy(decisions.filter((row) => row.current), (row) => row.commit);
  return [...standing.values()].map((rows) => {
    const [{ released, reason, why, author, created_at }] = rows;
    const reasons = rows.map((row) => row.reason).join(", ");
    const title = released ? `Released despite ${reasons}:` : `${format.sentence(reason)}:`;
    const signature = h("span.muted", ` (${author}, ${format.time(created_at)} UTC)`);
    return notice(released ? "info" : "bad", title, why, signature);
  });
}

function outdated({ outdated_steps: steps }) {
  if (!steps.length) return null;
  const cause = `The results of ${steps.join(", ")} rested on something that has changed. `;
  return notice("warn", "A run is needed.", cause, h("code", "hflow run"), " makes them again.");
}
