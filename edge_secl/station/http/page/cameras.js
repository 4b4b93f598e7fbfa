// Live pictures: from this browser's camera, or from the device's own. A camera is {video, grab, close}.

import { ask, question } from "./asking.js";
import { $, pause } from "./dom.js";
import { frameOf, pictureOf } from "./pictures.js";
import { call, Fault } from "./service.js";
import { onChange, state, update } from "./state.js";

const FRAME_PAUSE_MS = 150;
const FAULT_PAUSE_MS = 1000;
const STALE_MS = 3000; // an older frame is not live, and no answer waits longer for the next
const TICK_MS = 250;
const UNITS = Object.entries({ days: 86400, h: 3600, min: 60, s: 1 });
const LATE = new Fault("Waiting for the device", "It has not answered for a few seconds.");
const DARK = new Fault("Waiting for the camera", "It has given no picture yet.");
const UNPLUGGED = new Fault("The camera has stopped", "Check that it is plugged in, and start it again.");
const UNJUDGED = ["The last picture cannot be judged", "Treat that part as failed. Details has the reason."];
const REFUSALS = {
  NotAllowedError: ["The camera is blocked", "Allow it for this page in the browser’s settings, or choose photos."],
  NotFoundError: ["No camera was found", "Plug one in, or choose photos."],
};
let ticker;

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
  const read = async (response) => [await response.blob(), 1000 * response.headers.get("Picture-Age")];
  const grab = async () => {
    const [blob, age] = await call("camera", { seconds: 5, read }).catch((fault) => {
      const advice = "Check its cable and power. This page keeps trying.";
      throw fault.status === 503 ? new Fault("The line camera gives no picture", advice, fault) : fault;
    });
    return { ...(await pictureOf(blob)), age };
  };
  run({ video: false, grab, close: () => {} });
}

export function stopCamera(changes = {}) {
  clearInterval(ticker);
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

/** How long ago the frame that was answered came, such as "2 min ago". Empty while it counts as live. */
export function frameAge() {
  const ms = state.camera?.fresh ? Date.now() - state.camera.taken : 0;
  if (ms <= STALE_MS) return "";
  const [unit, seconds] = UNITS.find(([, seconds]) => ms >= 2000 * seconds);
  return `${Math.floor(ms / 1000 / seconds)} ${unit} ago`;
}

async function run(camera) {
  stopCamera({ camera, picture: null });
  camera.heard = Date.now();
  ticker = setInterval(tick, TICK_MS, camera);
  let wasLate = false;
  while (state.camera === camera) {
    const [asked, began] = [question(), Date.now()];
    const result = document.hidden ? null : await look(camera);
    // An answer that a hang held up is dropped. On a device that is always slow, answers show with their age.
    const late = Date.now() - began > STALE_MS;
    if (result && (!late || wasLate) && state.camera === camera && asked === question()) {
      const taken = began - (result.picture?.age ?? 0);
      Object.assign(camera, { fresh: Boolean(result.picture), heard: Date.now(), taken });
      const unjudged = [400, 413].includes(result.fault?.status);
      update({ ...result, fault: unjudged ? new Fault(...UNJUDGED, result.fault) : result.fault });
    }
    wasLate = late;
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

/** It goes by the clock, since timers stand still while a tablet sleeps. Each update draws the age anew. */
function tick(camera) {
  if (Math.abs(Date.now() - camera.heard) <= STALE_MS) return update({});
  camera.fresh = false;
  update({ answer: null, fault: state.picture ? LATE : DARK });
}

onChange(() => {
  if (state.camera && state.link === "locked") stopCamera({ picture: null });
});
