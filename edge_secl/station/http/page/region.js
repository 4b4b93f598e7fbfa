// Drawing the part of the picture that a task looks at, by finger, mouse or arrow keys.

import { $, place, show } from "./dom.js";
import { currentTask, onChange, state, update } from "./state.js";

const MIDDLE = { x: 0.25, y: 0.25, width: 0.5, height: 0.5 };
const STEP = 0.02;
const LEAST = 0.04;
const ARROWS = { ArrowLeft: [-STEP, 0], ArrowRight: [STEP, 0], ArrowUp: [0, -STEP], ArrowDown: [0, STEP] };
let corner = null; // where the drag began

const within = (value, least, most) => Math.min(Math.max(value, least), most);

/** The one drawn here, or else the task's own. */
export const regionInUse = () => state.region ?? currentTask()?.region ?? null;

function pointOf(event) {
  const { left, top, width, height } = $("frame").getBoundingClientRect();
  return { x: within((event.clientX - left) / width, 0, 1), y: within((event.clientY - top) / height, 0, 1) };
}

function finish(changes) {
  update({ drawing: false, ...changes });
  queueMicrotask(() => $("draw").focus());
}

onChange(() => {
  const region = regionInUse();
  show({ region, sources: !state.drawing, drawing: state.drawing });
  $("draw").disabled = !state.picture;
  $("frame").classList.toggle("drawing", state.drawing);
  $("region").tabIndex = state.drawing ? 0 : -1;
  if (region) place($("region"), region);
});

$("draw").onclick = () => {
  update({ drawing: true, region: regionInUse() ?? MIDDLE, answer: null, fault: null });
  queueMicrotask(() => $("region").focus());
};
$("drawn").onclick = () => finish({});
$("undraw").onclick = () => finish({ region: null });
$("frame").onpointerdown = (event) => {
  if (!state.drawing) return;
  corner = pointOf(event);
  $("frame").setPointerCapture(event.pointerId);
};
$("frame").onpointermove = (event) => {
  if (!corner) return;
  const { x, y } = pointOf(event);
  const [width, height] = [Math.abs(x - corner.x), Math.abs(y - corner.y)];
  if (width < LEAST || height < LEAST) return;
  update({ region: { x: Math.min(x, corner.x), y: Math.min(y, corner.y), width, height } });
};
$("frame").onlostpointercapture = () => (corner = null);
$("region").onkeydown = (event) => {
  if (!state.drawing || !(event.key in ARROWS || event.key === "Enter")) return;
  event.preventDefault();
  if (event.key === "Enter") return finish({});
  const [across, down] = ARROWS[event.key];
  const { x, y, width, height } = state.region;
  const resized = { width: within(width + across, LEAST, 1 - x), height: within(height + down, LEAST, 1 - y) };
  const moved = { x: within(x + across, 0, 1 - width), y: within(y + down, 0, 1 - height) };
  update({ region: { x, y, width, height, ...(event.shiftKey ? resized : moved) } });
};
