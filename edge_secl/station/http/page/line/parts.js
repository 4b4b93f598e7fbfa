// The last part and the latest rejects. A tap holds one still, at full size, and there it can be corrected.

import { ask } from "../dialogs.js";
import { $, button, element, fill, icon, list, once, show, write } from "../dom.js";
import { keepLessons, lessons } from "../lessons.js";
import { choose } from "../model.js";
import { fetchPicture, findings, thumbnail } from "../pictures.js";
import { call } from "../service.js";
import { canTeach, onView, state, taskNamed, trayNamed } from "../state.js";
import { take } from "../teach/sources.js";
import { expectLesson, teach } from "../teaching.js";
import { className, inWords, quoted, sentences, shortReason } from "../words.js";
import { isSilent } from "./job.js";

const HOLD_MS = 1500; // for which the rejects stay in their places after a hand has moved over them
let rejects = [];
let rejectsOf = null; // the counts for which they were fetched
let last = null; // {result, picture}
let touched = -Infinity;
let fetching = false;

/** The first task that failed the part, or else the first. */
const decisive = ({ answers }) => answers.find((answer) => answer.verdict === "fail") ?? answers[0];

export function resultInWords(result) {
  const answer = decisive(result);
  if (!result.error && !answer.task && !answer.label) return ["waiting", "Counted", "No task judges it."];
  const deciding = result.answers.find(({ verdict }) => verdict === result.verdict) ?? answer;
  const [tone, headline, reason] = inWords({ ...deciding, error: result.error });
  const several = result.answers.length > 1 || !state.line.tasks.length;
  const who = several && deciding.task && `Task: ${deciding.task}${deciding.region ? `, at ${deciding.region}` : ""}.`;
  return [tone, headline, sentences(reason, who)];
}

/** The open or approved lesson that was given about this part. */
const lessonOf = ({ name }) => lessons().filter((lesson) => lesson.names.includes(name)).at(-1);

function large(picture, answer) {
  // A region's answer has its boxes in the whole frame, and a large picture is held at a fraction of its size.
  const whole = answer.box ?? (answer.seen && !answer.region && picture);
  const boxes = element("div", { className: "boxes" }, ...(whole && !answer.region ? findings(answer, whole) : []));
  const frame = element("div", { className: "frame" }, copyOf(picture.image), boxes);
  frame.style.setProperty("--ratio", picture.width / picture.height);
  return element("div", { className: "stage" }, frame);
}

function copyOf(image) {
  const canvas = element("canvas", { width: image.naturalWidth, height: image.naturalHeight });
  canvas.getContext("2d").drawImage(image, 0, 0);
  return canvas;
}

async function inspect(result, coming) {
  const [answer, picture] = [decisive(result), await coming];
  const [, headline, reason] = resultInWords(result);
  const task = canTeach() && picture && !result.error && trayNamed(answer.task) && taskNamed(answer.task);
  const wrong = (name) => name !== answer.label || answer.unknown || answer.reason === "pass_mark";
  let choices = task ? task.classes.filter(wrong).map((name) => ({ label: className(task.kind, name), value: name, plain: true })) : [];
  if (task && task.kind === "objects") choices = [{ label: "Correct its boxes" }];
  if (task) expectLesson(task.name);
  const taught = lessonOf(result);
  const content = [
    picture ? large(picture, answer) : "Its picture is no longer held.",
    reason,
    taught && `It was taught as ${quoted(className(task?.kind, taught.label))}.`,
    choices.length && task.kind !== "objects" && element("strong", {}, "Wrong? Tap what it is."),
  ];
  const label = await ask(`Part ${result.number}: ${headline}`, content, choices, "Close");
  if (label === true) {
    await choose(task.name, { view: "teach" });
    take([new File([picture.blob], result.name)]);
  } else if (label) {
    teach({ task: task.name, label, picture: { ...picture, name: result.name }, thumbnail: () => thumbnail(picture, task.region) });
  }
}

function rejectButton(result) {
  const picture = () => (result.picture ? fetchPicture(result.picture.slice(1)).catch(() => null) : null);
  const time = new Date(1000 * result.time).toLocaleTimeString([], { hourCycle: "h23" });
  const small = thumbnail(Promise.resolve(picture()).then((got) => got ?? Promise.reject()), taskNamed(decisive(result).task)?.region);
  const words = [element("strong", {}, shortReason({ ...decisive(result), reason: result.reason })), element("span", {}, time)];
  return button([small, ...words, element("em", {}, icon("pass"), "Corrected")], () => inspect(result, picture()), { className: "reject" });
}

async function fetchNews({ last: result, counts }) {
  fetching = true;
  const about = [counts.failed, counts.failed || result?.verdict === "fail" ? "" : state.model.load_id].join();
  if (rejectsOf !== about) await call("rejects", { seconds: 5 }).then((got) => ([rejects, rejectsOf] = [got, about]), () => {});
  if (result && result.name !== last?.result.name) {
    last = { result, picture: await fetchPicture(`line/parts/${result.number}`).catch(() => null) };
    fill($("last-part"), last.picture ? [thumbnail(last.picture)] : []);
  }
  fetching = false;
  draw();
}

function draw() {
  const { line } = state;
  $("last-part").classList.toggle("blank", isSilent() || !last?.picture || last.result.name !== line.last?.name);
  show({ "last-part": line.by_part && line.last });
  const held = $("rejects").children.length && Date.now() - touched < HOLD_MS;
  if (!held) list($("rejects"), rejects, (result) => Object.assign(rejectButton(result), { result }), ({ name }) => name);
  for (const row of $("rejects").children) row.classList.toggle("corrected", Boolean(lessonOf(row.result)));
  write($("rejects-hint"), !rejects.length ? "None so far." : canTeach() ? "Tap one to look at it, or to correct it." : "Tap one to look at it.");
}

let drawnFor = null;
onView("line", () => {
  if (!state.line?.by_part) return;
  if (canTeach()) keepLessons();
  if (!fetching && drawnFor !== state.line) fetchNews((drawnFor = state.line));
  draw();
});

$("rejects").onpointerdown = $("rejects").onpointermove = $("rejects").onscroll = () => (touched = Date.now());
// The part is the one that was there when the finger came down.
let pressed = null;
$("last-part").onpointerdown = $("last-part").onkeydown = () => (pressed = last);
$("last-part").onclick = once(() => (pressed ??= last)?.picture && inspect(pressed.result, pressed.picture));
