// The robot's log: a tick on the timeline for each line, and the lines, which follow the cursor.

import { get } from "../../api.js";
import { fill, h } from "../../dom.js";
import * as format from "../../format.js";
import { later } from "../../parts/blocks.js";
import { placed } from "./timeline.js";

const TONES = { WARN: "warn", ERROR: "bad", FATAL: "bad" };

/** Gives the timeline's lane and the list. */
export function log(path, player, signal) {
  const lane = h(".lane.log-ticks");

  function show({ lines, total, problems }) {
    const seeking = (line, more) => ({ onclick: () => player.seek(line.at_s), ...more });
    const tick = (line) => {
      const style = placed({ start_s: line.at_s, end_s: line.at_s }, player);
      const title = `${line.level} ${line.message}`;
      const properties = seeking(line, { style, title, tabIndex: -1 });
      return h(`button.span.${TONES[line.level] ?? ""}`, properties);
    };
    const row = (line) =>
      h(
        `button.${TONES[line.level] ?? ""}`,
        seeking(line),
        h("span.muted", format.clock(line.at_s)),
        h("strong", line.level),
        h("span", line.name && h("span.muted", `${line.name} `), line.message),
      );
    fill(lane, lines.toSorted((a, b) => a.severity - b.severity).map(tick));
    const rows = lines.map(row);
    const list = h(".log-lines", rows);
    let current = null;
    player.watch((time) => {
      const latest = rows[lines.findLastIndex(({ at_s }) => at_s <= time)];
      if (latest === current) return;
      if (current) current.ariaCurrent = null;
      if (!(current = latest)) return;
      current.ariaCurrent = "true";
      if (!list.matches(":hover")) list.scrollTop = current.offsetTop - list.clientHeight / 2;
    });
    const share = `${format.count(lines.length)} of ${format.plural(total, "line")}`;
    return [
      list,
      problems.map((problem) => h("p.problem", problem)),
      lines.length > 0 &&
        lines.length < total &&
        h("p.muted", `These are ${share}, chosen by severity. The view logs has the rest.`),
    ];
  }

  return { lane, element: h(".log", later(get(`${path}/logs`, {}, signal).then(show))) };
}
