// Giving a lesson and taking one back, from any view. And what the service has to say of changes that no tab saw end.

import { change, edit } from "./changes.js";
import { ask } from "./dialogs.js";
import { element } from "./dom.js";
import { putOnTheLine } from "./line/job.js";
import { dismiss, note } from "./notes.js";
import { inPixels } from "./pictures.js";
import { call, Fault } from "./service.js";
import { onChange, state, taskNamed, trayNamed } from "./state.js";
import { counted, forThePage, lessonInWords, percent, quoted, sentences } from "./words.js";

const own = new Set(); // the ids of the lessons that this tab has sent
const told = new Set(); // of the service's notices

/**
 * The lesson is about a tray's `ids`, or about one `picture` with its `region`. Without a `label` it gives boxes.
 * `thumbnail` makes a small copy of it. Resolves to whether it was taught.
 */
export async function teach({ task, label, ids, picture, region, thumbnail }) {
  const { kind, classes } = trayNamed(task);
  const what = lessonInWords(kind, label, ids?.length ?? 1);
  const query = { task, label, by: localStorage.getItem("by") };
  const body = picture && new FormData();
  body?.append("file", picture.blob, picture.name ?? "camera");
  // Only a class that was named on the page may be new. One that was removed meanwhile must not come back.
  const isNew = classes.includes(label) && !taskNamed(task)?.classes.includes(label);
  const request = picture ? ["teach", { ...query, new: isNew, region: inPixels(region, picture) }] : ["tray/teach", { ...query, id: ids }];
  let [force, done] = [false, false];
  await change({ doing: `Teaching ${what}`, failed: `Not taught: ${what}`, picture: thumbnail() }, async (send, id) => {
    own.add(id);
    const give = () => send(request[0], { ...request[1], force }, body);
    const read = () => ids && edit(task, "tray/dismiss", { query: { id } });
    const taught = await give().catch(async (fault) => {
      if (fault.status) read();
      if (!fault.cost) throw fault;
      force = await insists(what, thumbnail(), fault.cost);
      return force && give();
    });
    if (!taught) return { tone: "unknown", text: `Not taught: ${what}. Nothing was changed.` };
    done = true;
    // Pictures that the device has already come back under their first lesson's id, which may be someone else's.
    return taught.id === id ? outcome(taught, kind) : { text: `Already taught: ${what}. Nothing was added.` };
  });
  return done;
}

/** Lets the device get ready for a lesson while the person is still looking. */
export const expectLesson = (task) => call("tray/open", { method: "POST", query: { task } }).catch(() => {});

function insists(what, picture, cost) {
  const lesson = element("div", { className: "row" }, picture, element("strong", {}, `Teach ${what}?`));
  const content = [lesson, element("p", { className: "notice" }, forThePage(cost)), "Nothing has changed yet."];
  return ask("This lesson would do harm", content, [{ label: "Teach it anyway", grave: true }], "Do not teach it");
}

/** It counts the pictures that the service read, not those that were sent. */
function outcome({ id, label, images, right, skipped, warnings, doubtful, replaced, classes }, kind) {
  const what = lessonInWords(kind, label, images.length);
  const remarks = kind === "classes" && classes.length < 2 ? [] : warnings.map(forThePage); // the guide asks for a second class
  const wrong = images.length - right;
  const doubts = sentences(
    skipped.length && `It could not read ${counted(skipped.length, "other")}.`,
    wrong && `It still gets ${images.length === 1 ? "it" : `${wrong} of them`} wrong.`,
    doubtful && "Is it a slip?",
  );
  const text = sentences(`Taught ${what}${replaced.length ? ", in place of the earlier lesson" : ""}.`, ...remarks, doubts);
  return { tone: doubts ? "unknown" : "pass", text, actions: [{ label: "Undo", act: () => undo({ id }, what) }] };
}

/** `which` has a lesson's `id`, or the `version` that a learn made. Resolves to whether it is gone. */
export async function undo(which, what) {
  let gone = false;
  await change({ doing: `Undoing ${what}`, failed: `Not undone: ${what}` }, async (send) => {
    await send("undo", which).catch((fault) => {
      const late = which.id ? "It is part of the approved model now. Teach the right answer instead." : "The model has changed since.";
      if (fault.status === 409) throw new Fault("", late, fault);
      if (!which.id || fault.status !== 400) throw fault; // else it was undone from another tab
    });
    gone = true;
    return { text: `Undone: ${what}.` };
  });
  return gone;
}

function noticeInWords({ task, kind }, notice) {
  const { about, error, harm, label, pictures, odd, warnings, rejected, validation_accuracy: accuracy } = notice;
  const why = forThePage(error) || "Ask whoever set the device up to look at its log.";
  if (about === "collect") return { tone: "unknown", text: `Collecting for ${quoted(task)} has stopped. ${why}` };
  if (about === "teach") {
    const what = `Not taught to ${quoted(task)}: ${lessonInWords(kind, label, pictures)}.`;
    return { tone: "fail", text: sentences(what, harm && "It would do harm.", why) };
  }
  if (error) return { tone: "fail", text: `${quoted(task)} was not learned. ${why} The pictures are still in its tray.` };
  const text = sentences(
    `Learned ${quoted(task)} from ${counted(pictures, kind === "defect" ? "good part" : "picture")}.`,
    odd && `It left out ${odd} as unlike the rest: see the tray.`,
    rejected !== null && `Expect about ${percent(rejected)} of good parts to be rejected.`,
    kind === "classes" && accuracy !== null && `It was right for ${percent(accuracy)} of those that it was tried on.`,
    kind === "objects" && "It now proposes the boxes for further pictures.",
    ...warnings.map(forThePage),
  );
  const free = state.line && !state.line.job && !state.line.tasks.includes(task);
  return { tone: odd ? "unknown" : "pass", text, actions: free ? [{ label: "Inspect with it", act: () => putOnTheLine(task), first: true }] : [] };
}

// A notice shows in every tab until one of them closes it.
onChange(() => {
  if (state.model?.camera && !state.line) return;
  const held = state.trays.flatMap((tray) => tray.notices.map((notice) => [tray, notice, `${tray.task} ${notice.id}`]));
  for (const [tray, notice, id] of held) {
    if (told.has(id) || own.has(notice.id)) continue;
    told.add(id);
    note({ id, ...noticeInWords(tray, notice), closed: () => edit(tray.task, "tray/dismiss", { query: { id: notice.id } }) });
  }
  for (const id of told) {
    if (held.every(([, , known]) => known !== id) && told.delete(id)) dismiss(id);
  }
});
