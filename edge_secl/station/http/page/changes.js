// Sending changes, so that each tap counts once: in the order of the taps, and again under the same key if no reply comes.

import { pause } from "./dom.js";
import { refresh, whileEditing } from "./model.js";
import { dismiss, note, sweep } from "./notes.js";
import { call, Fault, newKey, UNANSWERED } from "./service.js";
import { state, trayNamed, update } from "./state.js";

const PATIENCE_SECONDS = 10; // for one reply. The service goes on with a slow change, and the repeat waits for it
const UPLOAD_BYTES = 50_000; // that a slow network takes a second for
const LEAST_TRIES = 3;
const MOST_TRIES = 30; // while the device answers other requests
const PAUSE_MS = 1000;
const HOPELESS = [400, 403, 404, 409, 413];
let changes = Promise.resolve();
let edits = Promise.resolve();

/** `waiting` hears why it is taking longer. */
export async function post(path, request, waiting = () => {}) {
  const sent = request.body instanceof FormData ? request.body.get("file") : request.body;
  const seconds = PATIENCE_SECONDS + (sent?.size ?? 0) / UPLOAD_BYTES;
  const repeatable = { key: newKey(), seconds, ...request };
  for (let tries = 1; ; tries++) {
    try {
      return await call(path, repeatable);
    } catch (fault) {
      const patient = tries < (state.link === "up" ? MOST_TRIES : LEAST_TRIES);
      if (!(fault.busy || (fault.status === UNANSWERED && patient))) throw fault;
      waiting(fault.busy ? "Waiting for another change to finish." : "No reply yet. Asking again.");
      await pause(PAUSE_MS);
    }
  }
}

/**
 * Change the model or the line. A note tells how it goes, and one about a failure stays until it is closed.
 * One that is `urgent` does not wait for those before it.
 * `work` is given `send(path, query, body)` and the change's key, and resolves to the fields of its last note.
 */
export function change({ doing, failed, picture, urgent, id = newKey() }, work) {
  const told = (fields) => note({ id, picture, ...fields });
  const waiting = (why) => told({ tone: "waiting", text: `${doing}… ${why}` });
  const send = (path, query, body) => post(path, { query, body, key: id }, waiting);
  const earlierEdits = edits;
  sweep();
  waiting("");
  update({ pending: state.pending + 1 });
  const made = (urgent ? edits : changes).then(async () => {
    await earlierEdits;
    const again = () => change({ doing, failed, picture, urgent, id }, work);
    const outcome = await work(send, id).catch((fault) => failure(failed, fault, again));
    await refresh();
    if (outcome) told({ tone: "pass", ...outcome });
    else dismiss(id);
    update({ pending: state.pending - 1 });
  });
  if (!urgent) changes = made;
  return made;
}

function failure(failed, fault, again) {
  if (!(fault instanceof Fault)) setTimeout(() => Promise.reject(fault)); // the page's own mistake, for the console
  const actions = fault.status === null || HOPELESS.includes(fault.status) ? [] : [{ label: "Try again", act: again }];
  const unknown = `The device gave no reply, so this may have been done all the same. Trying again is safe.`;
  return { tone: "fail", text: `${failed}. ${fault.status === UNANSWERED ? unknown : fault.advice || fault.message}`, actions };
}

/** Change a tray. It shows at once, as `changed(tray)` has it, and does not wait for lessons. */
export function edit(task, path, { query, body, failed = "That was not saved" }, changed = () => ({})) {
  patch(task, changed);
  const sending = edits.then(() => post(path, { query: { task, ...query }, body }));
  edits = whileEditing(sending)
    .catch((fault) => note({ id: newKey(), ...failure(failed, fault, () => edit(task, path, { query, body, failed }, changed)) }))
    .then(() => void refresh());
  return edits;
}

export function patch(task, changed) {
  const old = trayNamed(task);
  update({ trays: state.trays.map((tray) => (tray === old ? { ...old, ...changed({ pictures: [], ...old }) } : tray)) });
}

/** Resolves once the service has every edit so far. */
export const edited = () => edits;

window.onbeforeunload = (event) => {
  if (state.pending || state.reading) event.preventDefault();
};
