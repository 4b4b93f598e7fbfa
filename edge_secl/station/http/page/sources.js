// Where pictures come from: the buttons under the picture, dropping and pasting, and the tray that collects them.

import { pictureOnShow, startBrowserCamera, startDeviceCamera, stopCamera } from "./cameras.js";
import { $, counted, element, fill, pause, show, write } from "./dom.js";
import { framesOf, isClip, pictureOf, thumbnail } from "./pictures.js";
import { canTeach, collectsGoodParts, onChange, state, update } from "./state.js";

const MOST_COLLECTED = 200;
const RECORD_MS = 350;
const buttons = new WeakMap(); // a picture's place in the tray
let turn = 0;

/** Several pictures go to the tray, and so does one while others are waiting there. */
async function take(files) {
  if (!files.length || $("main").hidden) return;
  const mine = ++turn;
  const adding = canTeach() && (state.tray.length || collectsGoodParts());
  const collecting = adding || files.length > 1 || isClip(files[0]);
  const skipped = [];
  stopCamera({ picture: null, tray: adding ? state.tray : [], reading: "Reading…" });
  for (const file of files) {
    try {
      for await (const picture of isClip(file) ? framesOf(file) : [pictureOf(file)]) {
        if (mine !== turn) return;
        if (collecting && !collect(picture)) return update({ reading: "" });
        update({ picture, reading: `Reading… ${counted(state.tray.length, "picture")}` });
      }
    } catch (fault) {
      if (mine !== turn) return;
      skipped.push({ file, fault });
    }
  }
  update({ reading: "", fault: state.picture ? null : skipped[0]?.fault });
  if (state.picture && skipped.length) {
    const detail = skipped.map(({ file, fault }) => `${file.name}: ${fault.message}.`).join("\n");
    update({ note: { text: `${counted(skipped.length, "file")} could not be read.`, detail, problem: true } });
  }
  if (!state.picture && skipped[0]?.fault.passing) setTimeout(() => mine === turn && take(files), 2000);
}

function collect(picture) {
  if (state.tray.length >= MOST_COLLECTED) {
    const text = `Only ${MOST_COLLECTED} pictures fit at once. Teach these, and then add the rest.`;
    update({ recording: false, note: { text, problem: true } });
    return false;
  }
  if (picture && !state.tray.includes(picture)) update({ tray: [...state.tray, picture] });
  return true;
}

async function record() {
  const mine = {};
  update({ recording: mine });
  while (state.recording === mine) {
    const picture = await pictureOnShow();
    if (state.recording === mine) collect(picture);
    await pause(RECORD_MS);
  }
}

function start(camera) {
  turn++;
  update({ reading: "" });
  return camera();
}

function buttonFor(picture, index) {
  if (!buttons.has(picture)) {
    buttons.set(picture, element("button", { type: "button", onclick: () => stopCamera({ picture }) }, thumbnail(picture)));
  }
  const current = !state.camera && picture === state.picture;
  return Object.assign(buttons.get(picture), { ariaLabel: `Picture ${index + 1}`, ariaCurrent: String(current) });
}

onChange(() => {
  const { camera, tray, recording } = state;
  const collects = camera && canTeach();
  show({ device: !camera && state.model?.camera, camera: !camera, choose: !camera, stop: camera });
  show({ snap: collects, record: collects, tray: tray.length, "leave-out": !camera && tray.includes(state.picture) });
  write($("camera-name"), state.model?.camera ? "My camera" : "Camera");
  write($("record-name"), recording ? "Enough" : "Collect many");
  $("record").classList.toggle("on", Boolean(recording));
  write($("collected"), counted(tray.length, "picture"));
  const grew = tray.length > $("thumbnails").children.length;
  fill($("thumbnails"), tray.map(buttonFor));
  if (grew) $("thumbnails").scrollLeft = $("thumbnails").scrollWidth;
});

$("drop").onclick = $("choose").onclick = () => $("file").click();
$("file").onchange = $("photo").onchange = ({ target }) => {
  take([...target.files]);
  target.value = ""; // or choosing the same file again would do nothing
};
// The button that was pressed goes away, so the focus moves to the one that takes its place.
for (const [id, camera] of Object.entries({ camera: startBrowserCamera, device: startDeviceCamera })) {
  $(id).onclick = async () => {
    await start(camera);
    $("stop").focus();
  };
}
$("stop").onclick = async () => {
  const button = $(state.camera.video ? "camera" : "device");
  stopCamera({ picture: await pictureOnShow() });
  queueMicrotask(() => button.focus());
};
$("snap").onclick = async () => collect(await pictureOnShow());
$("record").onclick = () => (state.recording ? update({ recording: false }) : record());
$("clear").onclick = () => update({ tray: [], recording: false });
$("leave-out").onclick = () => {
  const index = state.tray.indexOf(state.picture);
  const tray = state.tray.filter((picture) => picture !== state.picture);
  update({ tray, picture: tray[index] ?? tray.at(-1) ?? null, answer: null, fault: null });
};
document.onpaste = (event) => take([...event.clipboardData.files]);
document.ondragover = document.ondragleave = document.ondrop = (event) => {
  event.preventDefault();
  document.body.classList.toggle("dragging", event.type === "dragover");
  if (event.type === "drop") take([...event.dataTransfer.files]);
};
