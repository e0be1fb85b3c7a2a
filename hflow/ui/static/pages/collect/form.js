// What the next session is to record.

import { h } from "../../dom.js";
import { count, plural } from "../../format.js";
import { card, segments, table } from "../../parts/blocks.js";

export function form({ settings, plan, script }, act) {
  const values = { ...settings };

  function field(label, name, more = {}) {
    const oninput = ({ target }) => {
      values[name] = { number: target.valueAsNumber, checkbox: target.checked }[target.type];
      values[name] ??= target.value;
    };
    const input = h("input", { name, value: values[name], oninput, autocomplete: "off", ...more });
    return h("label.field", h("span.muted", label), input);
  }

  const number = (label, name, min, step = "any") =>
    field(label, name, { type: "number", min, step, required: true });
  const oneTask = h(
    "fieldset",
    field("Task", "task", { required: true, placeholder: "e.g. pick_ball" }),
    number("Episodes", "episodes", 1, 1),
    field("Instruction", "instruction", { placeholder: "e.g. Put the ball in the bowl" }),
  );
  const trials = plan.reduce((sum, each) => sum + each.trials, 0);
  const columns = [
    [plural(plan.length, "condition"), (row) => row.name],
    [plural(trials, "trial"), (row) => count(row.trials), "number"],
  ];
  const shuffle = field("In random order", "shuffles", { type: "checkbox", checked: values.shuffles });
  const planned = h("fieldset.plan", table(columns, plan), shuffle);
  const choice = h("div");

  function choose(followsPlan) {
    values.follows_plan = followsPlan;
    oneTask.hidden = oneTask.disabled = followsPlan;
    planned.hidden = !followsPlan;
    if (plan.length) {
      choice.replaceChildren(segments([[true, "The plan"], [false, "One task"]], followsPlan, choose));
    }
  }

  function onsubmit(event) {
    event.preventDefault();
    document.activeElement.blur();
    const task = values.follows_plan ? { episodes: settings.episodes } : { shuffles: false };
    act("begin", { ...values, ...task });
  }

  choose(values.follows_plan);
  const advice = script.folder
    ? `Takes go to ${script.folder}. Those that the dataset already has count.`
    : `Waiting for ${script.name} to attach its recorder…`;
  const body = h(
    "form",
    { onsubmit },
    h(
      "fieldset",
      field("Dataset", "dataset", { required: true, placeholder: "e.g. kitchen" }),
      field("Operator", "operator"),
    ),
    oneTask,
    planned,
    h(
      "fieldset",
      number("Episode length, in seconds", "length_s", 1),
      number("Rest, in seconds", "rest_s", 0),
    ),
    h("footer", h("span.muted", advice), h("button.primary", "Start")),
  );
  return card("New session", body, choice);
}
