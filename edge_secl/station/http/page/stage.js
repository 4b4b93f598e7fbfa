// The picture on show, with the answer's heat map and boxes over it.

import { frameAge, isFrozen } from "./cameras.js";
import { $, element, fill, place, show, write } from "./dom.js";
import { onChange, state } from "./state.js";

const LABEL_ROOM = 0.1; // of the picture's height; a box above this has its score inside
const MOST_CAPTIONS = 20; // more would hide the picture
let drawn = null;

function fractions({ x, y, width, height }) {
  const whole = state.picture;
  return { x: x / whole.width, y: y / whole.height, width: width / whole.width, height: height / whole.height };
}

function drawFindings(answer) {
  show({ heat: answer?.heatmap });
  if (answer?.heatmap) {
    $("heat").src = answer.heatmap.image;
    place($("heat"), fractions(answer.heatmap));
  }
  const boxes = (answer?.boxes ?? answer?.objects ?? []).map((box, _, all) => {
    const className = fractions(box).y < LABEL_ROOM ? "high" : "";
    const caption = all.length > MOST_CAPTIONS ? [] : [element("span", {}, box.label ?? box.score.toFixed(2))];
    const outline = element("div", { className }, ...caption);
    outline.classList.toggle("object", "label" in box);
    place(outline, fractions(box));
    return outline;
  });
  $("boxes").replaceChildren(...boxes);
}

function badge() {
  if (!state.camera) return "Still picture";
  if (!state.picture) return "Starting…";
  if (!state.camera.fresh) return "Not live";
  if (frameAge()) return `Taken ${frameAge()}`;
  return state.recording ? "● Collecting" : "● Live";
}

onChange(() => {
  const { camera, picture, answer } = state;
  const some = camera || picture;
  show({ drop: !some, frame: picture, badge: some, video: camera?.video, preview: !camera?.video });
  write($("badge"), badge());
  $("frame").classList.toggle("frozen", isFrozen());
  fill($("preview"), picture && !camera?.video ? [picture.image] : []);
  if (picture) $("frame").style.setProperty("--ratio", picture.width / picture.height);
  if (answer !== drawn) drawFindings(picture && answer);
  drawn = answer;
});
