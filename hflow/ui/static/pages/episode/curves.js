// A topic's numbers over time, under the player's cursor, with each one's value at that moment.
// Joints are drawn over the range that the other episodes of the task keep to.

import { get } from "../../api.js";
import { fill, h } from "../../dom.js";
import * as format from "../../format.js";
import { later, note, select } from "../../parts/blocks.js";
import { asText, chart, colour } from "../../parts/charts.js";
import { scrubbable } from "./timeline.js";

export function curves(path, { curve_topics: topics }, player, signal) {
  if (!topics.length) return null;
  const [plot, key, caption] = [h(".plot"), h(".readings"), h("p.muted.typical")];
  let readings = [];
  let chosen = null;

  function read(time) {
    for (const { x, y, output } of readings) {
      output.value = y[lastAtOrBefore(x, time)]?.toFixed(3) ?? format.NONE;
    }
  }

  function draw({ curves, left_out }, asked) {
    readings = curves.map((curve) => ({ ...curve, output: h("output") }));
    const drawing = h("div");
    let [alone, typical] = [null, null];
    const redraw = () => fill(drawing, lines(curves, typical, alone, player.duration, signal));

    function single(at) {
      alone = alone === at ? null : at;
      for (const [number, each] of [...key.children].entries()) {
        each.classList.toggle("dim", alone !== null && alone !== number);
      }
      redraw();
    }

    const entry = ({ name, output }, at) => {
      const [style, onclick] = [{ "--swatch": colour(at) }, () => single(at)];
      return h("button", { style, title: name, onclick }, h("span", name), output);
    };
    fill(key, readings.map(entry), left_out > 0 && h("span.muted", `and ${left_out} more`));
    read(player.time);
    if (!curves.length) return note("It holds no numbers.");
    get(`${path}/typical`, asked, signal).then(
      (found) => {
        if (chosen !== asked || !(typical = found)) return;
        const others = `${found.episodes} other episodes of its task`;
        fill(caption, `Shaded: the middle 80% of ${others}, each stretched to this one's length.`);
        redraw();
      },
      (error) => chosen === asked && fill(caption, `No typical range: ${error.message}`),
    );
    redraw();
    return drawing;
  }

  function show(topic) {
    const asked = (chosen = { topic });
    fill(key);
    fill(caption);
    const answer = get(`${path}/curves`, asked, signal);
    fill(plot, later(answer.then((found) => chosen === asked && draw(found, asked))));
  }

  player.watch(read);
  show(topics[0]);
  const side = h(".curve-names", select("topic", topics, topics[0], show), key);
  return h(".curves", side, scrubbable(h(".tracks", plot), player), caption);
}

function lines(curves, typical, alone, duration, signal) {
  const common = (at) => ({ mode: "lines", hoverinfo: "skip", visible: (alone ?? at) === at });
  const traces = curves.map(({ name, x, y }, at) => ({
    ...common(at), x, y, name: asText(name),
    line: { width: 1.5, color: colour(at) },
  }));
  const bands = curves.flatMap(({ name }, at) => {
    const band = typical?.bands.find((each) => each.name === name);
    if (!band) return [];
    const x = [...typical.x, ...typical.x.toReversed()];
    const y = [...band.low, ...band.high.toReversed()];
    const shade = { fill: "toself", fillcolor: colour(at), opacity: alone === null ? 0.14 : 0.25 };
    return { ...common(at), ...shade, x, y, line: { width: 0 } };
  });
  const layout = {
    margin: { l: 0, r: 0, t: 4, b: 4 },
    xaxis: { range: [0, duration], visible: false },
    yaxis: { ticklabelposition: "inside top", automargin: false },
  };
  return chart([...bands, ...traces], layout, signal);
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
