// A tile for each class. It shows how likely the class is, and a tap teaches it.

import { $, counted, element, fill, percent, quoted, show, write } from "./dom.js";
import { teach } from "./lessons.js";
import { canTeach, collectsGoodParts, currentTask, onChange, state, update } from "./state.js";
import { sameName, typedName } from "./tasks.js";

const RANKED = 6; // tiles, where they only show the answer
const DEFECT_NAMES = { good: "Good part", defect: "Has a defect" };
let tiles = new Map();

/** The task's, then those that were only named. Under a finger they must not change places. */
export const classesOf = (task) => [...new Set([...task.classes, ...state.untaught])];

/** Null for a model that does not count them. */
export const imagesOf = (task, name) => (task.classes.includes(name) ? (state.model.images[task.name]?.[name] ?? null) : 0);

function tileFor(task, name, shares) {
  const key = JSON.stringify([canTeach(), name]);
  const parts = () => ["strong", "span", "span", "i"].map((tag) => element(tag));
  const tile = tiles.get(key) ?? element(canTeach() ? "button" : "div", { className: "tile" }, ...parts());
  const [title, images, share, bar] = tile.children;
  const findsDefects = task.kind === "defect";
  const count = canTeach() && !findsDefects ? imagesOf(task, name) : null;
  write(title, findsDefects ? DEFECT_NAMES[name] : name);
  write(images, count === null ? "" : counted(count, "picture"));
  write(share, shares.has(name) ? percent(shares.get(name)) : "");
  bar.style.setProperty("--share", percent(shares.get(name) ?? 0));
  tile.classList.toggle("best", shares.size > 0 && state.answer.label === name);
  tile.classList.toggle("plain", findsDefects);
  tile.onclick = canTeach() ? () => teach(task, name) : null;
  return [key, tile];
}

function prompt(task) {
  const { tray } = state;
  if (!canTeach()) return "Classes";
  if (collectsGoodParts()) return "Good parts";
  if (!classesOf(task).length) return "Classes";
  if (tray.length) return tray.length > 1 ? `Tap what all ${tray.length} show` : "Tap what the collected one shows";
  return state.answer && !state.answer.unknown && task.classes.length > 1 ? "Wrong? Tap the right one" : "Tap what this is";
}

onChange(() => {
  const { answer } = state;
  // One head that answers for several tasks names none of them.
  const task = currentTask() ?? (answer && !canTeach() && { classes: Object.keys(answer.probabilities) });
  const tiled = task && task.kind !== "objects"; // a tap cannot say where the objects are
  show({ teaching: tiled && (canTeach() || task.kind !== "defect") });
  if (!tiled) return;
  const telling = answer && !answer.unknown && task.kind !== "defect" && task.classes.length > 1;
  const shares = new Map(telling ? Object.entries(answer.probabilities) : []);
  let names = classesOf(task);
  if (!canTeach() && telling && names.length > RANKED) {
    names = names.sort((a, b) => shares.get(b) - shares.get(a)).slice(0, RANKED);
  }
  tiles = new Map(names.map((name) => tileFor(task, name, shares)));
  fill($("classes"), [...tiles.values()]);
  write($("prompt"), prompt(task));
  show({ "new-class": canTeach() && task.kind === "classes" && state.choice.name });
});

$("class-name").oninput = ({ target }) => {
  const name = typedName(target);
  const twin = classesOf(currentTask()).find((known) => sameName(known, name));
  target.setCustomValidity(twin ? `There is already a class ${quoted(twin)}.` : name ? "" : "Give it a name.");
};
$("new-class").onsubmit = (event) => {
  event.preventDefault();
  update({ untaught: [...state.untaught, typedName($("class-name"))] });
  $("new-class").reset();
};
