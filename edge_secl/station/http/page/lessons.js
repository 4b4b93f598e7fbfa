// The Lessons view: who taught what and when, undoing any of it, and the approved versions.

import { change } from "./changes.js";
import { ask, nameField, typedName } from "./dialogs.js";
import { $, button, element, icon, list, once, show, write } from "./dom.js";
import { call } from "./service.js";
import { onChange, onView, state, taskNamed, update } from "./state.js";
import { undo } from "./teaching.js";
import { className, counted, forThePage, lessonInWords, moment, names, quoted, sentences } from "./words.js";

const PAGE = 15; // lessons
const RETRY_MS = 1000;
const LEARNED = { learn: "Learned", replace: "Learned anew" };
let kept = { lessons: [], versions: [] };
let keptFor = null; // the model that they were asked for
let undone = []; // rows that keep their place, so that no other slides under the finger
let most = PAGE;

export const lessons = () => kept.lessons;

/** Fetches them again whenever the model has changed. */
export async function keepLessons() {
  const { load_id: model } = state.model;
  if (keptFor === model) return;
  keptFor = model;
  try {
    const [{ lessons }, versions] = await Promise.all([call("lessons"), call("versions")]);
    if (keptFor === model) kept = { lessons, versions };
    update();
  } catch {
    setTimeout(() => (keptFor = null), RETRY_MS);
  }
}

function lessonRow(lesson) {
  const { id, task, label, images, by, time, doubt, was, open, gone } = lesson;
  const kind = taskNamed(task)?.kind ?? lesson.kind;
  const what = lessonInWords(kind, label, images);
  const earlier = images === 1 && was[0] && was[0] !== label && `it had said ${quoted(className(kind, was[0]))}`;
  const about = [task, by, moment(time), images === 1 && lesson.names[0]?.split("/").at(-1), earlier].filter(Boolean);
  const takeBack = async () => {
    const all = rows().map((row) => row.id);
    undone.push({ ...lesson, kind, gone: true, later: all.slice(0, all.indexOf(id)) });
    if (!(await undo({ id }, what))) undone = undone.filter((row) => row.id !== id);
    update();
  };
  const doubted = doubt && !gone && element("p", { className: "doubt" }, icon("unknown"), element("span", {}, `Doubtful. ${forThePage(doubt)}`));
  const words = element("div", {}, element("strong", {}, what), element("p", { className: "quiet" }, about.join(" · ")), doubted);
  const undoing = button([icon("undo"), "Undo"], takeBack, { "aria-label": `Undo ${what}` });
  return element("li", { className: gone ? "gone" : "" }, words, open && !gone ? undoing : element("span", { className: "quiet" }, gone ? "Undone" : "Approved"));
}

/** A learn can be undone only while it is the newest change. */
function learnRow({ version, verb, subject, time }) {
  const what = `the learning of ${quoted(subject)}`;
  const takeBack = async () => {
    const text = verb === "learn" ? "The task goes, with all that it learned." : "The task is then as it was before.";
    if (await ask(`Undo ${what}?`, [text], [{ label: "Undo it", grave: true }])) undo({ version }, what);
  };
  const words = element("div", {}, element("strong", {}, `${LEARNED[verb]}: ${subject}`), element("p", { className: "quiet" }, moment(time)));
  return element("li", {}, words, button([icon("undo"), "Undo"], takeBack, { "aria-label": `Undo ${what}` }));
}

function versionRow({ name, version, time, tasks, current }) {
  const goBack = async () => {
    const since = kept.lessons.filter((lesson) => lesson.time > time).length;
    const lost = state.model.tasks.map((task) => task.name).filter((task) => !tasks.includes(task));
    const text = sentences(
      `Every task goes back to what it was on ${moment(time)}.`,
      since && `That undoes ${counted(since, "lesson")}.`,
      lost.length && `It did not have ${names(lost)}, which will go.`,
    );
    if (!(await ask(`Return to ${quoted(name)}?`, [text], [{ label: "Return to it", grave: true }]))) return;
    change({ doing: `Returning to ${quoted(name)}`, failed: `Not returned to ${quoted(name)}` }, async (send) => {
      await send("rollback", { version });
      return { text: `The model is now as it was in ${quoted(name)}.` };
    });
  };
  const words = element("div", {}, element("strong", {}, name), element("p", { className: "quiet" }, moment(time)));
  const back = button("Return", goBack, { "aria-label": `Return to ${name}` });
  return element("li", {}, words, current ? element("span", { className: "quiet" }, "In use") : back);
}

async function approve() {
  const open = kept.lessons.filter((lesson) => lesson.open);
  const doubtful = open.filter((lesson) => lesson.doubtful).length;
  const field = nameField("Its name", moment(Date.now()), kept.versions.map(({ name }) => name).filter(Boolean), "version");
  const content = [
    field,
    sentences("You can return to it at any time.", open.length && `Its ${counted(open.length, "lesson")} can then no longer be undone.`),
    doubtful && element("p", { className: "notice" }, `${doubtful} of them ${doubtful === 1 ? "is" : "are"} doubtful.`),
  ];
  if (!(await ask("Approve this version", content, [{ label: "Approve" }]))) return;
  const name = typedName(field.control);
  change({ doing: `Approving ${quoted(name)}`, failed: "Not approved" }, async (send) => {
    await send("approve", { name });
    return { text: `Approved as ${quoted(name)}.` };
  });
}

function rows() {
  const all = [...kept.lessons];
  for (const row of undone) {
    if (all.some(({ id }) => id === row.id)) continue;
    const place = all.findIndex(({ id, time }) => time > row.time || (time === row.time && row.later.includes(id)));
    all.splice(place < 0 ? all.length : place, 0, row);
  }
  return all.reverse();
}

onView("lessons", () => {
  keepLessons();
  const [all, newest] = [rows(), kept.versions.at(-1)];
  const shown = all.filter((lesson) => lesson.doubtful || !$("only-doubtful").checked);
  const learned = LEARNED[newest?.verb] && !$("only-doubtful").checked ? [newest] : [];
  const open = kept.lessons.filter((lesson) => lesson.open).length;
  list($("taught"), [...learned, ...shown.slice(0, most)], (row) => (row.verb ? learnRow(row) : lessonRow(row)));
  const approved = kept.versions.filter(({ name }) => name).map((version) => ({ ...version, current: version === newest }));
  list($("approved"), approved.reverse(), versionRow);
  write($("doubtful-name"), `Only doubtful (${kept.lessons.filter((lesson) => lesson.doubtful).length})`);
  write($("no-lessons"), all.length ? "None is doubtful." : "No lesson yet. Each tap that teaches is listed here.");
  write($("open-lessons"), sentences(open && `${counted(open, "lesson")} can still be undone.`, "Approve the model when it works well, and you can return to it."));
  show({ older: shown.length > most, "no-lessons": !shown.length });
  $("approve").disabled = !state.model.tasks.length;
});
onChange(() => {
  if (state.view !== "lessons") [undone, most] = [[], PAGE];
});

$("approve").onclick = once(approve);
$("only-doubtful").onchange = () => update();
$("older").onclick = () => {
  most += PAGE;
  update();
};
$("by").value = localStorage.getItem("by") ?? "";
$("by").oninput = () => localStorage.setItem("by", typedName($("by")));
