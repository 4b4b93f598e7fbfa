// Live pictures: from this browser's camera, or from the device's own. A camera is {video, parts, grab, close}.

import { $, pause } from "../dom.js";
import { fetchPicture, frameOf } from "../pictures.js";
import { Fault } from "../service.js";
import { currentTask, drawnRegion, onChange, state, tray, update } from "../state.js";
import { ago } from "../words.js";
import { ask, canAsk, question } from "./asking.js";

const FRAME_PAUSE_MS = 150;
const FAULT_PAUSE_MS = 1000;
const STALE_MS = 3000; // an older frame is not live, and no answer waits longer for the next
const TICK_MS = 250;
const LATE = new Fault("Waiting for the device", "It has not answered for a few seconds.");
const DARK = new Fault("Waiting for the camera", "It has given no picture yet.");
const NO_PART = new Fault("Waiting for a part", "Each one shows here as it passes the camera.");
const UNPLUGGED = new Fault("The camera has stopped", "Check that it is plugged in, and start it again.");
const REFUSALS = {
  NotAllowedError: ["The camera is blocked", "Allow it for this page in the browser’s settings, or choose photos."],
  NotFoundError: ["No camera was found", "Plug one in, or choose photos."],
};
let ticker;
let greeted = null; // the task for which the device's camera was started unasked

/** Where the line cuts parts out, a task is shown those cuts and must learn from them. Objects lie in the whole frame. */
export const takesParts = () => Boolean(state.line?.find) && (tray() ?? currentTask())?.kind !== "objects";

export async function startBrowserCamera() {
  // Over plain HTTP a phone allows no live video, but it does open its camera app for one photo.
  if (!navigator.mediaDevices) return $("photo").click();
  let stream;
  try {
    stream = await navigator.mediaDevices.getUserMedia({ video: { facingMode: "environment", width: { ideal: 1280 } } });
  } catch (error) {
    const words = REFUSALS[error.name] ?? ["The camera did not start", "Close other apps that use it, and try again."];
    return update({ picture: null, chosen: [], answer: null, fault: new Fault(...words) });
  }
  const [track] = stream.getVideoTracks();
  track.onended = () => stopCamera({ picture: null, fault: UNPLUGGED });
  $("video").srcObject = stream;
  const grab = async () => ($("video").videoWidth && !track.muted ? frameOf($("video")) : null);
  run({ video: true, grab, close: () => track.stop() });
}

/** The page holds the picture that it shows, so that a lesson is about that one and no later one. */
export function startDeviceCamera() {
  const parts = takesParts();
  run({ video: false, parts, grab: parts ? lastPart() : newestFrame, close: () => {} });
}

function newestFrame() {
  return fetchPicture("camera").catch((fault) => {
    const advice = "Check its cable and power. This page keeps trying.";
    throw fault.status === 503 ? new Fault("The line camera gives no picture", advice, fault) : fault;
  });
}

function lastPart() {
  let held = null;
  return async () => {
    const { last, time, heard } = state.line;
    if (!last) throw NO_PART;
    if (held?.name !== last.name) {
      const next = await fetchPicture(`line/parts/${last.number}`).catch(() => null); // it may have made way already
      held = next ? { ...next, name: last.name, time: last.time, answers: last.answers } : held;
    }
    return held && Object.assign(held, { age: time - held.time + (Date.now() - heard) / 1000 });
  };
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
  return ms > STALE_MS ? ago(ms / 1000) : "";
}

async function run(camera) {
  stopCamera({ camera, picture: null, chosen: [] });
  camera.heard = Date.now();
  ticker = setInterval(tick, TICK_MS, camera);
  let wasLate = false;
  while (state.camera === camera) {
    const [asked, began] = [question(), Date.now()];
    const result = document.hidden ? null : await look(camera);
    // An answer that a hang held up is dropped. On a device that is always slow, answers show with their age.
    const late = Date.now() - began > STALE_MS;
    if (result && (!late || wasLate) && state.camera === camera) {
      Object.assign(camera, { fresh: Boolean(result.picture), heard: Date.now(), taken: began - 1000 * (result.picture?.age ?? 0) });
      const unjudged = [400, 413].includes(result.fault?.status);
      const fault = unjudged ? new Fault("The last picture cannot be judged", result.fault.advice) : result.fault;
      update(asked === question() ? { ...result, fault } : { ...result, answer: null, fault: null });
    }
    wasLate = late;
    await pause(result?.fault ? FAULT_PAUSE_MS : FRAME_PAUSE_MS);
  }
}

async function look(camera) {
  try {
    const [picture, about] = [await camera.grab(), question() + state.model.load_id];
    if (!picture || state.camera !== camera) return null;
    // A part that the station has judged is not judged twice, which would slow the line.
    const given = !drawnRegion() && canAsk() && picture.answers?.find(({ task, model }) => task === state.choice.name && model === currentTask().model);
    if (given) return { picture, answer: given, fault: null };
    if (camera.last?.picture !== picture || camera.about !== about || camera.last.fault) {
      Object.assign(camera, { about, last: { picture, ...(await ask(picture)) } });
    }
    return camera.last;
  } catch (fault) {
    return { answer: null, fault };
  }
}

/** It goes by the clock, since timers stand still while a tablet sleeps. Each update draws the age anew. */
function tick(camera) {
  if (Math.abs(Date.now() - camera.heard) <= STALE_MS) return update();
  camera.fresh = false;
  update({ answer: null, fault: state.picture ? LATE : DARK });
}

// The device's camera starts with the view, unless there are pictures to attend to. No camera runs out of sight.
onChange(() => {
  const { camera, choice, line } = state;
  if (state.view !== "teach" || state.link === "locked" || !choice) {
    greeted = null;
    if (camera) stopCamera({ picture: null });
  } else if (camera && !camera.video && camera.parts !== takesParts()) {
    startDeviceCamera();
  } else if (line && greeted !== choice.name && (!tray() || tray().pictures)) {
    greeted = choice.name;
    if (!camera && !state.reading && !state.picture && !state.chosen.length && (!tray()?.count || tray().wanted)) startDeviceCamera();
  }
});
