// Changing the model: a lesson, a defect task from good parts, and undoing either. A note tells how it went.

import { pictureOnShow } from "./cameras.js";
import { $, counted, fill, pause, quoted, show, write } from "./dom.js";
import { inPixels, packed, thumbnail } from "./pictures.js";
import { regionInUse } from "./region.js";
import { call, Fault, UNANSWERED } from "./service.js";
import { collectsGoodParts, isDraft, onChange, state, taskNamed, update } from "./state.js";
import { choose, refresh } from "./tasks.js";

export const FEWEST_GOOD_PARTS = 10;
const PATIENCE_SECONDS = 180;
const BUSY_PAUSE_MS = 2000;
const PROGRESS_MS = 400;
const underWay = new Set(); // pictures, so that a double tap teaches once
let queue = Promise.resolve();
let noted = null;

/** Changes run one at a time, in the order of the taps. One that fails can be tried again with the same pictures. */
function change(what, pictures, work) {
  if (pictures.some((picture) => underWay.has(picture))) return;
  for (const picture of pictures) underWay.add(picture);
  update({ pending: state.pending + 1, recording: false, note: { text: `${what}…`, picture: pictures[0] } });
  queue = queue.then(async () => {
    const note = await work().catch((fault) => failure(fault, () => change(what, pictures, work)));
    for (const picture of pictures) underWay.delete(picture);
    update({ pending: state.pending - 1, note: { picture: pictures[0], ...note } });
  });
}

/** A fault with no status is the page's own, and has its own advice. */
function failure({ message, advice = "", detail, status = null }, again) {
  const outcome = status === UNANSWERED ? "This may not have been saved." : status ? "Nothing was changed." : advice;
  const hopeless = [400, 404, 409, 413].includes(status);
  return { text: `${message}. ${outcome}`, detail, problem: true, again: !hopeless && again };
}

/** Waits its turn while the device is busy with another change. */
async function post(path, query, body) {
  for (;;) {
    try {
      return await call(path, { method: "POST", query, body, seconds: PATIENCE_SECONDS });
    } catch (fault) {
      if (fault.status !== 503) throw fault;
      update({ note: { text: "Waiting for another change to finish. Keep this page open." } });
      await pause(BUSY_PAUSE_MS);
    }
  }
}

/** What the page was like before a lesson, to send it and to put it back after an undo. */
function setting() {
  return { choice: state.choice, untaught: state.untaught, region: state.region, seen: regionInUse(), draft: isDraft() };
}

async function send(path, query, pictures, { region, seen }) {
  const { body, size } = await packed(pictures, seen);
  return post(path, { ...query, region: inPixels(region, size) }, body);
}

async function settle(pictures, lesson) {
  await refresh();
  const untaught = state.untaught.filter((name) => !taskNamed(state.choice.name)?.classes.includes(name));
  const tray = state.tray.filter((picture) => !pictures.includes(picture));
  update({ tray, untaught, lessons: [...state.lessons, lesson] });
}

export async function teach(task, label) {
  if (state.reading) return update({ note: { text: "The pictures are still being read. Tap again when that is done." } });
  const before = setting();
  const pictures = state.tray.length ? state.tray : [await pictureOnShow()];
  if (!pictures[0]) return update({ note: { text: "There is no picture to teach. Start a camera, or choose photos." } });
  const what = `${counted(pictures.length, "picture")} as ${quoted(label)}`;
  change(`Teaching ${what}`, pictures, async () => {
    const query = { task: task.name, label, new: !task.classes.includes(label) };
    const taught = await send("teach", query, pictures, before);
    await settle(pictures, { ...before, version: taught.version, what });
    return outcome(taught, what);
  });
}

function outcome({ images, right, skipped, skip_reasons, warnings }, what) {
  const unlike = images.filter((image) => image.unlike).length;
  const some = (count) => (images.length + skipped.length === 1 ? "it" : `${count} of them`);
  const doubts = [
    skipped.length && `It could not read ${some(skipped.length)}.`,
    right < images.length && `It still gets ${some(images.length - right)} wrong.`,
    unlike && `It had seen nothing like ${some(unlike)}.`,
    warnings.length > Math.min(unlike, 1) && "Please read Details.",
  ].filter(Boolean);
  const detail = [...warnings, ...Object.values(skip_reasons)].join("\n");
  return { text: [`Taught ${what}.`, ...doubts].join(" "), detail, problem: doubts.length > 0, made: true };
}

function learnGoodParts() {
  const [before, pictures] = [setting(), state.tray];
  const what = counted(pictures.length, "good part");
  change(`Learning from ${what}`, pictures, async () => {
    let job = await send("learn", { task: before.choice.name }, pictures, before);
    const { id } = job;
    while (job?.id === id && job.running) {
      await pause(PROGRESS_MS);
      await refresh();
      job = state.model.learning;
    }
    if (job?.id !== id) throw new Fault("Learning was interrupted");
    if (job.error) throw new Fault("It could not learn from these", "", { detail: job.error });
    await settle(pictures, { ...before, version: job.result.version, what });
    const detail = job.result.warnings.join("\n");
    return { text: `Learned from ${what}. Try it out.`, detail, made: true };
  });
}

function undo() {
  const lesson = state.lessons.at(-1);
  change("Undoing", [], async () => {
    const undone = await post("undo", { version: lesson.version }).catch((fault) => {
      if (fault.status === 409) update({ lessons: [] });
      throw fault;
    });
    await refresh();
    // The lesson before it is now the newest change, under the number of the version that brought it back.
    const earlier = state.lessons.slice(0, -1);
    const next = earlier.at(-1)?.version === undone.restored;
    update({ lessons: next ? [...earlier.slice(0, -1), { ...earlier.at(-1), version: undone.version }] : [] });
    if (lesson.choice.name === state.choice.name) {
      if (lesson.draft && !taskNamed(lesson.choice.name)) choose(lesson.choice, lesson);
      else update({ untaught: [...new Set([...lesson.untaught, ...state.untaught])] });
    }
    return { text: `Undone: ${lesson.what}.`, undone: true };
  });
}

function drawNote() {
  const { note, pending } = state;
  const undoable = state.lessons.length && (pending || state.lessons.at(-1).version === state.model.version);
  show({ note: note && state.link !== "locked", again: note?.again });
  show({ undo: undoable && (pending || note?.undone || note?.made) });
  $("undo").ariaDisabled = String(pending > 0); // `disabled` would drop the keyboard's focus
  if (!note || note === noted) return;
  noted = note;
  $("note").classList.toggle("problem", Boolean(note.problem));
  fill($("note-picture"), note.picture ? [thumbnail(note.picture)] : []);
  write($("undo-name"), note.undone ? "Undo more" : "Undo");
  write($("note-text"), note.text);
  write($("note-detail"), note.detail ?? "");
  show({ "note-more": note.detail });
}

function drawLearnButton() {
  const missing = FEWEST_GOOD_PARTS - state.tray.length;
  show({ learn: collectsGoodParts() });
  $("learn").disabled = Boolean(missing > 0 || state.pending || state.reading || state.model?.learning?.running);
  write($("learn"), missing > 0 ? `Collect ${missing} more to learn` : `Learn from ${state.tray.length} good parts`);
}

onChange(drawNote);
onChange(drawLearnButton);
$("learn").onclick = learnGoodParts;
$("undo").onclick = () => state.pending || undo();
$("again").onclick = () => state.note.again();
$("dismiss").onclick = () => update({ note: null });
window.onbeforeunload = (event) => {
  if (state.pending && !state.model.learning?.running) event.preventDefault();
};
