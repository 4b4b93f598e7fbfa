// Changing the model: a lesson, a defect task from good parts, and undoing either. A note tells how it went.

import { pictureOnShow } from "./cameras.js";
import { $, counted, fill, pause, quoted, sentence, show, write } from "./dom.js";
import { inPixels, packed, thumbnail } from "./pictures.js";
import { regionInUse } from "./region.js";
import { call, Fault, forThePage, UNANSWERED } from "./service.js";
import { collectsGoodParts, onChange, state, taskNamed, update } from "./state.js";
import { choose, refresh } from "./tasks.js";

export const FEWEST_GOOD_PARTS = 10;
const PATIENCE_SECONDS = 180;
const BUSY_PAUSE_MS = 2000;
const PROGRESS_MS = 400;
const FOLDED = "It has become part of the approved model. Teach the right answer instead.";
const OUTDATED = "The model has been changed since.";
const ownIds = new Set(); // of the lessons that this page has sent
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
async function post(path, query, body, id) {
  for (;;) {
    try {
      return await call(path, { method: "POST", query, body, id, seconds: PATIENCE_SECONDS });
    } catch (fault) {
      if (fault.status !== 503) throw fault;
      update({ note: { text: "Waiting for another change to finish. Keep this page open." } });
      await pause(BUSY_PAUSE_MS);
    }
  }
}

/** What the page was like before a lesson, to send it and to put it back after an undo. */
function setting() {
  return { choice: state.choice, untaught: state.untaught, region: state.region, seen: regionInUse() };
}

async function send(path, query, pictures, { region, seen }, id) {
  const { body, size } = await packed(pictures, seen);
  return post(path, { ...query, region: inPixels(region, size) }, body, id);
}

/** `lesson` can then be undone, in place of those that it `replaced`. A class that they took with them keeps its tile. */
async function settle(pictures, lesson, replaced = []) {
  const tiles = [...(taskNamed(state.choice.name)?.classes ?? []), ...state.untaught];
  const { name } = state.choice;
  await refresh();
  const named = replaced.length && name === state.choice.name ? tiles : state.untaught;
  const untaught = named.filter((label) => !taskNamed(state.choice.name)?.classes.includes(label));
  const tray = state.tray.filter((picture) => !pictures.includes(picture));
  const lessons = state.lessons.filter(({ id }) => !id || (id !== lesson?.id && !replaced.includes(id)));
  update({ tray, untaught, lessons: lesson ? [...lessons, lesson] : lessons });
}

/** Not randomUUID, which a browser has only on localhost or HTTPS. */
function newId() {
  const id = [...crypto.getRandomValues(new Uint8Array(8))].map((byte) => byte.toString(16).padStart(2, "0")).join("");
  ownIds.add(id);
  return id;
}

/** Resolves to whether the person wants the lesson all the same. */
function insists(what, picture, cost) {
  fill($("harm-picture"), [thumbnail(picture)]);
  write($("harm-lesson"), what);
  write($("harm-cost"), sentence(forThePage(cost)));
  $("harm").returnValue = "";
  $("harm").showModal();
  return new Promise((resolve) => ($("harm").onclose = () => resolve($("harm").returnValue === "force")));
}

export async function teach(task, label) {
  if (state.reading) return update({ note: { text: "The pictures are still being read. Tap again when that is done." } });
  const before = setting();
  const pictures = state.tray.length ? state.tray : [await pictureOnShow()];
  if (!pictures[0]) return update({ note: { text: "There is no picture to teach. Start a camera, or choose photos." } });
  const what = `${counted(pictures.length, "picture")} as ${quoted(label)}`;
  const id = newId(); // every try has the same, so a lesson whose reply was lost counts once
  const query = { task: task.name, label, new: !task.classes.includes(label), force: false };
  const give = () => send("teach", query, pictures, before, id);
  change(`Teaching ${what}`, pictures, async () => {
    const taught = await give().catch(async (fault) => {
      if (!fault.cost) throw fault;
      query.force = await insists(what, pictures[0], fault.cost);
      return query.force && give();
    });
    if (!taught) return { text: `Not taught: ${what}. Nothing was changed.` };
    // Pictures that the device has already come back under their first lesson's id, which may be someone else's.
    const ours = ownIds.has(taught.id);
    await settle(pictures, ours ? { ...before, id: taught.id, what } : null, taught.replaced);
    return taught.id === id ? outcome(taught, what) : { text: `Already taught: ${what}. Nothing was added.`, made: ours };
  });
}

/** The first warning of a doubtful lesson says why it is. */
function outcome({ images, right, skipped, skip_reasons, warnings, doubtful, replaced }, what) {
  const unlike = images.filter((image) => image.unlike).length;
  const some = (count) => (images.length + skipped.length === 1 ? "it" : `${count} of them`);
  const others = forThePage(warnings.slice(doubtful ? 1 : 0).join("\n"));
  const doubts = [
    doubtful && `${forThePage(warnings[0])} If this was a slip, tap Undo.`,
    skipped.length && `It could not read ${some(skipped.length)}.`,
    right < images.length && `It still gets ${some(images.length - right)} wrong.`,
    unlike && !doubtful && `It had seen nothing like ${some(unlike)}.`,
    others && "Please read Details.",
  ].filter(Boolean);
  const done = `Taught ${what}${replaced.length ? ", in place of the earlier label" : ""}.`;
  const detail = forThePage([others, ...Object.values(skip_reasons)].join("\n"));
  return { text: [done, ...doubts].join(" "), detail, problem: doubts.length > 0, made: true };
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
    const detail = forThePage(job.result.warnings.join("\n"));
    const flawed = job.result.suspects.map(({ number }) => pictures[number - 1].blob.name || `picture ${number}`);
    if (!flawed.length) return { text: `Learned from ${what}. Try it out.`, detail, made: true };
    const learned = counted(pictures.length - flawed.length, "good part");
    const text = `Learned from ${learned}. Left out, as unlike the rest: ${flawed.map(quoted).join(", ")}.`;
    return { text, detail, problem: true, made: true };
  });
}

/** A lesson is taken back by its id, whatever has happened since. A learn can be only while it is the last change. */
function undo() {
  const lesson = state.lessons.at(-1);
  const { id, version, what, choice } = lesson;
  change("Undoing", [], async () => {
    const undone = await post("undo", { id, version }).catch((fault) => {
      if (id && fault.status === 400) return {}; // it is gone already: undone elsewhere, or by a try whose reply was lost
      if (fault.status !== 409) throw fault;
    });
    await refresh();
    // A learn just before it is now the newest change, under the number of the version that brought it back.
    const renumbered = (x) => (x.version && x.version === undone?.restored ? { ...x, version: undone.version } : x);
    update({ lessons: state.lessons.filter((x) => x !== lesson).map(renumbered) });
    if (!undone) return { text: `Too late to undo ${what}. ${id ? FOLDED : OUTDATED}`, problem: true };
    if (choice.name === state.choice.name) {
      const gone = Object.values(undone.classes_gone ?? {}).flat();
      const untaught = [...new Set([...lesson.untaught, ...gone, ...state.untaught])];
      if (taskNamed(choice.name)) update({ untaught });
      else choose({ name: choice.name, kind: id ? "classes" : "defect" }, { untaught, region: lesson.region });
    }
    return { text: `Undone: ${what}.`, undone: true };
  });
}

function drawNote() {
  const { note, pending } = state;
  const last = state.lessons.at(-1);
  const undoable = last && (pending || last.id || last.version === state.model.version);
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
