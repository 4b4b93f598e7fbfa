// The page's frame: the connection, the token, and which view is on show. Each import draws a part of the rest.

import { $, pause, show, write } from "./dom.js";
import "./lessons.js";
import "./line/line.js";
import { choose, refresh } from "./model.js";
import { canTeach, onChange, state, update } from "./state.js";
import "./tasks.js";
import "./teach/teach.js";
import { forThePage, sentences } from "./words.js";

const REFRESH_MS = 1500;
const BUSY_REFRESH_MS = 500; // while it learns, or collects parts
const VIEWS = { line: () => state.model.camera, teach: () => true, lessons: canTeach, tasks: () => true };
const DOWN = "The device does not answer. Check that it is on. This page keeps trying.";
const STALE = "The latest change could not be loaded, so answers come from the model before it.";
let shown = null; // the view; the button that led to another went with it, so the focus needs a new place

function about({ version, views, provider }) {
  const looks = views.map(({ trunk, width, height }) => `${trunk} at ${width} × ${height} px`);
  return [`Version ${version}`, ...looks, provider?.replace("ExecutionProvider", "") ?? "no task yet"].join(" · ");
}

/** The address names the view and the task, for a bookmark and a reload. */
const address = (view) => `#${new URLSearchParams({ view, ...(state.choice && { task: state.choice.name }) })}`;

function recall() {
  const given = new URLSearchParams(location.hash.slice(1));
  update({ view: given.get("view") ?? (given.has("task") ? "teach" : null) });
  if (given.has("task")) choose(given.get("task"));
}

onChange(() => {
  const { link, model, choice } = state;
  const open = model && link !== "locked";
  if (model && !(Object.hasOwn(VIEWS, state.view) && VIEWS[state.view]())) return update({ view: model.camera ? "line" : "teach" });
  for (const [view, offered] of Object.entries(VIEWS)) {
    show({ [view]: open && state.view === view && (view !== "teach" || choice), [`to-${view}`]: open && offered() });
    $(`to-${view}`).setAttribute("href", address(view));
    $(`to-${view}`).setAttribute("aria-current", state.view === view ? "page" : "false");
  }
  if (model && location.hash !== address(state.view)) history.replaceState(null, "", address(state.view));
  if (shown !== state.view && shown && !document.activeElement.offsetParent) $(`to-${state.view}`)?.focus({ preventScroll: true });
  shown = open ? state.view : null;
  show({ views: open, unlock: link === "locked", wrong: sessionStorage.getItem("token"), link: link === "down" });
  show({ welcome: open && state.view === "teach" && !choice, begin: canTeach(), "read-only": !canTeach() });
  show({ stale: open && model.reload_error });
  write($("to-teach"), canTeach() ? "Teach" : "Try");
  write($("link"), link === "down" ? DOWN : "");
  write($("stale"), model?.reload_error ? sentences(STALE, forThePage(model.reload_error)) : "");
  write($("state"), link === "up" ? about(model) : link === "locked" ? "Locked" : "Not connected");
});

$("unlock").onsubmit = (event) => {
  event.preventDefault();
  sessionStorage.setItem("token", $("token").value.trim());
  refresh();
};
$("views").onclick = (event) => {
  if (!event.target.hash || event.ctrlKey || event.metaKey || event.target.hash === location.hash) return;
  event.preventDefault();
  history.pushState(null, "", event.target.hash);
  recall();
};
window.onhashchange = recall;

recall();
for (;;) {
  if (!document.hidden && state.link !== "locked") await refresh();
  const busy = state.model?.learning?.running || state.trays.some((tray) => tray.wanted);
  await pause(busy ? BUSY_REFRESH_MS : REFRESH_MS);
}
