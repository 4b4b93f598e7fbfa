// The answer for the picture on show, or why there is none.

import { drawAnswer } from "../answers.js";
import { $, show, write } from "../dom.js";
import { learning, onView, state, tray } from "../state.js";
import { counted, inWords, percent, quoted, sentences } from "../words.js";
import { frameAge } from "./cameras.js";
import { chosenPictures } from "./tray.js";

const STAGES = { "Reading images": "Reading the pictures", "Running the trunk": "Studying them", "Cross-validating": "Testing itself" };

function summary() {
  const { answer, fault, choice, camera, picture } = state;
  const [job, chosen] = [learning(), chosenPictures().length];
  if (state.link !== "up") return ["problem", "No answer", "The device cannot be reached."];
  if (state.reading) return ["waiting", state.reading, ""];
  if (job) return ["waiting", "Learning…", `${STAGES[job.doing] ?? job.doing}${job.total > 1 ? `: ${job.done} of ${job.total}` : ""}`];
  if (state.sketch) return ["waiting", "Drawing a region", "Drag across the picture, then tap Done."];
  if (fault) return [fault.message.startsWith("Waiting for a") ? "waiting" : "problem", fault.message, fault.advice ?? ""];
  if (chosen > 1 && !camera) return ["waiting", `${counted(chosen, "picture")} chosen`, "For an answer, tap one in the tray."];
  if (tray()?.new) return ["waiting", "Nothing taught yet", "Answers will show here."];
  if (choice.missing || !state.model.tasks.length) return ["waiting", "No task", "Choose one above."];
  if (!answer) return ["waiting", picture || camera || chosen ? "Looking…" : "No picture yet", ""];
  const [tone, headline, reason] = inWords(answer);
  const picked = !choice.name && answer.task && `Task: ${answer.task}.`;
  return [tone, headline, sentences(reason, picked, answer.other_task && `It seems to belong to the task ${quoted(answer.other_task)}.`)];
}

onView("teach", () => {
  const words = summary();
  const score = ["pass", "fail"].includes(words[0]) && !state.answer.unknown ? state.answer.score : null;
  const age = state.answer && frameAge();
  const job = words[0] === "waiting" && learning();
  drawAnswer($("answer"), words, age);
  write($("age"), age ? `For a picture taken ${age}` : "");
  show({ age, gauge: typeof score === "number" && !age, progress: job });
  $("gauge").firstElementChild.style.width = percent(Math.min(1, score / 2)); // the pass mark is at a score of 1
  if (job?.total > 1) $("progress").value = job.done / job.total;
  else $("progress").removeAttribute("value");
});
