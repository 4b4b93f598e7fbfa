// The Tasks view: starting, renaming and deleting tasks, their classes, and the way to a pass mark or a new learn.

import { change, edit } from "./changes.js";
import { ask, nameField, options, picked, typedName } from "./dialogs.js";
import { $, button, element, list, once, show, write } from "./dom.js";
import { choose, refresh } from "./model.js";
import { canTeach, learning, onView, state, taskNamed, trayPictures, update } from "./state.js";
import { counted, expectedCounts, names, quoted, sentences } from "./words.js";

const KINDS = {
  classes: ["Tell things apart", "You have examples of each: bolt and nut, or full and empty."],
  defect: ["Find defects", "You show it good parts only. It marks whatever differs."],
  objects: ["Count objects", "You draw a box around each one, in a few pictures."],
};
const FOR_GOOD = "This cannot be undone: it is erased from the approved versions too.";

const taskNames = () => [...state.model.tasks.map(({ name }) => name), ...state.trays.map(({ task }) => task)];
const onTheLine = (name) => state.line?.tasks.includes(name) || state.line?.find === name;

export async function startTask(suggested = "") {
  const field = nameField("Its name", suggested, taskNames(), "task");
  field.control.placeholder = "Such as bottle caps";
  const usual = state.line?.by_part ? "defect" : "classes";
  const kinds = Object.entries(KINDS).map(([value, [title, text]]) => ({ value, title, text, checked: value === usual }));
  const choices = options("What should it do?", "radio", kinds);
  if (!(await ask("Start a task", [field, choices], [{ label: "Start" }]))) return;
  const [task, [kind]] = [typedName(field.control), picked(choices)];
  change({ doing: `Starting ${quoted(task)}`, failed: `${quoted(task)} was not started`, urgent: true }, async (send) => {
    await send("tray/start", { task, kind });
    await refresh();
    await choose(task, { view: "teach", choice: { name: task }, moved: "" });
    const first = [kind !== "defect" && $("class-name"), $("gather"), $("drop")].find((control) => control?.offsetParent);
    first?.focus({ preventScroll: true });
  });
}

async function renameTask(old) {
  const field = nameField("Its new name", old, taskNames().filter((name) => name !== old), "task");
  const text = "Programs that ask for it by name must be told the new one.";
  if (!(await ask(`Rename ${quoted(old)}`, [field, taskNamed(old) && text], [{ label: "Rename" }]))) return;
  const name = typedName(field.control);
  if (name === old) return;
  change({ doing: `Renaming ${quoted(old)}`, failed: `${quoted(old)} was not renamed` }, async (send) => {
    await send("rename", { old, new: name });
    if (state.choice?.name === old) update({ choice: { ...state.choice, name, missing: false }, moved: "" });
    return { text: `${quoted(old)} is now called ${quoted(name)}.` };
  });
}

async function deleteTask({ name, count }) {
  const content = [
    taskNamed(name) && `All that it has learned goes. ${FOR_GOOD}`,
    count && `Its tray has ${counted(count, "picture")}, which go too.`,
    onTheLine(name) && element("p", { className: "notice" }, "The line uses this task. Every part will fail until the job is changed."),
  ];
  if (!(await ask(`Delete ${quoted(name)}?`, content, [{ label: "Delete the task", grave: true }]))) return;
  change({ doing: `Deleting ${quoted(name)}`, failed: `${quoted(name)} was not deleted` }, async (send) => {
    await send("forget", { task: name });
    if (state.choice?.name === name) update({ choice: null, picture: null, chosen: [], answer: null });
    return { text: `${quoted(name)} is deleted.` };
  });
}

async function openFor(task, purpose) {
  await choose(task, { view: "teach" });
  // A picture stays on show after its lesson, but has left the tray, so it cannot be labelled.
  update({ chosen: state.chosen.filter((id) => trayPictures().some((held) => held.id === id)) });
  edit(task, "tray/purpose", { query: { purpose } }, () => ({ purpose }));
}

async function relearn(task) {
  const content = [
    "Collect new pictures for it, and then tap Learn. They replace all that it knows, lessons included.",
    "Until then it answers as it does now. Its name, region and pass mark stay.",
  ];
  if (await ask(`Learn ${quoted(task)} anew?`, content, [{ label: "Collect pictures" }])) openFor(task, "learn");
}

async function editClass({ name: task, classes }, old) {
  const others = classes.filter((name) => name !== old);
  const offered = [{ label: "Rename", value: "rename", plain: true }, { label: "Join", value: "join", plain: true }, { label: "Remove", value: "remove", plain: true }];
  const how = await ask(`The class ${quoted(old)}`, [], offered.filter(({ value }) => others.length || value !== "join"));
  const made = (doing, done, path, query) =>
    change({ doing: `${doing} ${quoted(old)}`, failed: `${quoted(old)} was not changed` }, async (send) => {
      await send(path, { task, ...query });
      return { text: `${quoted(old)} ${done}.` };
    });
  if (how === "rename") {
    const field = nameField("Its new name", old, others, "class");
    const name = (await ask(`Rename ${quoted(old)}`, [field], [{ label: "Rename" }])) && typedName(field.control);
    if (name && name !== old) made("Renaming", `is now called ${quoted(name)}`, "rename", { old, new: name });
  } else if (how === "join") {
    const choices = options(`Whatever is ${quoted(old)} will be called:`, "radio", others.map((value) => ({ value, title: value })));
    const [name] = (await ask(`Join ${quoted(old)} to another class`, [choices], [{ label: "Join them" }])) ? picked(choices) : [];
    if (name) made("Joining", `is now part of ${quoted(name)}`, "rename", { old, new: name, join: true });
  } else if (how === "remove") {
    const text = taskNamed(task)?.classes.includes(old) && `The task will no longer know it. ${FOR_GOOD}`;
    if (await ask(`Remove ${quoted(old)}?`, [text], [{ label: "Remove the class", grave: true }])) made("Removing", "is removed", "forget", { label: old });
  }
}

/** The pass mark of a task of objects. */
async function expectCounts(task) {
  const { classes, expected } = taskNamed(task);
  const field = (name, words, value) => element("input", { type: "number", min: 0, max: 999999, value: value ?? "", placeholder: "any", "aria-label": `${words} ${name}` });
  const rows = classes.map((name) => [name, field(name, "At least", expected?.[name]?.[0]), field(name, "At most", expected?.[name]?.[1])]);
  for (const [, least, most] of rows) (least.oninput = () => (most.min = least.value || 0))();
  const heads = ["", "At least", "At most"].map((text) => element("span", { className: "quiet" }, text));
  const table = element("div", { className: "ranges" }, ...heads, ...rows.flatMap(([name, ...fields]) => [element("strong", {}, name), ...fields]));
  const text = "A picture passes when every class has so many objects. With all fields empty, there is no pass or fail.";
  if (!(await ask(`Pass mark of ${quoted(task)}`, [text, table], [{ label: "Set these counts" }]))) return;
  const given = (input) => (input.value === "" ? "" : input.valueAsNumber);
  const count = rows.filter(([, least, most]) => least.value || most.value).map(([name, least, most]) => `${name}=${given(least)}..${given(most)}`);
  change({ doing: "Setting the counts", failed: "The counts were not set" }, async (send) => {
    const set = (await send("expect", { task, count: count.length ? count : "any" })).expected;
    return { text: set ? `${quoted(task)} now passes ${expectedCounts(set)}.` : `${quoted(task)} now only counts.` };
  });
}

function verdictInWords({ kind, good, expected, pass_mark_due: due }) {
  if (expected) return `It passes ${expectedCounts(expected)}.`;
  if (!good) return "It has no pass mark, so it gives no pass or fail.";
  return sentences(kind === "classes" && `It passes ${names(good)}.`, due && "It has changed since its pass mark was set: check that again.");
}

function card(shown) {
  const { name, kind, classes, images, learned, used, verdict, count, busy } = shown;
  const about = sentences(`${KINDS[kind]?.[0] ?? kind}.`, busy ? "It is being learned." : learned ? verdict : "Not learned yet.", count && `${counted(count, "picture")} in its tray.`);
  const chip = (label) => {
    const parts = [element("strong", {}, label), Object.hasOwn(images, label) && element("span", { className: "quiet" }, String(images[label]))];
    return canTeach() ? button(parts, () => editClass(shown, label), { "aria-label": `Change the class ${label}` }) : element("span", {}, ...parts);
  };
  const tools = [
    button(learned ? "Teach" : "Go on", () => (learned ? openFor(name, "teach") : choose(name, { view: "teach" }))),
    learned && button("Pass mark", () => (kind === "objects" ? expectCounts(name) : openFor(name, "mark"))),
    learned && button("Relearn", () => relearn(name)),
    button("Rename", () => renameTask(name)),
    button("Delete", () => deleteTask(shown)),
  ];
  return element(
    "section",
    { className: "card", "aria-label": name },
    element("div", { className: "row" }, element("h2", { className: "grow" }, name), used && element("span", { className: "tag" }, "On the line")),
    element("p", { className: "quiet" }, about),
    kind !== "defect" && classes.length && element("div", { className: "chips" }, ...classes.map(chip)),
    canTeach() && element("div", { className: "tools wrap ruled" }, ...tools),
  );
}

onView("tasks", () => {
  const trays = canTeach() ? state.trays : state.model.tasks.map(({ name, kind, classes }) => ({ task: name, kind, classes }));
  const cards = trays.map(({ task: name, kind, classes, count }) => {
    const task = taskNamed(name);
    const facts = { learned: Boolean(task), used: onTheLine(name), verdict: task && verdictInWords(task), busy: Boolean(learning(name)) };
    return { name, kind, classes, count, images: state.model.images?.[name] ?? {}, ...facts };
  });
  list($("task-cards"), cards, card);
  write($("tasks-title"), cards.length ? counted(cards.length, "task") : "No task yet");
  show({ "add-task": canTeach(), "class-hint": canTeach() && cards.some(({ kind, classes }) => kind !== "defect" && classes.length) });
});

$("begin").onclick = $("new-task").onclick = $("add-task").onclick = once(() => startTask());
