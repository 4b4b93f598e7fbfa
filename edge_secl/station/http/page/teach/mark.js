// Setting the pass mark, with what it costs in view: good parts that are rejected, against bad ones that are missed.

import { change, edit, edited } from "../changes.js";
import { $, element, list, once, pause, show, write } from "../dom.js";
import { call } from "../service.js";
import { currentTask, drawnRegion, onView, state, tray, trayPictures, update } from "../state.js";
import { counted, percent, quoted } from "../words.js";

const RETRY_MS = 1000;
const FIRM = 20; // parts of each sort, from which the figures say something
let good = null; // {task, names}: the classes that should pass
let asked = ""; // all that `found` depends on
let found = null; // GET /tray/trades
let mark = null; // where the slider was put
let revealed = null; // how much of the card has been scrolled into view: "card", and then its "trade"

function goodNames() {
  const { name, kind, classes, good: stored } = currentTask();
  if (good?.task !== name) good = { task: name, names: stored ?? [] };
  return kind === "classes" ? good.names.filter((each) => classes.includes(each)) : stored;
}

const hasBothSides = () => goodNames().length > 0 && goodNames().length < currentTask().classes.length;

async function fetchTrades(about) {
  const query = { task: tray().task, good: goodNames() };
  await edited();
  while (asked === about) {
    const got = await call("tray/trades", { query }).catch((fault) => ({ fault }));
    if (asked !== about) return;
    if (got.model !== found?.model) mark = null; // the scores have another scale
    if (!got.fault?.passing) found = got;
    update();
    if (got.fault?.passing) await pause(RETRY_MS);
    else if (!got.waiting) return;
  }
}

/** The task's own estimate rests on all the good parts that it learned, so a few tried ones do not replace it. */
const estimated = (row) => row.expected_rejected !== null && found.good_images < FIRM;
const rejectedShare = (row) => (estimated(row) ? row.expected_rejected : found.good_images ? row.rejected / found.good_images : null);
const missedShare = (row) => (found.bad_images ? row.missed / found.bad_images : null);

function chosenPlace() {
  const distances = found.trades.map((row) => Math.abs(row.mark - (mark ?? found.now)));
  return distances.indexOf(Math.min(...distances));
}

function drawTrade() {
  const { trades, good_images: goodParts, bad_images: badParts } = found;
  const place = chosenPlace();
  const row = trades[place];
  const across = (i) => (100 * i) / (trades.length - 1);
  const curve = (share) => (share(row) === null ? "" : `M${trades.map((each, i) => `${across(i)} ${100 - 100 * share(each)}`).join("L")}`);
  $("rejected-curve").setAttribute("d", curve(rejectedShare));
  $("missed-curve").setAttribute("d", curve(missedShare));
  $("chosen-mark").setAttribute("d", `M${across(place)} -2V102`);
  Object.assign($("mark"), { max: trades.length - 1, value: place });
  write($("rejected"), estimated(row) ? `About ${percent(row.expected_rejected)}` : goodParts ? `${row.rejected} of ${goodParts}` : "Not known");
  write($("missed"), badParts ? `${row.missed} of ${badParts}` : "Not known");
  $("mark").setAttribute("aria-valuetext", `Good parts rejected: ${$("rejected").textContent}. Bad parts missed: ${$("missed").textContent}.`);
  const sure = currentTask().kind === "classes" && `Passes from ${(100 / (1 + Math.exp(row.mark))).toFixed(1)}% sure`;
  write($("mark-place"), row.mark === found.now && currentTask().pass ? "As it is now" : sure || "");
}

function advice() {
  if (!hasBothSides()) return currentTask().classes.length < 2 ? "Teach a second class first." : "Tick at least one, and leave at least one.";
  if (!found) return "Working it out…";
  if (found.fault) return found.fault.advice;
  if (found.waiting) return `Trying ${counted(found.waiting, "more part")}…`;
  const tried = `Tried on ${found.good_images} good and ${found.bad_images} bad parts.`;
  return Math.min(found.good_images, found.bad_images) >= FIRM ? tried : `${tried} For firm figures, add ${FIRM} of each that it was not taught.`;
}

function tick(name) {
  const onchange = ({ target }) => {
    good.names = target.checked ? [...good.names, name] : good.names.filter((other) => other !== name);
    update();
  };
  return element("label", { className: "tick" }, element("input", { type: "checkbox", onchange }), name);
}

/** While the pass mark is open, a tap on a class only labels a picture. From now on it teaches again. */
const close = (task) => edit(task, "tray/purpose", { query: { purpose: "teach" } }, () => ({ purpose: "teach" }));

function setMark() {
  const query = { task: tray().task, mark: found.trades[chosenPlace()].mark, model: found.model, good: goodNames() };
  const costs = `Good parts rejected: ${$("rejected").textContent.toLowerCase()}. Bad parts missed: ${$("missed").textContent.toLowerCase()}.`;
  change({ doing: "Setting the pass mark", failed: "The pass mark was not set" }, async (send) => {
    await send("tray/mark", query);
    await close(query.task);
    return { text: `The pass mark of ${quoted(query.task)} is set. ${costs}` };
  });
}

onView("teach", () => {
  const task = tray()?.purpose === "mark" && tray().pictures && currentTask();
  show({ marking: task });
  if (!task) return ([good, asked, found, revealed] = [null, "", null, null]);
  const labels = trayPictures().filter(({ label }) => label).map(({ id, label }) => [id, label]);
  const about = JSON.stringify([task.name, task.model, goodNames(), labels, drawnRegion()]);
  if (about !== asked && hasBothSides()) fetchTrades((asked = about));
  list($("good-classes"), task.classes, tick).forEach((made, i) => (made.control.checked = goodNames().includes(task.classes[i])));
  const ready = hasBothSides() && found?.trades;
  show({ "good-ones": task.kind === "classes", trade: ready });
  $("set-mark").disabled = !ready || found.model !== task.model || found.waiting > 0 || state.pending > 0;
  write($("mark-hint"), advice());
  if (ready) drawTrade();
  if (!revealed || (ready && revealed === "card")) {
    revealed = ready ? "trade" : "card";
    $("marking").scrollIntoView({ block: "nearest" });
  }
});

$("mark").oninput = ({ target }) => {
  mark = found.trades[target.value].mark;
  update();
};
$("set-mark").onclick = once(setMark);
$("stop-marking").onclick = () => close(tray().task);
