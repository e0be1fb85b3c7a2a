// How much has been recorded, how much of it is fit to train on, and what went wrong.

import { get } from "../api.js";
import { fill, h } from "../dom.js";
import * as format from "../format.js";
import {
  card, episodeHref, heading, later, noEpisodes, note, pager, segments, select, stat, table,
} from "../parts/blocks.js";
import { STATUS_COLOURS, asText, chart, colour, legend } from "../parts/charts.js";
import { go, linkTo } from "../route.js";

const GROUPINGS = [
  ["task", "Task"], ["operator", "Operator"], ["robot", "Robot"], ["protocol", "Protocol version"],
];
const RANGES = [["", "All time"], ["30", "30 days"], ["7", "7 days"], ["2", "Since yesterday"]];
const DAY_MS = 864e5;
const PERIOD_MS = { hour: DAY_MS / 24, day: DAY_MS, week: 7 * DAY_MS, month: 30 * DAY_MS };
const TICKS = { hour: "%b %-d %H:%M", day: "%b %-d", week: "%b %-d, %Y", month: "%b %Y" };

export async function overview({ params: { by = "task", days = "", groups_page }, signal }) {
  const data = await get("overview", { by, days, page: groups_page }, signal);
  if (data.is_empty) return h(".page", heading("Overview"), noEpisodes());
  const since = days && format.daysAgo(days - 1);
  const list = (filters) => linkTo("episodes", { ...filters, since });
  const title = GROUPINGS.find(([name]) => name === by)[1];
  const measured = [...new Set(["duration_s", ...data.gated, ...data.measurements])].slice(0, 3);
  return h(
    ".page",
    heading(
      "Overview",
      "Yield is the share of episodes that are ok. Times are UTC.",
      segments(GROUPINGS, by, (chosen) => go("", { by: chosen, days })),
      segments(RANGES, days, (chosen) => go("", { by, days: chosen })),
    ),
    totals(data.total),
    trends(data, by, signal),
    h(
      ".columns.wide-narrow",
      card(
        `By ${title.toLowerCase()}`,
        groups(data.groups.rows, title, (name) => list({ [by]: name })),
        pager(data.groups, (page) => go("", { by, days, groups_page: page })),
      ),
      card("Reasons for quarantine", reasons(data.reasons, (reason) => list({ reason }))),
    ),
    h(".columns", measured.map((name) => distribution(name, data.measurements, days, signal))),
    later(get("overview/runs", {}, signal).then(runs)),
  );
}

const totals = (total) =>
  h(
    ".stats",
    stat("Episodes", format.count(total.episodes), `${format.count(total.pending)} pending`),
    stat("Recorded", format.hours(total.hours), `${format.hours(total.ok_hours)} ok`),
    stat("Yield", format.percent(total.yield), `${format.count(total.quarantined)} quarantined`),
    stat("Success", format.percent(total.success_rate), "of those with an outcome"),
    stat("Episodes per hour", format.count(total.per_hour), "at work, resets included"),
  );

function trends({ points, lines, period, total }, by, signal) {
  if (!points.length) return card("Over time", note("No episode here has a date."));
  const shown = points.some((point) => point.line === null) ? [...lines, null] : lines;
  const names = shown.map((line) => (line === format.NONE ? `no ${by}` : (line ?? "all others")));
  const [first, last] = [points[0], points.at(-1)].map(({ time }) => new Date(`${time}Z`));
  const step = PERIOD_MS[period];
  const xaxis = {
    type: "date",
    tickformat: TICKS[period],
    range: [+first - 0.6 * step, +last + 0.6 * step].map((ms) => new Date(ms).toISOString()),
    ...(last - first < 5 * step ? { tick0: points[0].time, dtick: step } : { nticks: 5 }),
  };

  function panel(title, value, kind, yaxis) {
    const traces = shown.map((line, number) => {
      const own = points.filter((point) => point.line === line);
      const [x, y] = [own.map((point) => point.time), own.map(value)];
      return { x, y, name: asText(names[number]), marker: { color: colour(number) }, ...kind };
    });
    const layout = { xaxis, yaxis: { rangemode: "tozero", ...yaxis }, barmode: "stack" };
    return h("figure", h("figcaption", title), chart(traces, layout, signal));
  }

  const [unit, perHour] = total.hours < 1 ? ["Minutes", 60] : ["Hours", 1];
  const bars = { type: "bar", width: 0.7 * step };
  const curve = { mode: "lines+markers", line: { width: 2 }, cliponaxis: false };
  const panels = h(
    ".columns",
    panel(`${unit} recorded`, (point) => point.hours * perHour, bars, { hoverformat: ".2f" }),
    panel("Yield", (point) => point.yield, curve, { tickformat: ".0%", range: [0, 1.04] }),
    panel("Episodes per hour", (point) => point.per_hour, curve, { hoverformat: ".1f" }),
  );
  const undated = h("footer.muted", `Without ${format.plural(total.undated, "undated episode")}.`);
  return card(`By ${period}`, [panels, total.undated > 0 && undated], legend(names));
}

const meter = (share, tone) => h(`span.meter.${tone}`, { style: { "--share": `${100 * share}%` } });

function groups(rows, title, linkOf) {
  if (!rows.length) return note("Nothing was recorded in this time.");
  const label = ({ group }) => (group === format.NONE ? `no ${title.toLowerCase()}` : group);
  return table(
    [
      [title, (row) => h("a", { href: linkOf(row.group) }, label(row)), "text"],
      ["Episodes", (row) => format.count(row.episodes), "number"],
      ["Recorded", (row) => format.hours(row.hours), "number"],
      ["Per hour", (row) => format.count(row.per_hour), "number"],
      ["Success", (row) => format.percent(row.success_rate), "number"],
      ["Yield", (row) => format.percent(row.yield), "number"],
      ["", (row) => meter(row.yield, "good")],
    ],
    rows,
  );
}

function reasons(rows, linkOf) {
  if (!rows.length) return note("Nothing is quarantined.");
  return table(
    [
      ["Reason", (row) => h("a", { href: linkOf(row.reason) }, row.reason), "text"],
      ["Episodes", (row) => format.count(row.episodes), "number"],
      ["", (row) => meter(row.episodes / rows[0].episodes, "bad")],
    ],
    rows,
  );
}

function distribution(first, names, days, signal) {
  const body = h("div");

  function histogram({ bins, low, width, episodes, median }, name) {
    if (!episodes) return h(".chart", note("No episode has a value."));
    const traces = Object.entries(STATUS_COLOURS).map(([status, color]) => {
      const own = bins.filter((bin) => bin.status === status);
      const [x, y] = [own.map(({ bin }) => low + (bin + 0.5) * width), own.map((b) => b.episodes)];
      return { type: "bar", name: status, x, y, width: 0.88 * width, marker: { color } };
    });
    const power = 10 ** Math.floor(Math.log10(5 * width));
    const dtick = power * [1, 2, 5, 10].find((each) => each * power >= 5 * width);
    const xaxis = { range: [low - width, low + 31 * width], tick0: 0, dtick, hoverformat: ".3~g" };
    const yaxis = episodes < 6 ? { dtick: 1 } : {};
    const href = linkTo("episodes", { column: name, sort: "value" });
    const summary = h("a", { href }, `Median ${format.value(median)}`);
    const key = legend(Object.keys(STATUS_COLOURS), Object.values(STATUS_COLOURS));
    return [chart(traces, { barmode: "stack", xaxis, yaxis }, signal), h("footer", key, summary)];
  }

  function show(name) {
    const asked = get("overview/distribution", { name, days }, signal);
    fill(body, later(asked.then((data) => histogram(data, name))));
  }

  show(first);
  return card("Distribution", body, select("measurement", names, first, show));
}

function runs({ runs, failures }) {
  const recent = table(
    [
      ["Started", (run) => format.time(run.started_at)],
      ["Pipeline", (run) => run.pipeline, "text"],
      ["Where", (run) => (run.dag_id ? `${run.dag_id} · ${run.task_id}` : run.host), "text"],
      ["Episodes", (run) => format.count(run.episodes), "number"],
      ["Steps", (run) => format.count(run.step_runs), "number"],
      ["Failed", (run) => h(run.failures ? "span.problem" : "span", run.failures), "number"],
    ],
    runs,
  );
  const failed = table(
    [
      ["Step", (row) => row.step],
      ["Episodes", (row) => format.count(row.episodes), "number"],
      ["Latest", (row) => h("a", { href: episodeHref(row.example) }, row.error), "text"],
    ],
    failures,
  );
  return h(
    ".columns.wide-narrow",
    card("Recent runs", recent),
    card("Failed steps", failures.length ? failed : note("No step is failing.")),
  );
}
