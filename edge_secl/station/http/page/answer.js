// The answer in a word, with a sign beside it so that colour is never the only signal.

import { frameAge } from "./cameras.js";
import { $, counted, percent, quoted, show, write } from "./dom.js";
import { currentTask, isDraft, learning, onChange, state } from "./state.js";

const LONG = 16; // letters of a headline that fit at its full size
const STAGES = {
  "Reading images": "Step 1 of 3, reading the pictures",
  "Running the trunk": "Step 2 of 3, studying them",
  "Cross-validating": "Step 3 of 3, setting the limit",
};

const FLAWS = {
  surface_flaw: "A flaw on its surface.",
  layout_flaw: "Something is missing, misplaced or misshapen.",
  amount_flaw: "There is too much or too little of something.",
  colour_flaw: "A wrong colour.",
};

/** Each of these gives [tone, headline, reason]. */
function summary() {
  const { answer, fault } = state;
  if (fault) return ["problem", fault.message, fault.advice ?? ""];
  if (state.link !== "up") return ["problem", "No answer", "The device cannot be reached."];
  if (state.reading) return ["waiting", state.reading, ""];
  if (learning()) {
    const { doing, done, total } = learning();
    return ["waiting", "Learning…", `${STAGES[doing] ?? doing}${total > 1 ? `: ${done} of ${total}` : ""}`];
  }
  if (isDraft()) return ["waiting", "Nothing taught yet", "Answers will show here."];
  if (state.choice?.missing || !state.model.tasks.length) return ["waiting", "No task", "Choose one above."];
  if (state.drawing) return ["waiting", "Drawing a region", "Drag across the picture, then tap Done."];
  if (!answer) return ["waiting", state.picture || state.camera ? "Looking…" : "No picture yet", ""];
  const [tone, headline, reason] = answer.counts ? tally(answer) : judgement(answer);
  const picked = !state.choice.name && answer.task && `Task: ${answer.task}.`;
  const stray = answer.other_task && `It seems to belong to the task ${quoted(answer.other_task)}.`;
  return [tone, headline, [reason, picked, stray].filter(Boolean).join(" ")];
}

function tally({ objects, counts, expected, verdict }) {
  const some = Object.entries(counts).filter(([, count]) => count);
  const found = some.length ? `Found: ${some.map(([label, count]) => `${count} ${quoted(label)}`).join(", ")}.` : "Nothing found.";
  if (!verdict) return ["label", counted(objects.length, "object"), found];
  if (verdict === "pass") return ["pass", "Pass", found];
  const range = ([least, most]) => (most === null ? `at least ${least}` : least === most ? most : `${least} to ${most}`);
  const wanted = Object.entries(expected).map(([label, bounds]) => `${range(bounds)} ${quoted(label)}`);
  return ["fail", "Fail", `${found} Expected: ${wanted.join(", ")}.`];
}

function judgement({ label, confidence, unknown, verdict, boxes, probabilities, reason: why }) {
  const findsDefects = currentTask()?.kind === "defect";
  const sure = confidence > 0.99 ? "Over 99% sure." : `${percent(confidence)} sure.`;
  if (unknown) {
    const reason = findsDefects ? "Unlike the good parts that it was shown." : `The nearest is ${quoted(label)}.`;
    return verdict ? ["fail", "Fail: not recognised", reason] : ["unknown", "Not recognised", reason];
  }
  if (findsDefects && verdict === "pass") return ["pass", "Pass", "No defect found."];
  if (findsDefects) return ["fail", "Fail", `${FLAWS[why] ?? ""} ${counted(boxes.length, "place")} marked on the picture.`.trim()];
  if (why === "pass_mark") return ["fail", "Fail", `It may be ${quoted(label)}, but it falls short of the pass mark.`];
  if (verdict) return [verdict, verdict === "pass" ? "Pass" : "Fail", `It is ${quoted(label)}. ${sure}`];
  if (Object.keys(probabilities).length === 1) return ["label", label, "This is the only class that it knows."];
  return ["label", label, sure];
}

onChange(() => {
  if (!state.model) return;
  const [tone, headline, reason] = summary();
  const score = ["pass", "fail"].includes(tone) && !state.answer.unknown ? state.answer.score : null;
  const age = state.answer && frameAge();
  $("answer").dataset.tone = tone;
  $("answer").classList.toggle("old", Boolean(age));
  write($("age"), age ? `For a picture taken ${age}` : "");
  $("sign").firstElementChild.setAttribute("href", `#i-${tone}`);
  $("label").classList.toggle("long", headline.length > LONG);
  write($("label"), headline);
  write($("reason"), reason);
  write($("detail-text"), state.fault?.detail ?? "");
  show({ age, detail: state.fault?.detail, gauge: typeof score === "number" });
  $("gauge").firstElementChild.style.width = percent(Math.min(1, score / 2)); // the pass mark is at a score of 1
  const job = tone === "waiting" && learning();
  show({ progress: job });
  if (job?.total > 1) $("progress").value = job.done / job.total;
  else $("progress").removeAttribute("value");
});
