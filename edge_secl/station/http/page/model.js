// Keeping up with the device: its tasks and trays, and what has become of the task that is chosen.

import { call } from "./service.js";
import { canTeach, state, taskNamed, trayNamed, update } from "./state.js";
import { names, quoted } from "./words.js";

const PATIENCE_SECONDS = 5;
const SILENCE_MS = 4000; // one lost reply does not mean that the device is gone
let turn = 0; // so that a slow reply never replaces a later one
let taken = 0;
let edits = 0; // of trays, which show here before the service has them
let heard = -Infinity;

async function read() {
  const ask = (path, query) => call(path, { query, seconds: PATIENCE_SECONDS });
  let model = await ask("tasks");
  if (!model.teach) return { model, trays: [] };
  const [teaching, trays] = await Promise.all([ask("teach"), ask("trays", { task: state.choice?.name })]);
  // A task may have been learned between the two requests. Its tray would then speak of a task that the page lacks.
  if (trays.some((tray) => !tray.new && model.tasks.every(({ name }) => name !== tray.task))) model = await ask("tasks");
  return { model: { ...model, ...teaching }, trays };
}

/** Resolves to whether the page is now up to date. */
export async function refresh() {
  const [mine, name] = [++turn, state.choice?.name];
  try {
    const { model, trays } = await read();
    heard = Date.now();
    if (mine < taken) return false;
    taken = mine;
    const current = !edits && name === state.choice?.name;
    const before = state.model?.tasks ?? [];
    update({ model, link: "up", ...(current && { trays }) });
    if (current) follow(before);
    return current;
  } catch (fault) {
    if (fault.status !== 401 && Date.now() - heard > SILENCE_MS) update({ link: "down" });
    return false;
  }
}

/** Until `sending` ends, the service's trays are older than the page's. */
export async function whileEditing(sending) {
  edits += 1;
  try {
    return await sending;
  } finally {
    edits -= 1;
    taken = ++turn;
  }
}

/** Nothing on show goes along to another task. */
export function choose(name, changes = {}) {
  const gone = { picture: null, chosen: [], answer: null, fault: null, sketch: null, recording: false, moved: "" };
  const choice = { name, output: taskNamed(name)?.output };
  if (name !== state.choice?.name) update({ ...gone, loose: { pictures: [], region: null }, choice });
  update(changes);
  return refresh();
}

/** The page never changes to another task in silence. A renamed one is known by its output's name. */
function follow(before) {
  const { choice, model } = state;
  if (!choice) return chooseFirst();
  if (!choice.name) {
    const lost = before.map(({ name }) => name).filter((name) => !taskNamed(name));
    if (lost.length) update({ moved: `The device no longer has ${names(lost)}. The model picks among the other tasks.` });
    return;
  }
  const named = taskNamed(choice.name);
  const heirs = model.tasks.filter((task) => task.output === choice.output);
  const task = heirs.length === 1 ? heirs[0] : named;
  const said = (words) => `The task ${quoted(choice.name)} ${words}`;
  if (task !== named) {
    update({ choice: { name: task.name, output: task.output }, moved: said(`is now called ${quoted(task.name)}.`) });
    refresh();
  } else if (task) {
    const other = choice.missing || (choice.output && choice.output !== task.output);
    update({ choice: { name: task.name, output: task.output } });
    if (other) update({ moved: said("was removed. This is another task with the same name."), answer: null });
  } else if (trayNamed(choice.name)) {
    if (choice.output || choice.missing) update({ choice: { name: choice.name }, answer: null, moved: "" });
  } else if (!choice.missing) {
    const moved = said("is no longer on the device. Choose another.");
    update({ choice: { ...choice, missing: true }, moved, answer: null, fault: null, chosen: [] });
  }
}

function chooseFirst() {
  const { tasks } = state.model;
  const first = tasks[0]?.name ?? state.trays[0]?.task;
  if (first) choose(modelPicks() && !canTeach() ? "" : first);
}

export function modelPicks() {
  const { tasks, views } = state.model;
  const routed = (view) => tasks.filter((task) => !task.region && task.kind !== "objects" && view.tasks.includes(task.name));
  const heads = (view) => new Set(routed(view).map((task) => task.output)).size;
  return tasks.length > 1 && views.some(heads) && views.every((view) => view.routes || heads(view) <= 1);
}
