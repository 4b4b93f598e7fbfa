// The job in force at the line, and the choice of another. Without a file of jobs, that is a choice of tasks.

import { change } from "../changes.js";
import { ask, options, picked } from "../dialogs.js";
import { $, list, once, show, write } from "../dom.js";
import { call } from "../service.js";
import { canTeach, onView, state, update } from "../state.js";
import { names, quoted } from "../words.js";

const SILENT_MS = 3000;
let turn = 0; // so that a slow reply never replaces a later one
let taken = 0;
let changing = false;

/** What the page has of the line is too old to show. It goes by the clock, since timers stand still in a sleeping tablet. */
export const isSilent = () => Math.abs(Date.now() - state.line.heard) > SILENT_MS;

export async function refreshLine() {
  const [mine, heard] = [++turn, Date.now()];
  const line = await call("line", { seconds: SILENT_MS / 1000 }).catch(() => null);
  if (!line || mine < taken) return;
  taken = mine;
  update({ line: { ...line, heard } });
}

function useTasks(tasks) {
  return change({ doing: "Changing the job", failed: "The job was not changed", urgent: true }, async (send) => {
    await send("line/tasks", { task: tasks });
    await refreshLine();
    const mute = state.model.tasks.filter((task) => tasks.includes(task.name)).every((task) => !task.pass);
    const text = `${names(tasks)} will give answers, but no pass or fail. For that, set a pass mark under Tasks.`;
    return tasks.length && mute ? { tone: "unknown", text } : null;
  });
}

/** `also` is a task to tick beforehand. */
export async function changeTasks(also) {
  const { tasks, find } = state.line;
  const offered = state.model.tasks.map(({ name }) => ({ value: name, title: name, checked: tasks.includes(name) || name === also }));
  const ticks = options("A part fails if any of them fails it.", "checkbox", offered);
  const none = find ? "With none, parts are only counted." : "With none, the model picks one for each picture.";
  if (await ask("Which tasks judge the parts?", [ticks, none], [{ label: "Use these" }])) useTasks(picked(ticks));
}

/** It asks, if other tasks are there already. */
export function putOnTheLine(task) {
  update({ view: "line" });
  return state.line.tasks.length ? changeTasks(task) : useTasks([task]);
}

onView("line", () => {
  if (!state.line) return;
  const { job, jobs, tasks, find } = state.line;
  show({ jobs: job, judges: !job, "change-tasks": canTeach() && state.model.tasks.length });
  list($("job"), jobs, ({ name }) => new Option(name, name));
  if (job && !changing && $("job").value !== job) $("job").value = job;
  write($("judging"), tasks.join(", ") || (find ? "Only counting" : "The model picks a task"));
});

$("change-tasks").onclick = once(() => changeTasks());
// It asks, since on a closed list an arrow key is a change.
$("job").onchange = async ({ target: { value: name } }) => {
  changing = true;
  if (await ask(`Change to the job ${quoted(name)}?`, ["It judges from the next part on."], [{ label: "Change the job" }])) {
    await change({ doing: "Changing the job", failed: "The job was not changed", urgent: true }, async (send) => {
      await send("job", { name });
      await refreshLine();
    });
  }
  changing = false;
  update();
};
