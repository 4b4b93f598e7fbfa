// The model's tasks, which of them is chosen, and starting a new one.

import { $, element, quoted, show, write } from "./dom.js";
import { call } from "./service.js";
import { canTeach, isDraft, onChange, state, taskNamed, update } from "./state.js";

const PATIENCE_SECONDS = 4;
let turn = 0; // so that a slow reply never replaces a later one
let taken = 0;
let listed = "";
let remembered = "";

export const sameName = (a, b) => a.localeCompare(b, undefined, { sensitivity: "accent" }) === 0;
export const typedName = (input) => input.value.normalize("NFC").replace(/\s+/g, " ").trim();

async function readModel() {
  const model = await call("tasks", { seconds: PATIENCE_SECONDS });
  return model.teach ? { ...model, ...(await call("teach", { seconds: PATIENCE_SECONDS })) } : model;
}

export async function refresh() {
  const mine = ++turn;
  const reply = await readModel().then(
    (model) => ({ model, link: "up" }),
    (fault) => ({ link: fault.status === 401 ? "locked" : "down" }),
  );
  if (mine < taken) return;
  taken = mine;
  update(reply);
  if (reply.model) follow();
}

export function choose(choice, { untaught = [], region = null } = {}) {
  update({ choice, untaught, region, moved: "", answer: null, fault: null, drawing: false });
}

const choiceOf = ({ name, output, model }) => ({ name, output, model });

/** The page never changes to another task by itself. A renamed one is known by its output and its model's hash. */
function follow() {
  const { choice, model } = state;
  if (!choice || (isDraft() && !canTeach())) return chooseFirst();
  if (!choice.name) return;
  const named = taskNamed(choice.name);
  const alike = model.tasks.filter((task) => task.output === choice.output && task.model === choice.model);
  const task = alike.length === 1 ? alike[0] : named;
  if (!task) {
    const moved = `The task ${quoted(choice.name)} is no longer on the device. Choose another.`;
    if (!isDraft()) update({ choice: { ...choice, missing: true }, moved, answer: null, fault: null });
  } else if (task !== named) {
    const moved = `The task ${quoted(choice.name)} is now called ${quoted(task.name)}.`;
    update({ choice: choiceOf(task), moved, answer: null });
  } else {
    // A new task has taken over the region that was drawn for it.
    update({ choice: choiceOf(task), moved: choice.missing ? "" : state.moved, region: isDraft() ? null : state.region });
  }
}

function chooseFirst() {
  const [first] = state.model.tasks;
  const picked = modelPicks() && !canTeach() && state.model.tasks.length > 1;
  if (first) choose(picked ? { name: "" } : choiceOf(first));
  else update({ choice: null });
}

function modelPicks() {
  const { tasks, views } = state.model;
  const routed = (view) => tasks.filter((task) => !task.region && view.tasks.includes(task.name));
  const heads = (view) => new Set(routed(view).map((task) => task.output)).size;
  return views.some(heads) && views.every((view) => view.routes || heads(view) <= 1);
}

/** The address names the task, for a bookmark. The rest of the choice lasts through a reload. */
function remember() {
  const { choice, untaught, region } = state;
  const kept = JSON.stringify({ choice, untaught, region });
  if (!choice || state.drawing || kept === remembered) return;
  remembered = kept;
  history.replaceState(JSON.parse(kept), "", `#${new URLSearchParams({ task: choice.name })}`);
}

export function recall() {
  const name = new URLSearchParams(location.hash.slice(1)).get("task");
  if (history.state) choose(history.state.choice, history.state);
  else if (name !== null) choose({ name });
}

function listTasks() {
  const { choice, model } = state;
  const options = model.tasks.map((task) => new Option(task.name, task.name));
  if (choice?.name === "" || (modelPicks() && options.length > 1)) options.unshift(new Option("Let the model pick", ""));
  if (choice?.name && !taskNamed(choice.name)) {
    options.push(new Option(`${choice.name} (${isDraft() ? "new" : "removed"})`, choice.name));
  }
  $("task").replaceChildren(...options);
  $("task").value = choice?.name;
  const chips = (task) => task.classes.map((name) => element("span", {}, name));
  $("tasks").replaceChildren(
    ...model.tasks.flatMap((task) => [element("dt", {}, task.name), element("dd", {}, ...chips(task))]),
  );
}

onChange(() => {
  if (!state.model) return;
  const names = state.model.tasks.map((task) => [task.name, task.classes]);
  const listing = JSON.stringify([state.choice?.name, isDraft(), names]);
  if (listing !== listed) listTasks();
  listed = listing;
  show({ "new-task": canTeach(), overview: state.model.tasks.length, moved: state.moved && state.link === "up" });
  write($("moved"), state.moved);
  remember();
});

$("task").onchange = ({ target }) => {
  const task = taskNamed(target.value);
  choose(task ? choiceOf(task) : { name: target.value });
};
$("begin").onclick = $("new-task").onclick = () => {
  $("start").reset();
  $("starting").showModal();
};
$("cancel").onclick = () => $("starting").close();
$("task-name").oninput = ({ target }) => {
  const name = typedName(target);
  const twin = state.model.tasks.find((task) => sameName(task.name, name));
  target.setCustomValidity(twin ? `There is already a task ${quoted(twin.name)}.` : name ? "" : "Give it a name.");
};
$("start").onsubmit = (event) => {
  event.preventDefault();
  choose({ name: typedName($("task-name")), kind: new FormData($("start")).get("kind") });
  $("starting").close();
  queueMicrotask(() => $(state.choice.kind === "classes" ? "class-name" : "drop").focus({ preventScroll: true }));
};
window.onhashchange = () => {
  recall();
  refresh();
};
