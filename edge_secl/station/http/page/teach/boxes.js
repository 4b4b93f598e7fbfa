// Drawing, moving and deleting the boxes of a picture's objects. A task that has learned proposes them first.

import { edit } from "../changes.js";
import { $, element, fill, once, place, show, write } from "../dom.js";
import { hint } from "../notes.js";
import { inFractions } from "../pictures.js";
import { onView, state, tray, trayPictures, update } from "../state.js";
import { teach } from "../teaching.js";
import { canAsk } from "./asking.js";
import { between, follow, moved, nudged, resized } from "./geometry.js";
import { chooseOnly, thumbnailOf } from "./tray.js";

const STEP = 0.01;
const LEAST = 0.01;
const MIDDLE = { x: 0.42, y: 0.42, width: 0.16, height: 0.16 };
const HIGH = 0.08; // a box above this has its caption inside
const KEYS = "Arrow keys move it, and with Shift they resize it. Delete removes it. A digit gives it that class.";
let pen = null; // the class of the next box
let selected = null; // {id, index}
let dragging = null; // all the boxes, while a finger is down

/** The tray's entry for the picture that is being drawn on. */
function held() {
  const { camera, sketch, picture } = state;
  return tray()?.kind === "objects" && !camera && !sketch ? trayPictures().find(({ id }) => id === picture?.id) : undefined;
}

export const isBoxing = () => Boolean(held());
export const isProposal = () => isBoxing() && !held().boxes && Boolean(state.answer);
const selection = () => (isBoxing() && selected?.id === held().id && selected.index < boxesOnShow().length ? selected.index : null);
export const selectedBox = () => boxesOnShow()[selection()];
export const penClass = () => (tray().classes.includes(pen) ? pen : tray().classes[0]);

export function boxesOnShow() {
  if (!isBoxing()) return [];
  const proposed = () => (state.answer?.objects ?? []).map((box) => ({ ...inFractions(box, state.picture), label: box.label }));
  return dragging ?? held().boxes ?? proposed();
}

function select(index) {
  selected = index === null ? null : { id: held().id, index };
  update();
}

function save(boxes, checked = held().checked) {
  const { id } = held();
  const changed = ({ pictures }) => ({ pictures: pictures.map((old) => (old.id === id ? { ...old, boxes, checked } : old)) });
  edit(tray().task, "tray/boxes", { query: { id }, body: JSON.stringify({ boxes, checked }), failed: "The boxes were not saved" }, changed);
}

const withBox = (boxes, index, box) => boxes.map((old, i) => (i === index ? box : old));

/** A tap on a class is for the selected box, if there is one, and for those that are drawn next. */
export function useClass(label, index = selection()) {
  pen = label;
  if (index !== null) save(withBox(boxesOnShow(), index, { ...boxesOnShow()[index], label }));
  update();
}

function remove(index) {
  save(boxesOnShow().filter((_, i) => i !== index));
  select(null);
  $("add-box").focus({ preventScroll: true });
}

function hasClass() {
  if (!penClass()) hint("Name a class first: what are the objects called?");
  return Boolean(penClass());
}

function addBox() {
  if (!hasClass()) return;
  const boxes = boxesOnShow();
  const { width, height } = boxes.filter(({ label }) => label === penClass()).at(-1) ?? MIDDLE;
  save([...boxes, { x: (1 - width) / 2, y: (1 - height) / 2, width, height, label: penClass() }]);
  select(boxes.length);
  queueMicrotask(() => $("outlines").lastElementChild.focus());
}

/** A new box is not left selected, or the tap on the next class would change it. */
async function press(event) {
  if (!isBoxing() || dragging || event.button) return;
  const [boxes, { id }] = [boxesOnShow(), held()];
  const index = [...$("outlines").children].findIndex((outline) => outline.contains(event.target));
  if (index < 0 && !hasClass()) return;
  const change = event.target.matches("i") ? resized : moved;
  dragging = boxes;
  const isDrag = await follow(event, (from, to) => {
    const drawn = { ...between(from, to), label: penClass() };
    if (index >= 0) dragging = withBox(boxes, index, change(boxes[index], to.x - from.x, to.y - from.y, LEAST));
    else dragging = drawn.width >= LEAST && drawn.height >= LEAST ? [...boxes, drawn] : boxes;
    update();
  });
  const result = dragging;
  dragging = null;
  if (held()?.id !== id) return;
  if (result !== boxes) save(result);
  select(index < 0 || (!isDrag && selection() === index) ? null : index);
}

function type(event) {
  const [boxes, index] = [boxesOnShow(), [...$("outlines").children].indexOf(event.target)];
  const [box, label] = [nudged(boxes[index], event, STEP, LEAST), tray().classes[Number(event.key) - 1]];
  if (box) save(withBox(boxes, index, box));
  else if (["Delete", "Backspace"].includes(event.key)) remove(index);
  else if (["Enter", " "].includes(event.key)) select(selection() === index ? null : index);
  else if (label) useClass(label, index);
  else return;
  event.preventDefault();
}

async function finish() {
  const [picture, { task, purpose }] = [held(), tray()];
  save(boxesOnShow(), true);
  select(null);
  if (purpose === "teach") return teach({ task, ids: [picture.id], thumbnail: () => thumbnailOf(picture) });
  const place = trayPictures().findIndex(({ id }) => id === picture.id);
  const next = [...trayPictures().slice(place), ...trayPictures()].find(({ checked }) => !checked);
  if (next) chooseOnly([next.id]);
}

const outline = () => element("div", { tabIndex: 0, role: "button", "data-tone": "label" }, element("span"), element("i"));

onView("teach", () => {
  const [boxes, boxing] = [boxesOnShow(), isBoxing()];
  fill($("outlines"), boxes.map((_, i) => $("outlines").children[i] ?? outline()));
  boxes.forEach((box, i) => {
    const made = $("outlines").children[i];
    place(made, box);
    write(made.firstChild, box.label);
    made.style.zIndex = Math.round(100 * (1 - box.width * box.height)); // so that a box within another can be reached
    made.classList.toggle("high", box.y < HIGH);
    made.setAttribute("aria-label", `Box ${i + 1}, ${box.label}. ${KEYS}`);
    made.setAttribute("aria-pressed", i === selection());
  });
  $("outlines").classList.toggle("proposed", isProposal());
  $("frame").classList.toggle("boxing", boxing);
  $("stage").classList.toggle("roomy", tray()?.kind === "objects");
  show({ boxing: tray()?.kind === "objects" });
  const awaited = boxing && !held().boxes && canAsk() && !state.answer && !state.fault;
  $("add-box").disabled = $("boxed").disabled = !boxing || awaited;
  $("delete-box").disabled = !selectedBox();
  write($("boxed-name"), tray()?.purpose === "teach" ? "Teach these" : boxing && !boxes.length && !awaited ? "It has none" : "All boxed");
});

$("frame").addEventListener("pointerdown", press);
$("outlines").onkeydown = type;
$("add-box").onclick = once(addBox);
$("delete-box").onclick = () => remove(selection());
$("boxed").onclick = once(finish);
