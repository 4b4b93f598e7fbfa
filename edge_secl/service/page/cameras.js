// Live pictures: from this browser's camera, or from the device's own. A camera is {video, grab, close}.

import { ask, question } from "./asking.js";
import { $, pause } from "./dom.js";
import { frameOf, pictureOf } from "./pictures.js";
import { call, Fault } from "./service.js";
import { onChange, state, update } from "./state.js";

const FRAME_PAUSE_MS = 150;
const FAULT_PAUSE_MS = 1000;
const STALE_MS = 3000; // no answer stays on a live picture for longer
const LATE = new Fault("Waiting for the device", "It has not answered for a few seconds.");
const DARK = new Fault("Waiting for the camera", "It has given no picture yet.");
const UNPLUGGED = new Fault("The camera has stopped", "Check that it is plugged in, and start it again.");
const REFUSALS = {
  NotAllowedError: ["The camera is blocked", "Allow it for this page in the browser’s settings, or choose photos."],
  NotFoundError: ["No camera was found", "Plug one in, or choose photos."],
};
let watchdog;

export async function startBrowserCamera() {
  // Over plain HTTP a phone allows no live video, but it does open its camera app for one photo.
  if (!navigator.mediaDevices) return $("photo").click();
  let stream;
  try {
    stream = await navigator.mediaDevices.getUserMedia({ video: { facingMode: "environment", width: { ideal: 1280 } } });
  } catch (error) {
    const words = REFUSALS[error.name] ?? ["The camera did not start", "Close other apps that use it, and try again."];
    return update({ picture: null, answer: null, fault: new Fault(...words, { detail: error.message }) });
  }
  const [track] = stream.getVideoTracks();
  track.onended = () => stopCamera({ picture: null, fault: UNPLUGGED });
  $("video").srcObject = stream;
  const grab = async () => ($("video").videoWidth && !track.muted ? frameOf($("video")) : null);
  run({ video: true, grab, close: () => track.stop() });
}

/** The page holds the frame that it shows, so that a lesson is about that frame and no later one. */
export function startDeviceCamera() {
  const grab = () =>
    call("camera", { seconds: 5, read: (response) => response.blob() }).then(pictureOf, (fault) => {
      const advice = "Check its cable and power. This page keeps trying.";
      throw fault.status === 503 ? new Fault("The line camera gives no picture", advice, fault) : fault;
    });
  run({ video: false, grab, close: () => {} });
}

export function stopCamera(changes = {}) {
  clearTimeout(watchdog);
  state.camera?.close();
  update({ camera: null, recording: false, answer: null, fault: null, ...changes });
}

/** What the person sees at this moment. */
export async function pictureOnShow() {
  if (state.camera?.video) return state.camera.grab();
  return isFrozen() ? null : state.picture;
}

/** The device's camera is on, but the frame on show is an old one. */
export const isFrozen = () => Boolean(state.camera && !state.camera.video && !state.camera.fresh);

async function run(camera) {
  stopCamera({ camera, picture: null });
  expectAnswer(camera);
  while (state.camera === camera) {
    const asked = question();
    const result = document.hidden ? null : await look(camera);
    if (result && state.camera === camera && asked === question()) {
      camera.fresh = Boolean(result.picture);
      update(result);
      expectAnswer(camera);
    }
    await pause(result?.fault ? FAULT_PAUSE_MS : FRAME_PAUSE_MS);
  }
}

async function look(camera) {
  try {
    const picture = await camera.grab();
    return picture && state.camera === camera ? { picture, ...(await ask(picture)) } : null;
  } catch (fault) {
    return { answer: null, fault };
  }
}

function expectAnswer(camera) {
  clearTimeout(watchdog);
  watchdog = setTimeout(() => {
    camera.fresh = false;
    update({ answer: null, fault: state.picture ? LATE : DARK });
  }, STALE_MS);
}

onChange(() => {
  if (state.camera && state.link === "locked") stopCamera({ picture: null });
});
