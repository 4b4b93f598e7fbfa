// The Teach view, and the choice of its task. Each import draws a part of it.

import { $, list, show, write } from "../dom.js";
import { choose, modelPicks } from "../model.js";
import { canTeach, onView, state, taskNamed, tray } from "../state.js";
import { expectLesson } from "../teaching.js";
import "./answer.js";
import "./asking.js";
import "./boxes.js";
import "./classes.js";
import "./guide.js";
import "./learning.js";
import "./mark.js";
import "./region.js";
import "./sources.js";
import "./stage.js";

function offered() {
  const { choice, model, trays } = state;
  const some = model.tasks.map(({ name }) => [name, name]);
  some.push(...trays.filter(({ task }) => !taskNamed(task)).map(({ task }) => [`${task} (new)`, task]));
  if (choice.name === "" || modelPicks()) some.unshift(["Let the model pick", ""]);
  if (some.every(([, name]) => name !== choice.name)) some.push([`${choice.name}${choice.missing ? " (removed)" : ""}`, choice.name]);
  return some;
}

let expected = null;
onView("teach", () => {
  const teaches = tray()?.purpose === "teach" && !tray().new && !state.model.learning?.running && state.choice.name;
  if (teaches && teaches !== expected) expectLesson(teaches);
  expected = teaches;
  list($("task"), offered(), ([text, name]) => new Option(text, name));
  if ($("task").value !== state.choice.name) $("task").value = state.choice.name;
  show({ "new-task": canTeach(), moved: state.moved && state.link === "up" });
  write($("moved"), state.moved);
});

$("task").onchange = ({ target }) => choose(target.value);
