// All that the page knows. Each part changes it with `update`, and draws itself in `onChange`.

export const state = {
  link: "connecting", // then "up", "down" or "locked"
  model: null, // what GET /tasks last gave, and GET /teach
  choice: null, // {name, output, model, missing}, or {name, kind} for a task that is not taught yet; "" is any
  moved: "", // what became of the chosen task
  untaught: [], // classes that were named here, and have no picture yet
  region: null, // drawn here, in fractions of the picture
  drawing: false,
  camera: null, // the running one
  recording: false,
  picture: null, // on show
  reading: "", // how far a clip or a pile of photos has been read
  tray: [], // pictures that will be taught together
  answer: null, // for `picture`
  fault: null, // why there is no answer
  note: null, // about the last change: {text, picture, detail, problem, again, made, undone}
  lessons: [], // those that can be undone, oldest first: each has an `id`, or a learn's `version`
  pending: 0, // changes under way
};

const listeners = [];
let due = false;

export function onChange(listener) {
  listeners.push(listener);
}

export function update(changes) {
  Object.assign(state, changes);
  if (due) return;
  due = true;
  queueMicrotask(() => {
    due = false;
    for (const listener of listeners) listener();
  });
}

export const taskNamed = (name) => state.model?.tasks.find((task) => task.name === name);
export const isDraft = () => Boolean(state.choice?.kind);
export const canTeach = () => Boolean(state.model?.teach);
export const collectsGoodParts = () => state.choice?.kind === "defect";

/** The chosen task's progress, while it is being learned from good parts. */
export function learning() {
  const job = state.model?.learning;
  return job?.running && job.task === state.choice?.name ? job : null;
}

/** The chosen task, or the one that the model picked for this picture. */
export function currentTask() {
  if (isDraft()) return { ...state.choice, classes: [], region: null };
  return taskNamed(state.choice?.name || state.answer?.task);
}
