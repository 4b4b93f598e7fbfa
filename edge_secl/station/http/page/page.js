// The page's frame: the connection, the token and the welcome. Each import draws a part of the rest.

import "./answer.js";
import "./asking.js";
import { startDeviceCamera } from "./cameras.js";
import "./classes.js";
import { $, pause, show, write } from "./dom.js";
import "./guide.js";
import { refreshJobs } from "./jobs.js";
import "./lessons.js";
import "./region.js";
import { forThePage } from "./service.js";
import "./sources.js";
import "./stage.js";
import { canTeach, onChange, state } from "./state.js";
import { recall, refresh } from "./tasks.js";

const REFRESH_MS = 1500;
let greeted = false;

function about({ version, views, provider }) {
  const looks = views.map(({ trunk, width, height }) => `${trunk} at ${width} × ${height} px`);
  return [`Version ${version}`, ...looks, provider?.replace("ExecutionProvider", "") ?? "no task yet"].join(" · ");
}

onChange(() => {
  const { link, model, choice } = state;
  const open = model && link !== "locked";
  const working = open && choice;
  show({ unlock: link === "locked", wrong: sessionStorage.getItem("token"), link: link === "down" });
  show({ welcome: open && !choice, begin: canTeach(), "read-only": !canTeach(), main: working, picker: working });
  show({ stale: open && model.reload_error });
  write($("link"), link === "down" ? "The device does not answer. Check that it is on. This page keeps trying." : "");
  write($("stale-detail"), forThePage(model?.reload_error));
  write($("state"), link === "up" ? about(model) : link === "locked" ? "Locked" : "Not connected");
  if (link === "locked") greeted = false;
  if (working && !greeted) {
    greeted = true;
    if (model.camera) startDeviceCamera();
  }
});

$("unlock").onsubmit = async (event) => {
  event.preventDefault();
  sessionStorage.setItem("token", $("token").value.trim());
  await refresh();
};

recall();
for (;;) {
  if (!document.hidden && state.link !== "locked") await refresh();
  if (!document.hidden && state.link === "up" && state.model.camera) await refreshJobs();
  await pause(REFRESH_MS);
}
