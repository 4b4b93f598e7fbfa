// All that the page knows. Each part changes it with `update`, and draws itself in `onChange`.

export const state = {
  link: "connecting", // then "up", "down" or "locked"
  view: null, // "line", "teach", "lessons" or "tasks"
  model: null, // what GET /tasks last gave, and GET /teach
  trays: [], // GET /trays. Only the chosen task's has its pictures
  line: null, // GET /line, and when it was `heard`
  choice: null, // the task to teach: {name, output, missing}. The name "" lets the model pick
  moved: "", // what became of that task
  loose: { pictures: [], region: null }, // in place of a tray, where nothing can be taught
  chosen: [], // the ids of the tray's pictures that a tap is about. With none, it is about the picture on show
  camera: null, // the running one
  recording: false,
  reading: "", // how far a clip or a pile of photos has been read
  picture: null, // on show
  answer: null, // for that picture
  fault: null, // why there is none
  sketch: null, // the region while it is being drawn, in fractions of the picture
  notes: [], // about changes, newest first: see notes.js
  pending: 0, // changes to the model that are under way
};

const listeners = [];
let due = false;

export function onChange(listener) {
  listeners.push(listener);
}

/** Draws only while that view is on show. */
export function onView(view, listener) {
  onChange(() => state.view === view && state.model && (view !== "teach" || state.choice) && listener());
}

export function update(changes = {}) {
  Object.assign(state, changes);
  if (due) return;
  due = true;
  queueMicrotask(() => {
    due = false;
    for (const listener of listeners) listener();
  });
}

export const canTeach = () => Boolean(state.model?.teach);
export const taskNamed = (name) => state.model?.tasks.find((task) => task.name === name);
export const trayNamed = (name) => state.trays.find((tray) => tray.task === name);

/** The chosen task's tray. Without one, nothing can be taught. */
export const tray = () => (state.choice?.missing ? undefined : trayNamed(state.choice?.name));
export const trayPictures = () => (tray() ?? state.loose).pictures ?? [];

/** The chosen task, or the one that the model picked for this picture. A new one is not in the model yet. */
export const currentTask = () => (state.choice?.missing ? undefined : taskNamed(state.choice?.name || state.answer?.task));

/** The one that was drawn on the page, in fractions of the picture. */
export const drawnRegion = () => (tray() ?? state.loose).region;
export const regionInUse = () => state.sketch ?? drawnRegion() ?? currentTask()?.region ?? null;

/** The progress of a task that is being learned. */
export function learning(name = state.choice?.name) {
  const job = state.model?.learning;
  return job?.running && job.task === name ? job : null;
}
