// A topic's numbers over time, under the player's cursor, with each one's value at that moment.

import { get } from "../../api.js";
import { fill, h } from "../../dom.js";
import * as format from "../../format.js";
import { later, note, select } from "../../parts/blocks.js";
import { asText, chart, colour } from "../../parts/charts.js";
import { scrubbable } from "./timeline.js";

export function curves(path, { curve_topics: topics }, player, signal) {
  if (!topics.length) return null;
  const [plot, key] = [h(".plot"), h(".readings")];
  let readings = [];
  let chosen = null;

  function read(time) {
    for (const { x, y, output } of readings) {
      output.value = y[lastAtOrBefore(x, time)]?.toFixed(3) ?? format.NONE;
    }
  }

  function draw({ curves, left_out }) {
    readings = curves.map((curve) => ({ ...curve, output: h("output") }));
    let alone = null;

    function single(at) {
      alone = alone === at ? null : at;
      for (const [number, each] of [...key.children].entries()) {
        each.classList.toggle("dim", alone !== null && alone !== number);
      }
      fill(plot, lines(curves, alone, player.duration, signal));
    }

    const entry = ({ name, output }, at) => {
      const [style, onclick] = [{ "--swatch": colour(at) }, () => single(at)];
      return h("button", { style, title: name, onclick }, h("span", name), output);
    };
    fill(key, readings.map(entry), left_out > 0 && h("span.muted", `and ${left_out} more`));
    read(player.time);
    if (!curves.length) return note("It holds no numbers.");
    return lines(curves, null, player.duration, signal);
  }

  function show(topic) {
    chosen = topic;
    fill(key);
    const asked = get(`${path}/curves`, { topic }, signal);
    fill(plot, later(asked.then((found) => chosen === topic && draw(found))));
  }

  player.watch(read);
  show(topics[0]);
  const side = h(".curve-names", select("topic", topics, topics[0], show), key);
  return h(".curves", side, scrubbable(h(".tracks", plot), player));
}

function lines(curves, alone, duration, signal) {
  const traces = curves.map(({ name, x, y }, at) => ({
    x, y, name: asText(name), mode: "lines", hoverinfo: "skip",
    visible: alone === null || alone === at,
    line: { width: 1.5, color: colour(at) },
  }));
  const layout = {
    margin: { l: 0, r: 0, t: 4, b: 4 },
    xaxis: { range: [0, duration], visible: false },
    yaxis: { ticklabelposition: "inside top", automargin: false },
  };
  return chart(traces, layout, signal);
}

function lastAtOrBefore(times, time) {
  let [low, high] = [0, times.length - 1];
  while (low < high) {
    const middle = Math.ceil((low + high) / 2);
    if (times[middle] <= time) low = middle;
    else high = middle - 1;
  }
  return low;
}
