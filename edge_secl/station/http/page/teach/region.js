// Drawing the part of the picture that a task looks at.

import { edit } from "../changes.js";
import { $, place, show } from "../dom.js";
import { onView, regionInUse, state, tray, update } from "../state.js";
import { between, follow, nudged } from "./geometry.js";
import { chosenPictures } from "./tray.js";

const MIDDLE = { x: 0.25, y: 0.25, width: 0.5, height: 0.5 };
const STEP = 0.02;
const LEAST = 0.04;
let begun = false;

function finish(region) {
  const { x, y, width, height } = region ?? {};
  const drawn = region && { x, y, width, height };
  if (tray()) edit(tray().task, "tray/region", { body: drawn ? JSON.stringify(drawn) : undefined }, () => ({ region: drawn }));
  update({ sketch: null, loose: { ...state.loose, region: tray() ? null : drawn } });
  queueMicrotask(() => $("draw").focus());
}

onView("teach", () => {
  const { sketch, picture, pending } = state;
  const region = regionInUse();
  show({ region, sources: !sketch, drawing: sketch });
  $("draw").disabled = !(picture || chosenPictures().length) || pending > 0; // a lesson that waits its turn keeps the region of its tap
  $("frame").classList.toggle("drawing", Boolean(sketch));
  $("region").tabIndex = sketch ? 0 : -1;
  if (begun && sketch && picture) {
    begun = false;
    queueMicrotask(() => $("region").focus()); // once the picture is on show
  }
  if (region) place($("region"), region);
});

$("draw").onclick = () => {
  begun = true;
  update({ sketch: regionInUse() ?? MIDDLE, answer: null, fault: null });
};
$("drawn").onclick = () => finish(state.sketch);
$("undraw").onclick = () => finish(null);
$("frame").addEventListener("pointerdown", (event) => {
  if (!state.sketch) return;
  follow(event, (from, to) => {
    const sketch = between(from, to);
    if (state.sketch && sketch.width >= LEAST && sketch.height >= LEAST) update({ sketch });
  });
});
$("region").onkeydown = (event) => {
  const sketch = state.sketch && nudged(state.sketch, event, STEP, LEAST);
  if (!sketch && !(state.sketch && event.key === "Enter")) return;
  event.preventDefault();
  if (sketch) update({ sketch });
  else finish(state.sketch);
};
