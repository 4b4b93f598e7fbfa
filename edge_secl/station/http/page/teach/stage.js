// What a tap is about: the picture on show with its findings, or all the chosen pictures side by side.

import { $, fill, list, place, show, write } from "../dom.js";
import { findings, inFractions } from "../pictures.js";
import { onView, regionInUse, state } from "../state.js";
import { isBoxing } from "./boxes.js";
import { frameAge, isFrozen } from "./cameras.js";
import { chosenPictures, thumbnailOf } from "./tray.js";

const STAGE_RATIO = 1.6;
let drawn = null;

function drawFindings(answer) {
  show({ heat: answer?.heatmap });
  if (answer?.heatmap) {
    $("heat").src = answer.heatmap.image;
    place($("heat"), inFractions(answer.heatmap, state.picture));
  }
  $("boxes").replaceChildren(...findings(answer, state.picture));
}

function badge() {
  const { camera, picture } = state;
  if (!camera) return "Still picture";
  if (!picture) return "Starting…";
  if (!camera.fresh) return "Not live";
  if (frameAge()) return `Taken ${frameAge()}`;
  return state.recording ? "● Collecting" : camera.parts ? "● The last part" : "● Live";
}

onView("teach", () => {
  const { camera, picture, sketch } = state;
  const chosen = camera || sketch ? [] : chosenPictures();
  const many = chosen.length > 1 ? chosen : [];
  const single = picture && !many.length;
  const answer = single && !isBoxing() ? state.answer : null;
  show({ drop: !camera && !picture && !chosen.length, mosaic: many.length, frame: single, badge: camera || (single && !isBoxing()) });
  show({ video: camera?.video, preview: !camera?.video });
  write($("badge"), badge());
  list($("mosaic"), many, thumbnailOf, ({ id }) => id + JSON.stringify(regionInUse()));
  $("mosaic").style.setProperty("--columns", Math.min(many.length, Math.ceil(Math.sqrt(STAGE_RATIO * many.length))));
  $("frame").classList.toggle("frozen", isFrozen());
  fill($("preview"), single && !camera?.video ? [picture.image] : []);
  if (picture) $("frame").style.setProperty("--ratio", picture.width / picture.height);
  if (answer !== drawn) drawFindings(answer);
  drawn = answer;
});
