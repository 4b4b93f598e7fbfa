// One line that tells a newcomer what to do next.

import { $, show, write } from "../dom.js";
import { canTeach, currentTask, learning, onView, state, tray, trayPictures, update } from "../state.js";
import { quoted } from "../words.js";
import { isBoxing, isProposal } from "./boxes.js";
import { picturesOf } from "./classes.js";
import { FEWEST, readyPictures } from "./learning.js";
import { chosenPictures } from "./tray.js";

const ENOUGH = 10; // pictures of a class, for a start
const GOOD_NUMBER = 40; // of good parts
const NOTE_IN_SIGHT = 30; // pixels
let notesInSight = false;

function nextStep() {
  if (state.sketch) return tray()?.new ? "Drag a box around the place to look at." : "Drag a box. It holds on this page, and not on the line.";
  if (!tray()) return "To teach, choose a task above.";
  const { kind, purpose, classes, wanted } = tray();
  const shown = state.picture || state.camera || chosenPictures().length;
  if (learning()) return "Wait while it learns. The line goes on.";
  if (wanted) return `Let ${kind === "defect" && purpose === "learn" ? "only good parts" : "the parts"} run past the camera. It takes ${wanted} more.`;
  if (purpose === "mark") return "Add good and bad parts, and tap what each is. That teaches nothing.";
  if (kind === "defect" && purpose === "learn") return goodPartsStep();
  if (kind === "objects" && !classes.length) return "Add a class for each sort of object.";
  if (kind === "classes" && classes.length < 2) return "Add a class for each thing to tell apart: two at least.";
  if (!shown) return trayPictures().length ? "Choose pictures in the tray, or add others." : "Start a camera, or choose photos or a clip.";
  if (kind === "objects") return boxesStep(purpose);
  if (state.recording) return "Turn and move the thing slowly. Then tap its class.";
  if (purpose === "learn") return "Choose the pictures of one class, and tap that class. Then tap Learn.";
  if (chosenPictures().length > 1) return "Tap a class, to teach it all that are chosen.";
  if (kind === "defect" && state.line?.by_part && !state.line.job && !state.line.tasks.length) return "To inspect with it, choose it as the job under Line.";
  if (kind !== "classes") return "When it is wrong, tap the right answer.";
  const pictures = (name) => picturesOf(name) ?? ENOUGH;
  const [fewest] = [...classes].sort((a, b) => pictures(a) - pictures(b));
  if (pictures(fewest) >= ENOUGH) return "When it is wrong, tap the right class.";
  return `Show it ${quoted(fewest)} and tap that class. About ${ENOUGH} pictures each is a start.`;
}

function goodPartsStep() {
  const count = readyPictures().length;
  if (count >= GOOD_NUMBER) return "Look through the tray, and drop what is not a good part. Then tap Learn.";
  if (count >= FEWEST.defect) return `Collect more if you can: ${GOOD_NUMBER} is a good number. Then tap Learn.`;
  if (!$("gather").hidden) return "Run good parts on the line, and tap “Collect parts”.";
  if (state.camera) return "Put a good part in view and tap “Collect one”. Repeat with others.";
  return "Start a camera, or choose photos or a clip, of good parts only.";
}

function boxesStep(purpose) {
  const done = purpose === "teach" ? "“Teach these”" : "“All boxed”";
  if (state.camera) return "Tap “Collect one” for each picture to draw on. Then tap it in the tray.";
  if (!isBoxing()) return "Tap one picture in the tray to draw on it, or add another.";
  if (isProposal()) return `The dashed boxes are proposed. Mend them, and tap ${done}.`;
  if (purpose === "learn" && trayPictures().every(({ checked }) => checked)) {
    return currentTask() || readyPictures().length >= FEWEST.objects ? "Add more pictures, or tap Learn." : "Add more pictures.";
  }
  if (tray().new && readyPictures().length >= FEWEST.objects) return "Tap Learn, and it will propose the other boxes. Or draw more.";
  return `Drag a box around every object, and tap ${done}.`;
}

// On a small screen the notes may lie below its edge. Then this line says what has gone wrong.
onView("teach", () => {
  const unseen = !notesInSight && state.notes.find(({ tone }) => ["fail", "unknown"].includes(tone));
  show({ guide: canTeach() });
  $("guide").dataset.tone = unseen ? unseen.tone : "label";
  write($("step-sort"), unseen ? "Note ↓" : "Next");
  if (canTeach()) write($("step"), unseen ? unseen.text : nextStep());
});

new IntersectionObserver((entries) => {
  notesInSight = entries.at(-1).intersectionRect.height > NOTE_IN_SIGHT;
  update();
}, { threshold: [0, 0.25, 0.5, 0.75, 1] }).observe($("notes"));
$("guide").onclick = () => notesInSight || $("notes").scrollIntoView({ block: "nearest" });
