// One line that tells a newcomer what to do next.

import { classesOf, imagesOf } from "./classes.js";
import { $, quoted, show, write } from "./dom.js";
import { FEWEST_GOOD_PARTS } from "./lessons.js";
import { canTeach, collectsGoodParts, currentTask, isDraft, onChange, state } from "./state.js";

const ENOUGH = 10; // pictures of a class, for a start
const GET_A_PICTURE = "Start a camera, or choose photos or a clip.";

function nextStep() {
  const task = currentTask();
  const some = state.picture || state.camera;
  if (state.drawing) {
    return isDraft() ? "Drag a box around the place to look at." : "Drag a box. It holds on this page only.";
  }
  if (state.choice?.missing) return "Choose another task above.";
  if (collectsGoodParts()) return goodPartsStep();
  if (task?.kind === "classes" && classesOf(task).length < 2) {
    return "Add a class for each thing to tell apart: two at least.";
  }
  if (!some) return GET_A_PICTURE;
  if (task?.kind === "objects") return "This task finds objects. To correct it, use `edge-secl teach --box`.";
  if (state.recording) return "Turn and move the thing slowly. Then tap its class.";
  if (state.tray.length) return "Tap a class, to teach it all that you collected.";
  if (task?.kind !== "classes") return "When it is wrong, tap the right answer.";
  const images = (name) => imagesOf(task, name) ?? ENOUGH;
  const [fewest] = classesOf(task).sort((a, b) => images(a) - images(b));
  if (images(fewest) >= ENOUGH) return "When it is wrong, tap the right class.";
  return `Show it ${quoted(fewest)} and tap that class. About ${ENOUGH} pictures each is a start.`;
}

function goodPartsStep() {
  if (state.model.learning?.running) return "Wait while it learns. Other tasks go on answering.";
  if (state.tray.length >= FEWEST_GOOD_PARTS) return "Collect more if you can: 40 is a good number. Then tap Learn.";
  if (state.camera) return "Put a good part in view and tap “Collect one”. Repeat with others.";
  return "Start a camera, or choose photos or a clip, of good parts only.";
}

onChange(() => {
  show({ guide: canTeach() && state.link === "up" });
  if (canTeach()) write($("step"), nextStep());
});
