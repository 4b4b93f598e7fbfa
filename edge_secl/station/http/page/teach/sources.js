// Where pictures come from: the buttons under the picture, dropping and pasting, and parts from the line.

import { edit } from "../changes.js";
import { $, element, once, pause, show, write } from "../dom.js";
import { hint, note } from "../notes.js";
import { framesOf, isClip } from "../pictures.js";
import { newKey } from "../service.js";
import { onView, regionInUse, state, tray, trayPictures, update } from "../state.js";
import { counted, quoted, sentences } from "../words.js";
import { pictureOnShow, startBrowserCamera, startDeviceCamera, stopCamera, takesParts } from "./cameras.js";
import { add, chooseOnly } from "./tray.js";

const PARTS = 40; // that one tap collects from the line
const RECORD_MS = 350;
const GLANCE = 16; // cells each way, by which two frames are compared
const CHANGED = 12; // levels of grey, in some cell: more than a camera's noise
const LISTED = 3; // files that could not be read
let piles = Promise.resolve();
let reading = 0; // piles of files

/** Files are read in the order in which they were given, and go to the task that was chosen then. */
export function take(files) {
  if (!files.length || $("teach").hidden) return;
  const [task, { name }] = [tray()?.task, state.choice];
  if (!reading++) chooseOnly([]);
  update({ reading: "Reading…", ...(!task && reading === 1 && { loose: { ...state.loose, pictures: [] } }) });
  piles = piles.then(async () => {
    const { unread, repeats } = await read(files, task, () => state.choice?.name === name && !state.camera);
    if (!--reading) update({ reading: "" });
    if (repeats && repeats < files.length) hint(`${counted(repeats, "picture")} had been added already.`);
    if (unread.length) complain(unread, files.length);
  });
}

async function read(files, task, stillHere) {
  const outcome = { unread: [], repeats: 0 };
  for (const [place, file] of files.entries()) {
    try {
      let frames = 0;
      for await (const blob of isClip(file) ? framesOf(file) : [file]) {
        const held = await add(task, blob, blob === file ? file.name : `${file.name}, frame ${++frames}`);
        outcome.repeats += blob === file && !held.new;
        if (stillHere()) keep(held.id);
      }
    } catch (fault) {
      // A full tray or a lost device would turn the rest away too.
      const final = fault.passing || fault.advice?.startsWith("The tray is full");
      outcome.unread.push(...files.slice(place, final ? undefined : place + 1).map(({ name }) => ({ name, fault, final })));
      if (final) break;
    }
  }
  return outcome;
}

/** Pictures to learn from or to draw on are looked at one by one. Others are about to get one tap. */
function keep(id) {
  const { kind, purpose } = tray() ?? {};
  const alone = !kind || kind === "objects" || (kind === "defect" && purpose === "learn");
  const chosen = alone && state.chosen.length ? state.chosen : [...new Set([...state.chosen, id])];
  update({ chosen, ...(state.reading && { reading: `Reading… ${counted(trayPictures().length, "picture")}` }) });
}

function complain(unread, given) {
  const { fault, final } = unread.at(-1);
  const some = unread.slice(0, LISTED).map(({ name }) => quoted(name)).join(", ") + (unread.length > LISTED ? " and others" : "");
  const why = fault.status === 400 && !final ? "That is not a readable picture. Try a JPEG or PNG photo." : sentences(!final && `${fault.message}.`, fault.advice);
  note({ id: newKey(), tone: "fail", text: `Not added${given > 1 ? `, ${unread.length} of ${given}` : ""}: ${some}. ${why}` });
}

/** Resolves to the picture's entry in the tray, or to null once a note says why there is none. */
export async function collect(picture) {
  const { task } = tray();
  try {
    const held = await add(task, picture.blob, picture.name ?? "camera");
    if (tray()?.task === task && state.camera) keep(held.id);
    return held;
  } catch (fault) {
    update({ recording: false });
    note({ id: newKey(), tone: "fail", text: `Not collected. ${fault.advice}` });
    return null;
  }
}

function glance({ image }) {
  const { x, y, width, height } = regionInUse() ?? { x: 0, y: 0, width: 1, height: 1 };
  const [across, down] = [image.naturalWidth, image.naturalHeight];
  const pen = element("canvas", { width: GLANCE, height: GLANCE }).getContext("2d");
  pen.imageSmoothingQuality = "high";
  pen.drawImage(image, x * across, y * down, width * across, height * down, 0, 0, GLANCE, GLANCE);
  return pen.getImageData(0, 0, GLANCE, GLANCE).data;
}

/** A frame is taken only if it differs from all that were, so a still scene or a stuck camera gives one picture. */
async function record() {
  const [mine, taken] = [{}, []];
  update({ recording: mine });
  while (state.recording === mine) {
    const picture = await pictureOnShow();
    const look = picture && glance(picture);
    if (look && state.recording === mine && taken.every((old) => old.some((level, i) => Math.abs(level - look[i]) > CHANGED))) {
      taken.push(look);
      await collect(picture);
    }
    await pause(RECORD_MS);
  }
}

/** Starts collecting parts from the line, or ends it. */
function gather() {
  const wanted = tray().wanted ? 0 : PARTS;
  if (wanted && !state.camera) startDeviceCamera();
  edit(tray().task, "tray/collect", { query: { parts: wanted } }, () => ({ wanted }));
}

onView("teach", () => {
  const { camera, recording } = state;
  const wanted = tray()?.wanted;
  const gathers = tray() && state.line?.by_part && (takesParts() || !state.line.find) && !camera?.video;
  show({ device: !camera && state.model.camera, camera: !camera, choose: !camera, stop: camera });
  show({ snap: camera && tray(), record: camera && tray() && !gathers, gather: gathers });
  write($("camera-name"), state.model.camera ? "My camera" : "Camera");
  write($("record-name"), recording ? "Enough" : "Collect many");
  write($("gather-name"), wanted ? "Enough" : "Collect parts");
  $("record").classList.toggle("on", Boolean(recording));
  $("gather").classList.toggle("on", Boolean(wanted));
});

$("drop").onclick = $("choose").onclick = () => $("file").click();
$("file").onchange = $("photo").onchange = ({ target }) => {
  take([...target.files]);
  target.value = ""; // or choosing the same file again would do nothing
};
// The button that was pressed goes away, so the focus moves to the one that takes its place.
for (const [id, start] of Object.entries({ camera: startBrowserCamera, device: startDeviceCamera })) {
  $(id).onclick = async () => {
    await start();
    $("stop").focus();
  };
}
$("stop").onclick = async () => {
  const [button, { chosen }] = [$(state.camera.video ? "camera" : "device"), state];
  if (tray()?.wanted) gather(); // or parts would go on landing in the tray
  stopCamera({ picture: chosen.length ? null : await pictureOnShow() });
  queueMicrotask(() => button.focus());
};
$("snap").onclick = once(async () => {
  const picture = await pictureOnShow();
  const held = picture && (await collect(picture));
  if (!picture) hint("The camera gives no picture to collect.");
  else if (held && !held.new) hint("The tray has this very picture already.");
});
$("record").onclick = once(() => (state.recording ? update({ recording: false }) : record()));
$("gather").onclick = once(gather);
document.onpaste = (event) => take([...event.clipboardData.files]);
document.ondragover = document.ondragleave = document.ondrop = (event) => {
  event.preventDefault();
  document.body.classList.toggle("dragging", event.type === "dragover");
  if (event.type === "drop") take([...event.dataTransfer.files]);
};
