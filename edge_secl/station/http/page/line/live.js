// The line's live picture. Its boxes come with it, so they lie where the parts are in that very frame.

import { $, fill, icon, pause, show, write } from "../dom.js";
import { findings, inFractions, outline, readPicture } from "../pictures.js";
import { call } from "../service.js";
import { onView, state } from "../state.js";
import { ago } from "../words.js";

const FRAME_MS = 100;
const FAULT_MS = 1000;
const LIVE_SECONDS = 3;
const VERDICTS = { pass: "Pass", fail: "Fail" };
let shown = null; // {number, taken, heard}
let dark = false; // the camera gives no picture

async function read(response) {
  const header = (name) => response.headers.get(`Picture-${name}`);
  const about = { number: Number(header("Number")), age: Number(header("Age")) };
  return response.status === 204 ? about : { ...about, picture: await readPicture(response), parts: JSON.parse(header("Parts")) };
}

function boxes(picture, parts) {
  const { regions, last, by_part: byPart } = state.line ?? { regions: {} };
  const part = ({ verdict, number, ...box }) => {
    const caption = verdict ? [icon(verdict), VERDICTS[verdict]] : [number && `Part ${number}`];
    return outline(inFractions(box, picture), verdict ?? "waiting", ...caption);
  };
  return [
    ...Object.entries(regions).map(([name, box]) => outline(inFractions(box, picture), "waiting", name)),
    ...parts.map(part),
    ...(last && !byPart ? last.answers.flatMap((answer) => findings(answer, picture)) : []),
  ];
}

async function next() {
  const asked = Date.now();
  const { number, age, picture, parts } = await call("line/picture", { query: { after: shown?.number }, seconds: LIVE_SECONDS, read });
  shown = { number, taken: asked - 1000 * age, heard: asked };
  if (!picture) return;
  $("live-frame").style.setProperty("--ratio", picture.width / picture.height);
  fill($("live-picture"), [picture.image]);
  $("live-boxes").replaceChildren(...boxes(picture, parts));
}

function draw() {
  const since = (time) => Math.abs(Date.now() - time) / 1000;
  const lost = dark || (shown && since(shown.heard) > LIVE_SECONDS);
  const old = shown && since(shown.taken) > LIVE_SECONDS;
  show({ "live-frame": shown });
  $("live-frame").classList.toggle("frozen", Boolean(lost));
  write($("live-badge"), !shown ? "No picture yet" : lost ? "Not live" : old ? `Taken ${ago(since(shown.taken))}` : "● Live");
}

async function run() {
  for (;;) {
    const began = Date.now();
    if (state.view === "line" && state.link === "up" && !document.hidden) {
      dark = await next().then(() => false, (fault) => Boolean(fault.status));
      draw();
    }
    await pause(dark ? FAULT_MS : Math.max(FRAME_MS / 3, Math.min(FRAME_MS, began + FRAME_MS - Date.now())));
  }
}

onView("line", draw);
run();
