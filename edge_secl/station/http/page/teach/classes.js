// A tile for each class. It shows how likely the class is, and a tap teaches it, or labels pictures in the tray.

import { edit } from "../changes.js";
import { checkName, typedName } from "../dialogs.js";
import { $, element, list, once, show, write } from "../dom.js";
import { hint } from "../notes.js";
import { thumbnail } from "../pictures.js";
import { currentTask, drawnRegion, onView, regionInUse, state, tray, trayPictures, update } from "../state.js";
import { teach } from "../teaching.js";
import { className, counted, percent } from "../words.js";
import { boxesOnShow, isBoxing, penClass, selectedBox, useClass } from "./boxes.js";
import { pictureOnShow } from "./cameras.js";
import { collect } from "./sources.js";
import { chosenPictures, thumbnailOf } from "./tray.js";

const RANKED = 6; // tiles, where they only show the answer
const DEFECT_CLASSES = ["good", "defect"];
let pressed = null; // the camera's picture when the finger came down

/** Null where it is not known. */
export function picturesOf(name) {
  const { task, purpose } = tray();
  if (purpose !== "teach") return trayPictures().filter(({ label }) => label === name).length;
  return currentTask()?.classes.includes(name) ? (state.model.images[task]?.[name] ?? null) : 0;
}

async function tapped(label) {
  const [{ task, kind, purpose }, chosen, seen] = [tray(), chosenPictures(), pressed];
  pressed = null;
  if (kind === "objects") return useClass(label);
  if (state.reading) return hint("The pictures are still being read. Tap again when that is done.");
  if (state.sketch) return hint("Finish the region first: tap Done.");
  const [region, shownRegion] = [drawnRegion(), regionInUse()];
  const picture = chosen.length ? null : await (seen ?? pictureOnShow());
  if (!chosen.length && !picture) {
    return hint(trayPictures().length ? "Choose pictures in the tray first." : "There is no picture. Start a camera, or choose photos.");
  }
  update({ recording: false });
  const ids = chosen.map(({ id }) => id);
  if (purpose !== "teach") return labelled(task, picture ? [(await collect(picture))?.id] : ids, label);
  if (picture) return teach({ task, label, picture, region, thumbnail: () => thumbnail(picture, shownRegion) });
  const taught = await teach({ task, label, ids, thumbnail: () => thumbnailOf(chosen[0]) });
  if (taught && (state.camera || ids.length > 1)) update({ chosen: state.chosen.filter((id) => !ids.includes(id)) });
}

function labelled(task, ids, label) {
  if (!ids[0]) return;
  const changed = ({ pictures }) => ({ pictures: pictures.map((held) => (ids.includes(held.id) ? { ...held, label } : held)) });
  edit(task, "tray/label", { query: { id: ids, label } }, changed);
  if (state.camera) update({ chosen: [] });
}

function tile([tappable, name]) {
  const parts = ["strong", "span", "span", "i"].map((tag) => element(tag));
  const onpointerdown = () => (pressed = state.camera && !chosenPictures().length ? pictureOnShow() : null);
  const forget = () => (pressed = null);
  const taps = { type: "button", onclick: once(() => tapped(name)), onpointerdown, onpointercancel: forget, onkeydown: forget };
  return element(tappable ? "button" : "div", { className: "tile", ...(tappable && taps) }, ...parts);
}

function prompt({ kind, classes }) {
  const { purpose } = tray() ?? {};
  const chosen = chosenPictures().length;
  if (kind === "defect" && purpose === "learn") return "Good parts";
  if (!purpose || !classes.length) return "Classes";
  if (kind === "objects") return selectedBox() ? "The class of the selected box" : "The class of the next box";
  if (purpose !== "teach") return chosen > 1 ? `Label all ${chosen} as` : "Label this one as";
  if (chosen > 1) return `Tap what all ${chosen} show`;
  if (chosen && state.camera) return "Tap what the collected one shows";
  const corrects = state.answer && !state.answer.unknown && currentTask()?.classes.length > 1;
  return corrects ? "Wrong? Tap the right one" : "Tap what this one is";
}

function drawTile(made, name, kind, shares) {
  const [title, pictures, share, bar] = made.children;
  const counts = tray() && (kind !== "defect" || tray().purpose === "mark");
  const count = !counts ? null : kind === "objects" ? boxesOnShow().filter(({ label }) => label === name).length : picturesOf(name);
  const boxes = isBoxing() ? `${count} boxed here` : "";
  const best = kind === "objects" ? name === (selectedBox()?.label ?? penClass()) : shares.size > 0 && state.answer.label === name;
  write(title, className(kind, name));
  write(pictures, count === null ? "" : kind === "objects" ? boxes : counted(count, "picture"));
  write(share, shares.has(name) ? percent(shares.get(name)) : kind === "objects" && best ? "✓" : "");
  bar.style.setProperty("--share", percent(shares.get(name) ?? 0));
  made.classList.toggle("best", best);
  made.classList.toggle("plain", kind === "defect" && !counts);
  made.classList.toggle("barless", kind !== "classes");
}

onView("teach", () => {
  const { answer } = state;
  // One head that answers for several tasks names none of them.
  const task = tray() ?? currentTask() ?? (answer && { kind: "classes", classes: Object.keys(answer.probabilities) });
  show({ teaching: tray() || task?.kind === "classes" });
  if ($("teaching").hidden) return;
  const { kind, purpose } = task;
  const telling = kind === "classes" && answer && !answer.unknown && Object.keys(answer.probabilities).length > 1;
  const shares = new Map(telling ? Object.entries(answer.probabilities) : []);
  let names = kind !== "defect" ? task.classes : purpose === "learn" ? [] : DEFECT_CLASSES;
  if (!tray() && telling && names.length > RANKED) names = [...names].sort((a, b) => shares.get(b) - shares.get(a)).slice(0, RANKED);
  const tiles = list($("classes"), names.map((name) => [Boolean(tray()), name]), tile);
  tiles.forEach((made, i) => drawTile(made, names[i], kind, shares));
  write($("prompt"), prompt(task));
  show({ "new-class": (kind === "classes" && purpose && purpose !== "mark") || (kind === "objects" && purpose === "learn") });
});

$("class-name").oninput = ({ target }) => checkName(target, tray().classes, "class");
$("new-class").onsubmit = (event) => {
  event.preventDefault();
  const name = typedName($("class-name"));
  edit(tray().task, "tray/class", { query: { name }, failed: "The class was not added" }, ({ classes }) => ({ classes: [...classes, name] }));
  if (tray().kind === "objects") useClass(name, null);
  $("new-class").reset();
};
