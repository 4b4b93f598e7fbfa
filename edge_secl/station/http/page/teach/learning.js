// Learning a task from all the pictures in its tray, for the first time or anew. The service tells how it ended.

import { change, edit } from "../changes.js";
import { ask } from "../dialogs.js";
import { $, once, show, write } from "../dom.js";
import { currentTask, onView, state, tray, trayPictures } from "../state.js";
import { counted, names, quoted } from "../words.js";

export const FEWEST = { defect: 10, objects: 3, classes: 5 }; // pictures; for classes, of each

/** The pictures that are ready to be learned. */
export function readyPictures() {
  const { kind } = tray();
  return trayPictures().filter(({ label, checked }) => (kind === "objects" ? checked : kind === "defect" ? label !== "defect" : label));
}

/** What is still needed, as the button says it. */
function lacking() {
  const [{ kind }, ready] = [tray(), readyPictures()];
  const short = FEWEST[kind] - ready.length;
  if (kind === "defect") return short > 0 && `Collect ${short} more to learn`;
  if (kind === "objects") return (short > 0 || ready.every(({ boxes }) => !boxes.length)) && `Box ${counted(Math.max(short, 1), "more picture")} to learn`;
  const sizes = [...new Set(ready.map(({ label }) => label))].map((name) => ready.filter(({ label }) => label === name).length);
  return (sizes.length < 2 || Math.min(...sizes) < FEWEST.classes) && `Label ${FEWEST.classes} of each class to learn`;
}

async function learn() {
  const [{ task, kind }, ready] = [tray(), readyPictures()];
  const taught = ready.flatMap(({ label, boxes }) => (kind === "objects" ? boxes.map((box) => box.label) : [label]));
  const lost = kind === "defect" ? [] : (currentTask()?.classes ?? []).filter((name) => !taught.includes(name));
  const warning = `These pictures have no ${names(lost)}, which the task will then no longer know.`;
  if (lost.length && !(await ask("Learn without every class?", [warning], [{ label: "Learn anyway", grave: true }]))) return;
  change({ doing: "Starting to learn", failed: `${quoted(task)} was not learned` }, async (send) => {
    await send("tray/learn", { task, id: ready.map(({ id }) => id) });
  });
}

onView("teach", () => {
  const learns = tray()?.purpose === "learn";
  show({ learning: learns, "stop-learning": learns && !tray().new });
  if (!learns) return;
  const [{ kind }, lacks, running] = [tray(), lacking(), state.model.learning?.running];
  const from = counted(readyPictures().length, kind === "defect" ? "good part" : "picture");
  $("learn").disabled = Boolean(lacks || running || state.pending || state.reading);
  write($("learn"), running ? `Learning ${quoted(state.model.learning.task)}…` : lacks || `Learn ${tray().new ? "" : "anew "}from ${from}`);
  write($("stop-learning"), kind === "objects" ? "Finish" : "Cancel");
});

$("learn").onclick = once(learn);
$("stop-learning").onclick = () => edit(tray().task, "tray/purpose", { query: { purpose: "teach" } }, () => ({ purpose: "teach" }));
