// The Line view. All of it is what the station itself says: the page judges nothing here.

import { drawAnswer } from "../answers.js";
import { change } from "../changes.js";
import { ask } from "../dialogs.js";
import { $, button, element, icon, list, once, pause, show, write } from "../dom.js";
import { choose } from "../model.js";
import { canTeach, onView, state, taskNamed, trayNamed, update } from "../state.js";
import { startTask } from "../tasks.js";
import { ago, counted, forThePage, names, number, quoted, sentences } from "../words.js";
import { changeTasks, isSilent, refreshLine } from "./job.js";
import "./live.js";
import { resultInWords } from "./parts.js";

const WATCHING_MS = 300;
const BACKGROUND_MS = 1500;
const OLD_SECONDS = 10;
const ALARMS = { drift: "The pictures have changed", bad_parts: "A run of bad parts" };
const ACTIONS = {
  start: ["Start a task", (task) => startTask(task)],
  choose: ["Choose its tasks", changeTasks],
  teach: ["Teach it", (task) => choose(task, { view: "teach" })],
};

/** Each is {tone, title, text, action, task}. */
function alerts({ fault, drift, lost, tasks, find, job }) {
  const some = [];
  const lacking = tasks.find((task) => !taskNamed(task));
  const begun = state.trays.find((tray) => tray.new)?.task;
  if (lacking) {
    const text = `The task ${quoted(lacking)} is not learned, so every part fails.`;
    some.push({ tone: "fail", title: "Not inspecting", text, action: trayNamed(lacking) ? "teach" : "start", task: lacking });
  } else if (!tasks.length && (find || !state.model.tasks.length)) {
    const text = find ? "Parts are counted, but no task judges them." : "The device has no task yet.";
    const action = state.model.tasks.length && !job ? "choose" : begun ? "teach" : "start";
    some.push({ tone: "label", title: "Not inspecting yet", text, action, task: begun });
  }
  if (fault && !/^The model has no task/.test(fault)) {
    some.push({ tone: "fail", title: "Fault", text: sentences(forThePage(fault), "If it goes on, ask whoever set the device up.") });
  }
  for (const { task, region, state: alarm, message } of drift) {
    const title = `${ALARMS[alarm]} for ${names([task])}${region ? ` at ${quoted(region)}` : ""}`;
    some.push({ tone: "problem", title, text: forThePage(message), action: "teach", task });
  }
  for (const [what, count] of Object.entries(lost)) some.push({ tone: "problem", title: "Lost", text: forThePage(`${count} ${what}.`) });
  return some;
}

function alertRow({ tone, title, text, action, task }) {
  const [label, act] = (canTeach() && ACTIONS[action]) || [];
  const words = element("p", {}, element("strong", {}, `${title}. `), text);
  const sign = element("span", { className: "sign" }, icon(tone === "label" ? "waiting" : "problem"));
  return element("div", { className: "note", "data-tone": tone }, sign, words, label && button(label, () => act(task), { className: "first" }));
}

function drawVerdict({ last, time, fault, by_part: byPart }) {
  const silent = isSilent();
  const age = last && !silent ? Math.max(0, time - last.time) : 0;
  let words = last ? resultInWords(last) : ["waiting", byPart ? "No part yet" : "No picture yet", ""];
  if (silent) words = ["problem", "No answer", "The device cannot be reached."];
  drawAnswer($("verdict"), words, age > OLD_SECONDS || (fault && words[0] === "pass"));
  const about = last && !silent ? [`${byPart ? "Part" : "Picture"} ${number(last.number)}`, age >= 2 && ago(age)] : [];
  write($("verdict-part"), about.filter(Boolean).join(" · "));
}

function drawCounts({ counts: { passed, failed, total, yield: share }, by_part: byPart }) {
  const unjudged = total - passed - failed;
  write($("passed"), number(passed));
  write($("failed"), number(failed));
  write($("yield"), share === null ? "–" : `${Math.floor(1000 * share) / 10}%`); // 100% only if none failed
  write($("total"), `${counted(total, byPart ? "part" : "picture")}${unjudged ? `, ${number(unjudged)} without a verdict` : ""}`);
}

onView("line", () => {
  const { line } = state;
  show({ verdict: line, figures: line, rejecting: line?.by_part });
  if (!line) return;
  $("line").classList.toggle("silent", isSilent());
  list($("alerts"), isSilent() ? [] : alerts(line), alertRow);
  drawVerdict(line);
  drawCounts(line);
});

$("reset").onclick = once(async () => {
  if (!(await ask("Count from zero?", ["The counts start again, for every screen and the PLC."], [{ label: "Reset counts", grave: true }]))) return;
  change({ doing: "Resetting the counts", failed: "The counts were not reset", urgent: true }, async (send) => {
    await send("counts/reset");
    await refreshLine();
  });
});

async function follow() {
  for (let waited = Infinity; ; waited += WATCHING_MS) {
    const watching = state.view === "line" || state.camera?.parts;
    if (!document.hidden && state.model?.camera && state.link !== "locked" && (watching || waited >= BACKGROUND_MS)) {
      waited = 0;
      await refreshLine();
    }
    await pause(WATCHING_MS);
  }
}

follow();
setInterval(() => state.view === "line" && update(), WATCHING_MS); // so that silence shows while a request hangs
