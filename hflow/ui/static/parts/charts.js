// Plotly, loaded when the first chart is wanted. The stylesheet colours its text and grid.

import { h } from "../dom.js";

const PALETTE = [
  "#5b6cf0", "#14a898", "#e8912d", "#d65ca8", "#3aa3e3", "#8fae2e", "#9d6ae0", "#d9594c",
  "#a5b0ff", "#62d6c4", "#f0c24f", "#f09cc9", "#2b6f9e", "#4f8a3c", "#8b93a5", "#a86a3d",
];
export const STATUS_COLOURS = { ok: "#2aa56c", quarantined: "#e0564f", pending: "#dba02c" };
export const colour = (number) => PALETTE[number % PALETTE.length];

let loading = null;

const plotly = () =>
  (loading ??= new Promise((onload, onerror) => {
    document.head.append(h("script", { src: "/static/plotly.min.js", onload, onerror }));
  }));

/** Plotly reads tags and entities in a label. */
export const asText = (text) =>
  text.replaceAll("&", "&amp;").replaceAll("<", "&lt;").replaceAll(">", "&gt;");

export const legend = (names, colours = names.map((_, number) => colour(number))) =>
  h(".legend", names.map((name, at) => h("span", { style: { "--swatch": colours[at] } }, name)));

/** It is drawn once it is in the page, and released when it leaves or `signal` aborts. */
export function chart(traces, { xaxis, yaxis, ...layout }, signal) {
  const element = h(".chart");
  const axis = { fixedrange: true, zeroline: false, automargin: true };
  const whole = {
    paper_bgcolor: "transparent",
    plot_bgcolor: "transparent",
    font: { family: getComputedStyle(document.body).fontFamily, size: 11 },
    margin: { l: 8, r: 8, t: 8, b: 8 },
    showlegend: false,
    dragmode: false,
    hoverlabel: { namelength: 40 },
    xaxis: { ...axis, showgrid: false, ...xaxis },
    yaxis: { ...axis, nticks: 6, ...yaxis },
    ...layout,
  };

  function release() {
    sizes.disconnect();
    if (element.data) Plotly.purge(element);
  }

  const sizes = new ResizeObserver(async () => {
    await plotly();
    const { clientWidth: width, clientHeight: height } = element;
    if (signal.aborted || (element.data && !element.isConnected)) release();
    else if (width) {
      Plotly.react(element, traces, { ...whole, width, height }, { displayModeBar: false });
    }
  });
  sizes.observe(element);
  return element;
}
