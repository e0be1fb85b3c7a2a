// The rig as it is now: what is wrong, each camera's picture, and each stream's timing.

import { apiUrl } from "../../api.js";
import { fill, h } from "../../dom.js";
import { count, NONE } from "../../format.js";
import { button, card, table } from "../../parts/blocks.js";
import { discard, restartScript, retryPipeline } from "./acts.js";
import { region } from "./region.js";

const MOST_ALERTS = 2;
const TALLEST = 3; // in periods
const WORDS = { stalled: "has stalled", resized: "changed size", dropping: "is dropping data" };

/** Between takes only a camera's silence is news, since a policy or an operator may be idle. */
export function alertsOf({ alerts, streams, session, script }) {
  const kindOf = (topic) => streams.find((stream) => stream.topic === topic)?.kind;
  const isIdle = ({ code, topic }) => code === "stalled" && kindOf(topic) !== "camera";
  if (!script.is_ready) return [];
  const isMild = ({ code }) => code === "slow" || code === "disk_low";
  return alerts
    .filter((alert) => session?.phase === "recording" || !isIdle(alert))
    .sort((a, b) => isMild(a) - isMild(b));
}

export function troubles() {
  const inBrief = ({ topic, code, message }) =>
    topic ? `${topic} ${WORDS[code] ?? `is ${code}`}` : message;
  const pick = (state) => ({
    cutOff: state.cut_off,
    script: state.script.trouble,
    lines: [state.session?.notice, ...alertsOf(state).map(inBrief)].filter(Boolean),
  });
  const alarm = (...content) => h(".alarm", { role: "alert" }, content);

  async function restart({ target }) {
    const { textContent } = target;
    Object.assign(target, { disabled: true, textContent: "Restarting…" });
    await restartScript();
    Object.assign(target, { disabled: false, textContent });
  }

  return region(pick, (state) => {
    const { cutOff, script, lines } = pick(state);
    if (cutOff) return alarm(cutOff);
    const shown = lines.slice(0, MOST_ALERTS).map((line) => h("div", line));
    const more = lines.length > MOST_ALERTS && h("small", `and ${lines.length - MOST_ALERTS} more`);
    const advice = h("small", "The terminal of hflow ui has its output.");
    return [
      script && alarm(h("div", script, advice), button("Restart the script", restart)),
      lines.length > 0 && alarm(h("div", shown, more)),
    ];
  });
}

/** Trouble that does not stop the recording. */
export function banners() {
  const banner = (lead, why, action) => h(".banner", h("p", h("strong", lead), " ", why), action);
  const pick = ({ pipeline_trouble, catalog_trouble, session }) => ({
    pipeline: pipeline_trouble,
    catalog: catalog_trouble,
    canRetry: Boolean(pipeline_trouble && session?.uncatalogued),
    missing: session?.missing ?? [],
  });
  const gone = (take) =>
    banner(
      `The folder of take ${take} is gone, so it does not count.`,
      "The catalog has a copy, which can go into manifests until you discard it.",
      button("Discard", () => discard(take)),
    );

  return region(pick, (state) => {
    const { pipeline, catalog, canRetry, missing } = pick(state);
    const retry = canRetry && button("Try again", retryPipeline);
    return [
      pipeline && banner("Takes are kept, but the pipeline fails:", pipeline, retry),
      catalog && banner("Verdicts may be out of date, as the catalog cannot be read:", catalog),
      missing.slice(0, MOST_ALERTS).map(gone),
    ];
  });
}

export function cameras() {
  const element = h(".monitors");
  let shown = new Map();

  function monitor(topic) {
    const picture = h("img", { alt: "" });
    picture.onload = picture.onerror = ({ type }) => (picture.hidden = type === "error");
    return h("figure", picture, h("figcaption", topic));
  }

  function update(state) {
    const topics = state.streams.filter(({ kind }) => kind === "camera").map(({ topic }) => topic);
    if (String(topics) !== String([...shown.keys()])) {
      shown = new Map(topics.map((topic) => [topic, monitor(topic)]));
      fill(element, [...shown.values()]);
    }
    for (const [topic, figure] of shown) {
      figure.classList.toggle("faulty", state.alerts.some((alert) => alert.topic === topic));
      const picture = figure.firstChild;
      if (picture.complete && !document.hidden && !state.cut_off) {
        picture.src = apiUrl("collect/preview", { topic, at: Date.now() });
      }
    }
  }

  return { element, update };
}

/** A bar for each recent interval. An even stream is a flat band, a third of the height. */
function timing({ intervals_ms, target_hz }) {
  const median = intervals_ms.toSorted((a, b) => a - b)[intervals_ms.length >> 1];
  const period = target_hz ? 1000 / target_hz : median;
  const bar = (ms) => {
    const height = `${(100 * Math.min(ms / period, TALLEST)) / TALLEST}%`;
    return h(ms > 1.5 * period ? "i.late" : "i", { style: { height } });
  };
  return h(".timing", intervals_ms.map(bar));
}

export function streams() {
  const hertz = (value) => value.toFixed(value < 99.95 ? 1 : 0);
  const longest = ({ intervals_ms }) =>
    intervals_ms.length ? `${count(Math.max(...intervals_ms))} ms` : NONE;

  function draw({ streams, alerts }) {
    const alertOf = (stream) => alerts.find(({ topic }) => topic === stream.topic);
    const name = (stream) => {
      const fault = alertOf(stream) && h("span.badge.bad", alertOf(stream).code);
      const topic = h("strong", { title: stream.topic }, stream.topic);
      return [h(".topic", topic, fault), timing(stream)];
    };
    const rate = ({ rate_hz, target_hz }) => [
      hertz(rate_hz),
      target_hz && h("span.muted", ` / ${target_hz}`),
    ];
    const columns = [
      ["Recent timing", name],
      ["Longest", longest, "number"],
      ["Hz", rate, "number"],
      ["Drops", ({ dropped }) => h(dropped ? "strong.problem" : "span", count(dropped)), "number"],
    ];
    return streams.length > 0 && card("Streams", table(columns, streams));
  }

  return region(({ streams, alerts }) => [streams, alerts], draw);
}
