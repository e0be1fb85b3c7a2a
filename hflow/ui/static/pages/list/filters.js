// The controls that choose which episodes are listed.

import { h } from "../../dom.js";
import * as format from "../../format.js";
import { button, select } from "../../parts/blocks.js";
import { queryOf } from "../../route.js";

const LOOKS = ["view", "sort", "order", "column", "quality"];
const FLAGS = [["", "Any value"], "true", "false"];
const NO_TESTS = { least: null, most: null, equals: null };

/** A text that is the same for two addresses if they list the same episodes. */
export function filtersOf({ page, drawn_at, ...params }) {
  const filters = Object.entries(params).filter(([name]) => !LOOKS.includes(name));
  const isTested = Object.keys(NO_TESTS).some((name) => params[name]);
  const column = isTested ? params.column : null;
  return queryOf({ ...Object.fromEntries(filters.sort()), column });
}

export const withoutFilters = (params) => Object.fromEntries(LOOKS.map((n) => [n, params[n]]));

export function menus(params, { filters, with_more }, change) {
  const options = {
    status: ["ok", "quarantined", "pending"],
    ...filters,
    outcome: ["success", "failure", "unknown"],
    reviewed: [["no", "not reviewed"], ["yes", "reviewed"]],
  };

  function menu([name, values]) {
    const all = [["", format.sentence(name)], ...values];
    const element = select(name, all, params[name], (value) => change({ [name]: value }));
    const more = `Only the ${format.count(values.length)} commonest are here`;
    if (with_more.includes(name)) element.add(h("option", { disabled: true }, more), 1);
    return element;
  }

  const search = h("input", {
    type: "search",
    name: "search",
    value: params.search,
    ariaLabel: "Search",
    placeholder: "Name, id, task, operator",
    onchange: () => change({ search: search.value }),
  });
  const hasUse = ([name, values]) => params[name] || values.some((value) => value !== format.NONE);
  return [search, Object.entries(options).filter(hasUse).map(menu)];
}

export function days(params, change) {
  const day = (name) => h("input", { type: "date", name, value: params[name], min: "1970-01-01" });
  const yesterday = format.daysAgo(1);
  const parts = [
    button("Yesterday", () => change({ since: yesterday, until: yesterday })),
    h("label.row.muted", "From", day("since")),
    h("label.row.muted", "to", day("until")),
  ];
  return boxes(parts, change);
}

/** The measurement or field to show, and the values that it may have. */
export function measured(params, kinds, change) {
  const { column } = params;
  const choose = (chosen) => {
    const keepsOrder = params.sort === "quality_score" || (!chosen && params.sort !== "value");
    const order = keepsOrder ? {} : { sort: chosen ? "value" : null, order: null };
    change({ column: chosen, ...NO_TESTS, ...order });
  };
  const test = (values) => change({ column, ...values });
  const box = (label, name, properties) =>
    h("label.row.muted", label, h("input", { name, value: params[name], ...properties }));
  const number = { type: "number", step: "any" };
  const tests = {
    number: () => boxes([box("at least", "least", number), box("at most", "most", number)], test),
    text: () => boxes(box("is", "equals", { autocomplete: "off" }), test),
    flag: () => select("equals", FLAGS, params.equals, (equals) => test({ equals })),
  };
  const names = [["", "Measurement or field"], ...Object.keys(kinds)];
  return h(".row", select("column", names, column, choose), tests[kinds[column]]?.());
}

/** A picked value applies at once. A typed one waits for Enter, or until the focus leaves them. */
function boxes(parts, change) {
  const element = h(".row.boxes", parts);
  const inputs = [...element.querySelectorAll("input")];
  let isTyping = false;

  function apply() {
    isTyping = false;
    if (!inputs.every((input) => input.validity.valid)) return;
    change(Object.fromEntries(inputs.map(({ name, value }) => [name, value])));
  }

  for (const input of inputs) {
    input.onkeydown = ({ key }) => {
      if (key === "Enter") apply();
      else if (key !== "Tab") isTyping = true;
    };
    input.onchange = () => {
      if (!isTyping) apply();
    };
    input.onblur = ({ relatedTarget }) => {
      if (isTyping && !element.contains(relatedTarget)) apply();
    };
  }
  return element;
}
