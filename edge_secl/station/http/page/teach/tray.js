// The pictures that were collected for the chosen task, and which of them a tap is about. The service holds them.

import { edit, patch, post } from "../changes.js";
import { ask } from "../dialogs.js";
import { $, element, icon, list, once, pause, show, write } from "../dom.js";
import { whileEditing } from "../model.js";
import { pictureOf, readPicture, thumbnail } from "../pictures.js";
import { call, newKey } from "../service.js";
import { learning, onView, regionInUse, state, tray, trayPictures, update } from "../state.js";
import { className } from "../words.js";
import { stopCamera } from "./cameras.js";

const SMALL_SIDE = 320;
const AT_ONCE = 2; // small pictures that are fetched, so that taps and answers find a free connection
const TRIES = 5;
const smalls = new Map(); // by id
const lanes = Array.from({ length: AT_ONCE }, () => Promise.resolve());
let several = false; // a tap on a picture adds it to those that are chosen
let loading = null;

async function fetched(task, id, side) {
  for (let tries = 1; ; tries++) {
    try {
      return await call("tray/picture", { query: { task, id, side }, seconds: 10, read: readPicture });
    } catch (fault) {
      if (!fault.passing || tries === TRIES) throw fault;
      await pause(500 * tries);
    }
  }
}

export function thumbnailOf(held) {
  if (!held.image && !smalls.has(held.id)) {
    const { name } = state.choice;
    smalls.set(held.id, lanes.shift().then(() => fetched(name, held.id, SMALL_SIDE)));
    lanes.push(smalls.get(held.id).catch(() => smalls.delete(held.id)));
  }
  return thumbnail(held.image ? held : smalls.get(held.id), regionInUse());
}

/** The picture on show still counts after its lesson, so that a second tap can mend a slip. */
export function chosenPictures() {
  const held = trayPictures().filter(({ id }) => state.chosen.includes(id));
  return !held.length && state.chosen.length === 1 && state.picture?.id === state.chosen[0] ? [state.picture] : held;
}

/** Adds a file to a task's tray, and resolves to its entry there. Where there is no tray, it stays in this tab. */
export async function add(task, blob, name) {
  if (!task) {
    const picture = { ...(await pictureOf(blob)), id: newKey(), name, new: true };
    update({ loose: { ...state.loose, pictures: [...state.loose.pictures, picture] } });
    return picture;
  }
  const held = await whileEditing(post("tray/add", { query: { task, name }, body: blob }));
  patch(task, ({ pictures }) => ({ pictures: pictures.some(({ id }) => id === held.id) ? pictures : [...pictures, held] }));
  return held;
}

export function chooseOnly(ids) {
  if (state.camera) stopCamera();
  const same = ids.length === 1 && state.picture?.id === ids[0];
  update({ chosen: ids, ...(!same && { picture: null, answer: null, fault: null }) });
}

/** One chosen picture is shown at its full size. A region is drawn on the first of several. */
async function showChosen() {
  const [held, other] = chosenPictures();
  if (state.camera || state.reading || (state.sketch && state.picture)) return;
  if (!held || (other && !state.sketch)) return void (state.picture?.id && update({ picture: null, answer: null }));
  if (state.picture?.id === held.id || loading === held.id || state.fault) return;
  loading = held.id;
  const shown = held.image ? { picture: held } : await fetched(state.choice.name, held.id).then(
    ({ image, width, height }) => ({ picture: { id: held.id, image, width, height } }),
    (fault) => ({ fault }),
  );
  if (loading === held.id) loading = null;
  if (!state.camera && chosenPictures()[0]?.id === held.id) update({ answer: null, ...shown });
}

function tapped(id, byHand) {
  const { chosen } = state;
  chooseOnly(!several ? [id] : chosen.includes(id) ? chosen.filter((other) => other !== id) : [...chosen, id]);
  // Upright, the tray lies far from the picture. Where pictures are only dropped, the hand stays at the tray.
  const dropsOnly = tray()?.kind === "defect" && tray().purpose === "learn";
  if (byHand && !several && !dropsOnly) $("stage").scrollIntoView({ block: "nearest", behavior: "smooth" });
}

async function leaveOut() {
  const all = trayPictures();
  const ids = all.map(({ id }) => id).filter((id) => state.chosen.includes(id));
  const { name } = state.choice;
  if (ids.length > 1 && !(await ask(`Drop ${ids.length} pictures from the tray?`, [], [{ label: "Drop them", grave: true }]))) return;
  const without = ({ pictures }) => ({ pictures: pictures.filter(({ id }) => !ids.includes(id)) });
  const next = ids.length === 1 && (all[all.findIndex(({ id }) => id === ids[0]) + 1] ?? all.at(-2));
  if (tray()) edit(name, "tray/drop", { query: { id: ids }, failed: "Not dropped" }, without);
  else update({ loose: { ...state.loose, ...without(state.loose) } });
  chooseOnly(next ? [next.id] : []);
}

function tagOf({ label, boxes, checked }) {
  const { kind, purpose } = tray() ?? {};
  if (kind === "objects") return checked ? `${boxes.length} boxed` : "";
  return label && purpose !== "teach" ? className(kind, label) : "";
}

function pictureButton(held) {
  const tick = element("i", {}, icon("pass"));
  return element("button", { type: "button", className: "picture", onclick: ({ detail }) => tapped(held.id, detail > 0) }, thumbnailOf(held), tick, element("span"));
}

onView("teach", () => {
  const all = trayPictures();
  const chosen = all.filter(({ id }) => state.chosen.includes(id));
  const region = JSON.stringify(state.sketch ? null : regionInUse());
  list($("thumbnails"), all, pictureButton, ({ id }) => id + region).forEach((made, i) => {
    made.setAttribute("aria-pressed", chosen.includes(all[i]));
    made.setAttribute("aria-label", [`Picture ${i + 1}`, all[i].name, tagOf(all[i])].filter(Boolean).join(", "));
    write(made.lastChild, tagOf(all[i]));
  });
  several &&= all.length > 1;
  const sorts = tray() && tray().kind !== "objects";
  show({ tray: all.length > (tray() ? 0 : 1), "choose-all": all.length > 1, several: sorts && all.length > 1 });
  write($("collected"), `${all.length} in the tray`);
  write($("leave-out-name"), chosen.length > 1 ? `Drop ${chosen.length}` : "Drop");
  $("leave-out").disabled = !chosen.length || Boolean(learning()); // a running learn has its pictures already
  $("several").setAttribute("aria-pressed", several);
  if (tray()?.pictures && smalls.size > 2 * all.length + 20) {
    for (const id of smalls.keys()) if (all.every((held) => held.id !== id)) smalls.delete(id);
  }
  showChosen();
});

$("leave-out").onclick = once(leaveOut);
$("choose-all").onclick = () => chooseOnly(trayPictures().map(({ id }) => id));
$("several").onclick = () => {
  several = !several;
  update();
};
