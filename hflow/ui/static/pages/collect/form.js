// What the next session is to record.

import { h } from "../../dom.js";
import { count, plural } from "../../format.js";
import { card, segments, table } from "../../parts/blocks.js";
import { send } from "./live.js";
import { region } from "./region.js";

const KINDS = [[true, "The plan"], [false, "One task"]];

export function form() {
  const problem = h("p.problem", { role: "alert" });
  const [advice, start] = [h("span.muted"), h("button.primary", "Start")];
  const sheet = region(
    ({ session, settings }) => !session && settings,
    (state) => !state.session && blank(state, [problem, h("footer", advice, start)], begin),
  );
  let [isTypedIn, isStarting] = [false, false];
  sheet.element.oninput = () => {
    isTypedIn = true;
    problem.textContent = "";
  };

  /** The server checks the values, and says in words what is wrong. */
  async function begin(values) {
    start.disabled = isStarting = true;
    problem.textContent = "";
    await send("begin", values).catch((error) => (problem.textContent = error.message));
    start.disabled = isStarting = false;
  }

  /** The last session's settings come once the script is up, and must not replace what is typed. */
  function update(state) {
    const { name, folder, is_ready } = state.script;
    isTypedIn &&= !state.session;
    if (!isTypedIn) sheet.update(state);
    start.disabled = !is_ready || isStarting;
    const text = is_ready
      ? `Takes go to ${folder}. A dataset goes on from its earlier takes.`
      : `Waiting for ${name} to attach its recorder…`;
    if (advice.textContent !== text) advice.textContent = text;
  }

  return { element: sheet.element, update };
}

function blank({ settings, plan }, footer, begin) {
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
  const tick = { type: "checkbox", checked: values.shuffles };
  const shuffle = field("In random order", "shuffles", tick);
  const planned = h("fieldset.plan", table(columns, plan), shuffle);
  const choice = h("div");

  function choose(followsPlan) {
    values.follows_plan = followsPlan;
    oneTask.hidden = oneTask.disabled = followsPlan;
    planned.hidden = !followsPlan;
    if (plan.length) choice.replaceChildren(segments(KINDS, followsPlan, choose));
  }

  function onsubmit(event) {
    event.preventDefault();
    const task = values.follows_plan ? { episodes: settings.episodes } : { shuffles: false };
    begin({ ...values, ...task });
  }

  choose(values.follows_plan);
  const body = h(
    "form",
    { onsubmit, noValidate: true },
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
    footer,
  );
  return card("New session", body, choice);
}
