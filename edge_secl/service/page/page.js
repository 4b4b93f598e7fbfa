// Names of tasks and classes are the user's own text: they reach the page through textContent alone.

const RANKED = 5;
const REFRESH_MS = 2000;
const FRAME_PAUSE_MS = 250;
const UNREACHABLE = "The service does not answer. Check that it is running.";
const $ = (id) => document.getElementById(id);
const percent = (share) => `${(100 * share).toFixed(1)}%`;
const element = (tag, properties) => Object.assign(document.createElement(tag), properties);

let listed = ""; // the tasks on show, as JSON
let picture = null;
let asked = 0; // so that a slow answer never replaces a later one
let stream = null;

async function call(path, options) {
  const token = sessionStorage.getItem("token");
  const headers = token ? { Authorization: `Bearer ${token}` } : {};
  const response = await fetch(path, { ...options, headers }).catch(() => Promise.reject(new Error(UNREACHABLE)));
  const locked = response.status === 401;
  $("unlock").hidden = !locked;
  $("wrong").hidden = !token;
  $("main").hidden = locked;
  const body = await response.json();
  if (!response.ok) throw new Error(locked ? "Locked" : body.error);
  return body;
}

async function refresh() {
  try {
    const model = await call("tasks");
    const where = model.provider ? model.provider.replace("ExecutionProvider", "") : "no task yet";
    const views = model.views.map(({ trunk, width, height }) => `${trunk} at ${width} × ${height} px`);
    $("state").textContent = [`Version ${model.version}`, ...views, where].join(" · ");
    $("stale").hidden = !model.reload_error;
    $("stale").textContent = `The newest version was not taken up. ${model.reload_error}`;
    if (listed !== JSON.stringify(model.tasks)) showTasks(model);
  } catch (error) {
    $("state").textContent = error.message;
  }
}

function showTasks({ tasks, routes }) {
  listed = JSON.stringify(tasks);
  const chosen = $("task").value;
  const picks = routes || new Set(tasks.map((task) => task.output)).size === 1;
  const options = tasks.map((task) => new Option(task.name, task.name, false, task.name === chosen));
  $("task").replaceChildren(...(picks ? [new Option("Let the model pick", "")] : []), ...options);
  $("tasks").replaceChildren(
    ...tasks.flatMap((task) => {
      const classes = element("dd");
      classes.append(...task.classes.map((name) => element("span", { textContent: name })));
      return [element("dt", { textContent: task.name }), classes];
    }),
  );
}

function show(part) {
  for (const id of ["waiting", "error", "answer"]) $(id).hidden = id !== part;
}

function showError(text) {
  $("error").textContent = text;
  show("error");
}

function showAnswer(answer) {
  $("label").textContent = answer.label;
  $("confidence").textContent = percent(answer.confidence);
  $("unknown").hidden = !answer.unknown;
  $("source").textContent = `${answer.task ? `Task ${answer.task}, version` : "Version"} ${answer.version}`;
  const ranked = Object.entries(answer.probabilities).sort((a, b) => b[1] - a[1]);
  $("ranking").replaceChildren(
    ...ranked.slice(0, RANKED).map(([name, value]) => {
      const row = element("li");
      row.append(element("span", { textContent: name }), element("span", { textContent: percent(value) }));
      row.append(element("progress", { value, ariaHidden: true }));
      return row;
    }),
  );
  show("answer");
}

async function classify(body) {
  const turn = ++asked;
  const task = $("task").value;
  try {
    const answer = await call(task ? `predict?${new URLSearchParams({ task })}` : "predict", { method: "POST", body });
    if (turn === asked) showAnswer(answer);
  } catch (error) {
    if (turn === asked) showError(error.message);
  }
}

function view(part) {
  for (const id of ["hint", "preview", "video"]) $(id).hidden = id !== part;
}

function take(file) {
  if (!file) return;
  stopCamera();
  picture = file;
  URL.revokeObjectURL($("preview").src);
  $("preview").src = URL.createObjectURL(file);
  view("preview");
  $("waiting").textContent = "Looking…";
  show("waiting");
  classify(file);
}

function frame() {
  const canvas = element("canvas", { width: $("video").videoWidth, height: $("video").videoHeight });
  canvas.getContext("2d").drawImage($("video"), 0, 0);
  return new Promise((resolve) => canvas.toBlob(resolve, "image/jpeg", 0.92));
}

async function startCamera() {
  // Over plain HTTP a phone allows no live video, but it does open its camera app for one photo.
  if (!navigator.mediaDevices) return $("photo").click();
  try {
    const opened = await navigator.mediaDevices.getUserMedia({ video: { facingMode: "environment" } });
    stopCamera();
    stream = $("video").srcObject = opened;
    $("camera").textContent = "Keep this picture";
    view("video");
    while (stream === opened) {
      if ($("video").videoWidth && !document.hidden) await classify(await frame());
      await new Promise((resolve) => setTimeout(resolve, FRAME_PAUSE_MS));
    }
  } catch (error) {
    showError(`The camera did not open (${error.message}). Allow it in the browser, or choose a picture.`);
  }
}

function stopCamera() {
  stream?.getTracks().forEach((track) => track.stop());
  stream = null;
  $("camera").textContent = "Use the camera";
}

$("drop").onclick = $("choose").onclick = () => $("file").click();
$("camera").onclick = async () => {
  if (!stream) return startCamera();
  if ($("video").videoWidth) take(await frame());
  else stopCamera();
};
$("file").onchange = $("photo").onchange = ({ target }) => {
  take(target.files[0]);
  target.value = ""; // or choosing the same file again would do nothing
};
$("preview").onerror = () => view("hint"); // the service reads formats that browsers cannot show
$("task").onchange = () => picture && !stream && classify(picture);
$("unlock").onsubmit = (event) => {
  event.preventDefault();
  sessionStorage.setItem("token", $("token").value.trim());
  refresh();
};
document.onpaste = (event) => take(event.clipboardData.files[0]);
document.ondragover = document.ondragleave = document.ondrop = (event) => {
  event.preventDefault();
  document.body.classList.toggle("dragging", event.type === "dragover");
  if (event.type === "drop") take(event.dataTransfer.files[0]);
};

refresh();
setInterval(() => document.hidden || refresh(), REFRESH_MS);
