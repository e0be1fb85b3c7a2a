// What the catalog knows of an episode: gates, measurements, lineage and its likes.

import { objectUrl } from "../../api.js";
import { h } from "../../dom.js";
import * as format from "../../format.js";
import { badge, card, episodeLink, facts, note, table } from "../../parts/blocks.js";

const fold = (title, size, body) =>
  size > 0 && h("details.fold", h("summary", title, h("span.muted", size)), body);

const reading = (row) => (row.why_not ? `not measurable: ${row.why_not}` : format.value(row.value));

export function gates({ verdicts, measurements }) {
  function gate({ gate, condition, verdict, measures, failing }) {
    const evidence = measurements.filter((row) => measures.includes(row.name.toLowerCase()));
    const fails = (row) =>
      failing.some(({ name, topic }) => name === row.name && [null, topic].includes(row.topic));
    const line = (row) =>
      h(
        fails(row) ? ".reading.problem" : ".reading",
        h("span", row.name, row.topic && h("span.muted", ` ${row.topic}`)),
        h("strong", reading(row)),
      );
    return h(
      "details.gate",
      { open: verdict !== "passed" && evidence.length > 0 },
      h("summary", h("span", gate), badge(verdict)),
      h("code", condition),
      evidence.length ? evidence.map(line) : h("p.muted", "Nothing has been measured for it."),
    );
  }

  const rank = ({ verdict }) => ["failed", "released", "pending", "passed"].indexOf(verdict);
  const passed = verdicts.filter(({ verdict }) => verdict === "passed").length;
  const list = h("div", verdicts.toSorted((a, b) => rank(a) - rank(b)).map(gate));
  const tally = h("span.muted", `${passed} of ${verdicts.length} passed`);
  return card("Gates", verdicts.length ? list : note("The pipeline has no gates."), tally);
}

export function failures({ failures }) {
  const failure = ({ step, error, traceback, log_url }) =>
    h(
      "details.gate",
      h("summary", h("span", `${step}: ${error}`)),
      h("pre", traceback),
      /^https?:/.test(log_url) && h("a", { href: log_url, rel: "noreferrer" }, "Airflow's log"),
    );
  return failures.length > 0 && card("Failed steps", h("div", failures.map(failure)));
}

export function measurements({ measurements, intervals, artifacts, topics }) {
  const topic = ["Topic", (row) => row.topic, "text"];
  const values = [["Name", (row) => row.name], topic, ["Value", reading, "text"]];
  const measured = measurements.filter((row) => !row.model);
  const spans = [
    ["Name", (row) => row.name],
    topic,
    ["From", (row) => (row.start_s == null ? format.NONE : format.clock(row.start_s)), "number"],
    ["Length", (row) => format.duration(row.duration_s), "number"],
    ["Detail", (row) => row.detail, "text"],
  ];
  const streams = [
    topic,
    ["Schema", (row) => row.schema, "text"],
    ["Treatment", (row) => row.treatment],
    ["In", (row) => format.count(row.messages_in), "number"],
    ["Out", (row) => format.count(row.messages_out), "number"],
  ];
  const folds = [
    fold("Measurements", measured.length, table(values, measured)),
    fold("Intervals", intervals.length, table(spans, intervals)),
    fold("Topics", topics.length, table(streams, topics)),
    fold("Artifacts", artifacts.length, h(".stack", artifacts.map(artifact))),
  ];
  return folds.some(Boolean) && card("Evidence", h("div", folds));
}

/** Kept apart from what was measured, and from what people said. */
export function modelLabels({ measurements }) {
  const columns = [
    ["Name", (row) => row.name],
    ["Topic", (row) => row.topic, "text"],
    ["Value", reading, "text"],
  ];
  const models = [...new Set(measurements.map((row) => row.model).filter(Boolean))];
  const said = (model) => [
    h("div", h("code", model)),
    table(columns, measurements.filter((row) => row.model === model)),
  ];
  return models.length > 0 && card("Model-labelled", h(".stack", models.map(said)));
}

function artifact({ name, uri }) {
  const href = objectUrl(encodeURIComponent(format.fileName(uri)));
  const picture = /\.(png|jpe?g)$/.test(uri) && h("img", { loading: "lazy", alt: name, src: href });
  return h("figure", picture, h("a", { href, download: name }, name));
}

export function lineage(story) {
  const place = ({ uri, part }) => h("div", h("code", uri, part && `#${part}`));
  const origin = facts([
    ["Episode", h("code", story.episode_id)],
    ["Sources", story.sources.map(place)],
    ["Canonical file", story.uri ? h("code", story.uri) : format.NONE],
    ["Pipeline", story.pipeline],
    ...(story.tags.length ? [["Tags", h(".row", story.tags.map(badge))]] : []),
    ...Object.entries(story.metadata).sort(),
  ]);
  const steps = [
    ["Step", (run) => run.step],
    ["Version", (run) => run.version],
    ["Outcome", (run) => badge(run.current || run.error ? run.outcome : "superseded")],
    ["Note", (run) => run.error ?? run.retracted ?? run.why_not, "text"],
    ["Started", (run) => format.time(run.started_at), "number"],
    ["Run", (run) => h("code", run.run_id)],
  ];
  const said = saidOf(story);
  const people = [
    ["When", (row) => format.time(row.created_at)],
    ["Who", (row) => row.author],
    ["What", (row) => row.what, "text"],
  ];
  const history = h(
    "div",
    fold("Steps that ran", story.step_runs.length, table(steps, story.step_runs)),
    fold("What people said", said.length, table(people, said)),
  );
  return card("Lineage", h(".stack", origin, history));
}

function saidOf({ labels, decisions, marks }) {
  const told = (rows, what) => rows.map((row) => ({ ...row, what: what(row) }));
  return [
    ...told(labels, ({ field, value }) => (value ? `${field}: ${value}` : `withdrew ${field}`)),
    ...told(decisions, ({ released, reason, why }) =>
      released ? `released for ${reason}: ${why}` : `${reason}: ${why}`,
    ),
    ...told(marks, ({ withdrawn, name, note }) =>
      withdrawn ? `withdrew a span of ${name}` : `marked ${name}${note ? `: ${note}` : ""}`,
    ),
  ].sort((a, b) => b.commit - a.commit);
}

export function similar(rows) {
  if (!rows.length) return note("No other episode has an embedding.");
  const cosine = (row) => row.similarity.toFixed(2);
  return table([["Episode", episodeLink], ["Similarity", cosine, "number"]], rows);
}

export function quality(row) {
  if (!row) return note("It has no score. That takes a moving arm, and ten episodes of the task.");
  const score = h("strong", row.quality_score.toFixed(2));
  return h(
    ".quality",
    h("p", "It scores ", score, ` out of 1, among ${row.task_episodes} episodes of its task.`),
    row.task_rank && h("p", rankOf(row)),
    row.why.map((why) => h("p.muted", `${why[0].toUpperCase()}${why.slice(1)}.`)),
    !row.why.length && h("p.muted", "Nothing lowers its score by much."),
  );
}

function rankOf({ task_rank, ranked_episodes, task_episodes }) {
  const rank = h("strong", `${format.count(task_rank)} of ${format.count(ranked_episodes)}`);
  const among = ranked_episodes < task_episodes && " in a sample";
  return ["It ranks ", rank, among, ", where 1 is the best."];
}

export function duplicates(rows) {
  if (!rows.length) return note("None was found.");
  const shared = (row) => [format.percent(row.overlap), h(".muted", row.kind)];
  return table([["Episode", episodeLink], ["Shares", shared, "number"]], rows);
}
