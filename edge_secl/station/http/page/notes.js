// Notes on how changes went. A note is {id, tone, text, picture, actions, closed}, and its tone names its sign.

import { $, button, element, icon, list, show } from "./dom.js";
import { onChange, state, update } from "./state.js";

const SAID = { waiting: "Under way", pass: "Done", unknown: "Done, with a doubt", fail: "Failed" };
const LONG = 70; // letters of a note that fit beside its buttons
let view = null;

/** It takes the place of the note with the same id. */
export function note(fields) {
  const known = state.notes.some(({ id }) => id === fields.id);
  update({ notes: known ? state.notes.map((old) => (old.id === fields.id ? fields : old)) : [fields, ...state.notes] });
}

export const dismiss = (id) => update({ notes: state.notes.filter((old) => old.id !== id) });

/** Something to know about a tap that changed nothing. It goes with whatever the person does next. */
export const hint = (text) => note({ id: "hint", tone: "unknown", text });

/** It waits until the event has been handled: drawing sooner would put back a tick or a choice that was just made. */
function dropHint({ target }) {
  const old = state.notes.find(({ id }) => id === "hint");
  if (old && !target.closest?.("#notes, #guide, #frame")) setTimeout(() => state.notes.includes(old) && dismiss("hint"));
}
for (const type of ["click", "change", "drop", "paste"]) document.addEventListener(type, dropHint, true);

/** Good news makes way for the next. A failure stays, and so does a notice of the service that asks for something. */
export function sweep() {
  const stays = ({ tone, closed, actions }) => ["waiting", "fail"].includes(tone) || (closed && (tone !== "pass" || actions.length));
  for (const old of state.notes) if (!stays(old)) old.closed?.();
  update({ notes: state.notes.filter(stays) });
}

function row(shown) {
  const { id, tone, text, picture, actions = [], closed } = shown;
  const close = () => {
    dismiss(id);
    closed?.();
  };
  const closing = (act) => () => {
    close();
    act();
  };
  const buttons = actions.map(({ label, act, first }) => button(label, closing(act), { className: first ? "first" : "" }));
  const cross = tone !== "waiting" && button(icon("fail"), close, { className: "close", "aria-label": "Close this note" });
  const sign = element("span", { className: "sign", role: "img", "aria-label": SAID[tone] }, icon(tone === "fail" ? "problem" : tone));
  const tools = element("div", { className: "row" }, ...buttons, cross);
  return element("div", { className: "note", "data-tone": tone }, sign, picture, element("p", { className: text.length > LONG ? "long" : "" }, text), tools);
}

// While teaching, they lie in the page's flow below the tiles, so they cover none.
onChange(() => {
  if (view && view !== state.view) sweep();
  view = state.view;
  const slot = $(view !== "teach" ? "floating-notes" : state.choice ? "teach-notes" : "welcome-notes");
  if ($("notes").parentElement !== slot) slot.append($("notes"));
  show({ notes: state.notes.length });
  list($("notes"), state.notes, row, ({ id, tone, text, actions }) => [id, tone, text, actions?.length].join());
});
